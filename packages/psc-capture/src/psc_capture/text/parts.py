"""A response as a list of parts: its reasoning, its answer and the markup around them."""

from dataclasses import replace
from typing import Literal, NamedTuple

from psc_core.kit import Markers, find_sections

MARKUP: Literal["markup"] = "markup"


class Part(NamedTuple):
    kind: str
    """`reasoning`, `answer` or `markup`."""
    text: str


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
