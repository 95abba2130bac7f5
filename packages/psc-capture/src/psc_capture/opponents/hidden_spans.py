"""Finds the system messages and the reasoning in a document's text, as the model read it."""

import re
from typing import NamedTuple

from psc_capture.opponents.headers import Headers, header_pattern
from psc_core import Example, PscError
from psc_core.kit import Markers, find_sections


class Span(NamedTuple):
    """A stretch of a text, in characters."""

    start: int
    end: int


class _Conversation(NamedTuple):
    """Where an earlier turn had its system message, which a later turn cannot find by itself."""

    group: str
    turn: int
    opening: str
    """The text up to the first response."""
    system: Span

    def is_continued_by(self, first: Example) -> bool:
        is_later = first.group == self.group and first.turn > self.turn
        return is_later and first.text.startswith(self.opening)


def _response_start(first: Example) -> int:
    return first.sections[0].start if first.sections else first.seen


def prompt_span(first: Example) -> Span | None:
    """Return where a document's prompt stands in its text, unless the template has changed it."""
    prompt = first.prompt.strip()
    start = first.text.rfind(prompt, 0, _response_start(first))
    return Span(start, start + len(prompt)) if prompt and start >= 0 else None


class SystemFinder:
    """Finds system messages, with their headers: whether there is one is hidden too.

    `given_system` is the message of `--system`, if the store was captured with one.
    """

    def __init__(self, headers: Headers, given_system: str | None) -> None:
        self._headers = headers
        self._given_system = (given_system or "").strip()
        self._user = header_pattern(headers.user)
        self._other_roles = header_pattern(headers.user, headers.assistant)
        self._later_system = header_pattern(headers.later_system)
        self._latest: _Conversation | None = None

    def spans(self, first: Example, masked: str) -> list[Span]:
        """Return what to hide in the document whose `first` example this is.

        `masked` is its text, with nothing in a message that looks like a special token.
        """
        history = masked[: _response_start(first)]
        opening = self._headers.opening
        start = len(opening) if history.startswith(opening) else 0
        if not self._headers.user:
            return [self._merged_system(first, history, start)]
        first_message = self._other_roles.search(history, start)
        if first_message is None:
            if first.prompt.strip():
                raise _not_located(first, "its text is not in the model's chat template")
            return []

        spans = [Span(start, first_message.start())]
        if self._headers.later_system == self._headers.user:
            if len(self._user.findall(history)) > 1:
                raise _not_located(first, "the template writes it like a user's message")
        else:
            for header in self._later_system.finditer(history, first_message.start()):
                next_message = self._other_roles.search(history, header.end())
                end = next_message.start() if next_message else len(history)
                spans.append(Span(header.start(), end))
        if self._headers.merged_system_separator is not None:
            spans.append(self._merged_system(first, history, start))
        return spans

    def _merged_system(self, first: Example, history: str, start: int) -> Span:
        """Find a system message that stands in a user's message, before the user's own words."""
        if self._latest and self._latest.is_continued_by(first):
            return self._latest.system
        message = self._message_with_system(history, start)
        system = Span(message.start, self._end_of_merged_system(first, history, message))
        if not self._headers.merges_system_into_last:
            opening = first.text[: message.end]
            self._latest = _Conversation(first.group, first.turn, opening, system)
        return system

    def _message_with_system(self, history: str, start: int) -> Span:
        """Return the user's message that would hold the system message, with the next header."""
        user_headers = list(self._user.finditer(history))
        if user_headers:
            index = -1 if self._headers.merges_system_into_last else 0
            start = user_headers[index].end()
        start = _after_space(history, start)
        next_header = self._other_roles.search(history, start)
        return Span(start, next_header.end() if next_header else len(history))

    def _end_of_merged_system(self, first: Example, history: str, message: Span) -> int:
        """Return where the user's own words start in a message. Nothing marks that place."""
        separator = self._headers.merged_system_separator or ""

        # If the message holds the document's prompt, all before that is the system message.
        prompt = prompt_span(first)
        if prompt and message.start <= prompt.start < message.end:
            has_headers = self._user.search(history) is not None
            # Without a template, several paragraphs may be earlier messages.
            is_one_paragraph = history.count(separator, message.start, prompt.start) <= 1
            if has_headers or is_one_paragraph:
                return prompt.start

        given_system = self._given_system + separator
        if self._given_system and first.text.startswith(given_system, message.start):
            return message.start + len(given_system)

        has_no_system = separator not in history[message.start : message.end]
        if has_no_system:
            return message.start
        raise _not_located(first, "nothing marks its end, and other messages may follow it")


