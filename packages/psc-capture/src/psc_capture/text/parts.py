"""A response as a list of parts: its reasoning, its answer and the markup around them."""

import re
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from psc_capture.text.literals import Literals
from psc_core import ToolCall
from psc_core.internal import CallFormat, Layout, find_layout
from psc_core.kit import Markers, Section, find_sections

MARKUP = "markup"
_TOKEN = re.compile(r"<\|\w+\|>")
_HEADER_LENGTH = 30


class Part(NamedTuple):
    kind: str
    """`reasoning`, `answer` or `markup`."""
    text: str


@dataclass
class WrittenResponse:
    """A document up to its response's end. `prompt` has the guards of `Literals` in it."""

    prompt: str
    parts: list[Part]
    remarks: list[str] = field(default_factory=list)

    def guarded(
        self, literals: Literals, markers: Markers, call_format: CallFormat | None
    ) -> tuple[str, Layout]:
        """The guarded text, and its layout, whose places count characters without the guards."""
        parts = guarded_parts(self.parts, literals, markers, call_format)
        response = "".join(part.text for part in parts)
        sections, calls = find_layout(response, _sections_of(parts), markers, call_format)
        start = len(Literals.unguard(self.prompt))

        def place(position: int) -> int:
            return start + len(Literals.unguard(response[:position]))

        layout = Layout(
            [Section(name, place(first), place(last)) for name, first, last in sections],
            [ToolCall(name, place(first), place(last)) for name, first, last in calls],
        )
        return self.prompt + response, layout


def guarded_parts(
    parts: list[Part], literals: Literals, markers: Markers, call_format: CallFormat | None
) -> list[Part]:
    """The parts with guards in their texts. In an answer that calls tools, their tags are real."""
    tags = call_format.tags if call_format and calls_in(parts, markers, call_format) else ()
    guarded = []
    for kind, text in parts:
        if kind != MARKUP:
            text = literals.guard_except(text, tags if kind == "answer" else ())
        guarded.append(Part(kind, text))
    return guarded


def calls_in(parts: list[Part], markers: Markers, call_format: CallFormat | None) -> list[ToolCall]:
    """The calls that the parts spell, with their places in the parts' joined text."""
    text = "".join(part.text for part in parts)
    return find_layout(text, _sections_of(parts), markers, call_format).calls


def _sections_of(parts: list[Part]) -> list[Section]:
    sections = []
    position = 0
    for kind, text in parts:
        if kind != MARKUP:
            sections.append(Section(kind, position, position + len(text)))
        position += len(text)
    return sections


def split_response(text: str, markers: Markers, opened: bool = False) -> list[Part]:
    """The parts that spell a response, without its end tokens. The last is never markup."""
    parts: list[Part] = []
    position = 0
    for section in find_sections(text, 0, markers, opened):
        if section.start > position:
            parts.append(Part(MARKUP, text[position : section.start]))
        parts.append(Part(section.name, text[section.start : section.end]))
        position = section.end
    return parts


def has_markup(parts: list[Part]) -> bool:
    return any(part.kind == MARKUP for part in parts)


def text_of(parts: list[Part], kind: str) -> str:
    return "".join(part.text for part in parts if part.kind == kind)


def with_text(parts: list[Part]) -> list[Part]:
    """The reasoning and answer parts that hold more than white space."""
    return [part for part in parts if part.kind != MARKUP and part.text.strip()]


def split_foreign_markers(text: str, markers: Markers) -> list[Part] | None:
    """The parts of a response that was saved with other markers than its model's, or else None.

    Many tools save any model's reasoning in `<think>` tags. Others leave out the special tokens,
    so that gpt-oss's headers become the words `analysis` and `assistantfinal`.
    """
    think = replace(Markers(), ends=markers.ends)
    if markers.open != think.open and text.lstrip().startswith(think.open):
        return split_response(text, think)
    if markers.channels and not _TOKEN.search(text[:_HEADER_LENGTH]):
        return _split_bare_headers(markers.before_ends(text), markers)
    return None


def _split_bare_headers(text: str, markers: Markers) -> list[Part] | None:
    opening = _TOKEN.sub("", markers.open)
    closing = _TOKEN.sub("", markers.close + markers.answer_header)
    if not opening or not text.startswith(opening):
        return None
    reasoning, closed, answer = text.removeprefix(opening).partition(closing)
    trace = [Part(MARKUP, opening), Part("reasoning", reasoning)]
    if closed:
        return [*trace, Part(MARKUP, closing), Part("answer", answer)]
    starts_a_sentence = reasoning[:1].isupper()
    return trace if starts_a_sentence else None
