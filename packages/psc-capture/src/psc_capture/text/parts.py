"""A response as a list of parts: its reasoning, its answer and the markup around them."""

import re
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from psc_capture.text.literals import Literals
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

    def guarded_text(self, literals: Literals) -> str:
        texts = [text if kind == MARKUP else literals.guard(text) for kind, text in self.parts]
        return self.prompt + "".join(texts)

    def sections(self) -> list[Section]:
        """Their places count characters without the guards."""
        sections = []
        position = len(Literals.unguard(self.prompt))
        for kind, text in self.parts:
            end = position + len(Literals.unguard(text))
            if kind != MARKUP:
                sections.append(Section(kind, position, end))
            position = end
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