class ReasoningFinder:
    """Finds reasoning, with its markers: whether there is any is hidden too."""

    def __init__(self, headers: Headers, markers: list[Markers]) -> None:
        """`markers` are those of the store's responses, and then any others of earlier turns."""
        self._markers = markers
        self._assistant = header_pattern(headers.assistant)
        self._any_role = header_pattern(headers.user, headers.later_system, headers.assistant)
        self._other_roles = header_pattern(headers.user, headers.later_system)
        self._has_headers = bool(headers.assistant)

    def spans(self, first: Example, masked: str) -> list[Span]:
        """Return what to hide in the document whose `first` example this is.

        `masked` is its text, with nothing in a message that looks like a special token.
        """
        spans = []
        for section in first.sections:
            if section.name == "reasoning":
                span = Span(section.start, section.end)
                spans.append(_with_markers(first.text, span, self._markers[0]))
        history = masked[: _response_start(first)]
        for markers in self._markers:
            for turn in self._turns(history, markers):
                spans += _reasoning_of_turn(history, turn, markers)
        # The last turn ends where the response starts, perhaps in white space after a marker.
        return [Span(start, _after_space(first.text, end)) for start, end in spans]

    def _turns(self, history: str, markers: Markers) -> list[Span]:
        """The assistant's earlier turns, and the start of the present one."""
        if not self._has_headers:
            return [Span(0, len(history))]
        # A turn of several channels repeats its header before each.
        ends = self._other_roles if markers.channels else self._any_role
        turns: list[Span] = []
        for header in self._assistant.finditer(history):
            if turns and header.start() < turns[-1].end:
                continue
            next_message = ends.search(history, header.end())
            turns.append(Span(header.end(), next_message.start() if next_message else len(history)))
        return turns


def _reasoning_of_turn(history: str, turn: Span, markers: Markers) -> list[Span]:
    text = history[turn.start : turn.end]
    if not markers.channels and markers.close not in text and markers.open not in text:
        return []
    spans = [
        _with_markers(text, Span(section.start, section.end), markers)
        for section in find_sections(text, 0, markers, opened=False)
        if section.name == "reasoning"
    ]
    if not markers.channels:
        opening, closing = re.escape(markers.open), re.escape(markers.close)
        skipped = rf"\A\s*({closing})"
        after_a_tool = rf"(?<=>)({opening}.*?{closing})"
        for match in re.finditer(f"{skipped}|{after_a_tool}", text, re.DOTALL):
            start, end = match.span(match.lastindex or 0)
            spans.append(Span(start, end))
    return [Span(turn.start + start, turn.start + end) for start, end in spans]


def _with_markers(text: str, reasoning: Span, markers: Markers) -> Span:
    start, end = reasoning
    opening = text.rfind(markers.open, 0, start)
    if opening >= 0 and not text[opening + len(markers.open) : start].strip():
        start = opening
    closing = _after_space(text, end)
    if text.startswith(markers.close, closing):
        end = closing + len(markers.close)
    return Span(start, end)


def _after_space(text: str, position: int) -> int:
    while position < len(text) and text[position].isspace():
        position += 1
    return position


def _not_located(first: Example, reason: str) -> PscError:
    return PscError(
        f"--hide system cannot tell where a system message lies in the document "
        f"{first.document!r}: {reason}. Leave --hide out, or leave such documents out of the store."
    )
