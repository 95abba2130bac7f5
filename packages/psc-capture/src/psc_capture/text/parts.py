"""A response as a list of parts: its reasoning, its answer and the markup around them."""

from dataclasses import dataclass, field, replace
from typing import NamedTuple

from psc_capture.text.literals import Literals
from psc_core.kit import Markers, Section, find_sections

MARKUP = "markup"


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


def split_think_tags(text: str, markers: Markers) -> list[Part] | None:
    """The parts of a response that opens with `<think>`, although its model has other markers.

    Many tools save any model's reasoning so. None stands for a response that was not saved so.
    """
    think = replace(Markers(), ends=markers.ends)
    if markers.open == think.open or not text.lstrip().startswith(think.open):
        return None
    return split_response(text, think)
