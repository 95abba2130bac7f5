"""Sections: which stretches of a response are reasoning, and which are the answer."""

import re
from collections.abc import Sequence
from functools import cache
from os.path import commonprefix
from typing import NamedTuple

from psc_core.text.markers import Markers
from psc_core.text.mentions import lone_closing, real_closing, real_opening

_HEADER_TEXT = r"[^\n]{0,200}?"
_TOKEN = re.compile(r"<[^<>]+>")


class Section(NamedTuple):
    """Where a stretch of `reasoning` or of `answer` stands in a text, in characters."""

    name: str
    start: int
    end: int


def ends_in_reasoning(sections: Sequence[Section]) -> bool:
    return bool(sections) and sections[-1].name == "reasoning"


def find_sections(
    text: str, start: int, markers: Markers, opened: bool | None = None, over: bool = True
) -> list[Section]:
    """The sections of the response `text[start:]`. Markers, headers and ends lie outside them.

    `opened` says whether the response starts inside the reasoning. By default the text before it
    shows that. Unless the response is `over`, more may follow. The last section is reasoning only
    if the reasoning has not closed.
    """
    if opened is None:
        opened = markers.are_open_after(text[:start])
    response = markers.before_ends(text[start:])
    if markers.channels:
        sections = _sections_under_headers(response, markers, opened)
    elif any(spelling in response for spelling in markers.spellings):
        sections = _sections_between_markers(response, markers, opened, over)
    else:
        sections = [Section("reasoning" if opened else "answer", 0, len(response))]
    return [Section(name, start + first, start + last) for name, first, last in sections]


def _sections_between_markers(
    response: str, markers: Markers, opened: bool, over: bool
) -> list[Section]:
    sections: list[Section] = []
    position = 0
    in_reasoning = opened or _lacks_its_opening(response, markers, over)
    if in_reasoning:
        position = _skip(markers.open, response, position)
    while True:
        if in_reasoning:
            name = "reasoning"
            tag = real_closing(response[position:], markers, over)
        else:
            name = "answer"
            position = _skip(markers.answer_header, response, position)
            tag = real_opening(response[position:], markers)
        if tag is None:
            return [*sections, Section(name, position, len(response))]
        sections.append(Section(name, position, position + tag.start))
        position += tag.end
        in_reasoning = not in_reasoning


def _lacks_its_opening(response: str, markers: Markers, over: bool) -> bool:
    """A transcript may lack the opening marker, which the template had written into the prompt."""
    opening = real_opening(response, markers)
    before_opening = response[: opening.start] if opening else response
    return lone_closing(before_opening, markers, over) is not None


def _skip(spelling: str, text: str, position: int) -> int:
    """The position after `spelling`, if that comes next in the text."""
    rest = text[position:].lstrip()
    if spelling and rest.startswith(spelling):
        return len(text) - len(rest) + len(spelling)
    return position


def _sections_under_headers(response: str, markers: Markers, opened: bool) -> list[Section]:
    sections: list[Section] = []
    name = "reasoning" if opened else "answer"
    position = 0
    for header in _header_pattern(markers).finditer(response):
        sections.append(Section(name, position, header.start()))
        name = "reasoning" if header[0].endswith(markers.open.strip()) else "answer"
        position = header.end()
    return [*sections, Section(name, position, len(response))]


@cache
def _header_pattern(markers: Markers) -> re.Pattern[str]:
    """Matches the header of any message, such as a tool call's, even one that was cut off."""
    last_token = _last_token_pattern(markers)
    rest_of_header = rf"{_HEADER_TEXT}(?:{last_token}|\Z)"

    # The first header names a channel or a recipient, or is a tool's name and its last token.
    shared_start = commonprefix([markers.open, markers.answer_header])  # noqa: RUF071
    starts = [" to=[a-z]"]
    if shared_start.strip():
        starts.append(re.escape(shared_start))
    first_headers = [rf"\A\s*(?:to={_HEADER_TEXT}|[\w.-]*){last_token}"]
    first_headers += [rf"\A(?:{start}){rest_of_header}" for start in starts]

    # A response that stops between two messages ends with some of the tokens of `close`.
    later_header = re.escape(markers.close) + rest_of_header
    token_ends = [token.end() for token in _TOKEN.finditer(markers.close)]
    cut_closes = [re.escape(markers.close[:end]) + r"\Z" for end in token_ends]
    return re.compile("|".join([*first_headers, later_header, *cut_closes]))


def _last_token_pattern(markers: Markers) -> str:
    """Headers end in one token, as `<|message|>`, or in one of a family, as `<|content_text|>`."""
    of_reasoning = _TOKEN.findall(markers.open)[-1]
    of_answer = _TOKEN.findall(markers.answer_header)[-1]
    if of_reasoning == of_answer:
        return re.escape(of_answer)
    family = re.sub(r"[^\W_]*\Z", "", commonprefix([of_reasoning, of_answer]))  # noqa: RUF071
    return rf"{re.escape(family)}[^<>]*>"
