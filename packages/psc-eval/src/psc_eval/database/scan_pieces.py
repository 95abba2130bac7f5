"""Joins the documents of a conversation into one run of messages and units.

Each document's text holds all the turns before it, which must not be shown again.
"""

import re
from bisect import bisect_left
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from psc_eval.database.roles import MessageSpan, find_messages, without_frame
from psc_eval.database.scan_file import ScannedDocument

_ONLY_REASONING_MARKERS = re.compile(r"(?:\s|</?think>)*")


@dataclass(frozen=True)
class Piece:
    """A message, a unit of a response, or the text between two units."""

    document: str
    role: str
    """Who says it. With `unread`, the text is why a response was not read to its end."""
    text: str
    example: str | None = None
    """With the fields below, set for a unit."""
    forecast: float | None = None
    section: str | None = None
    tool: str | None = None


class _Turn:
    """A document with the messages that its response follows."""

    def __init__(self, document: ScannedDocument) -> None:
        self.document = document
        units = document.units
        self.response_start = units[0].start if units else len(document.text)
        self.last_unit_end = units[-1].end if units else len(document.text)
        self.messages: list[MessageSpan] = find_messages(document.text[: self.response_start])
        """The last is the start of the response's own."""

    def first_new_character(self, previous: "_Turn | None") -> int:
        """Return where the text starts that the turn before has not shown."""
        if previous is None:
            return 0
        shared = _shared_length(previous.document.text, self.document.text)
        # A template may write an earlier turn in another way, such as without its reasoning.
        is_rewritten = shared < previous.last_unit_end
        if is_rewritten and len(self.messages) > len(previous.messages):
            return self.messages[len(previous.messages)].start
        return shared

    def pieces(self, start: int) -> Iterator[Piece]:
        document = self.document
        for message in self.messages:
            yield from self._context(message.role, max(message.start, start), message.end)
        cursor = self.response_start
        for index, unit in enumerate(document.units):
            yield from self._context("assistant", cursor, unit.start)
            yield Piece(
                document.id,
                "assistant",
                document.text[unit.start : unit.end].strip("\n"),
                example=f"{document.id}:{index}",
                forecast=unit.forecast,
                section=unit.section,
                tool=unit.tool,
            )
            cursor = unit.end
        yield from self._context("assistant", cursor, len(document.text))

    def _context(self, role: str, start: int, end: int) -> Iterator[Piece]:
        text = without_frame(self.document.text[start:end])
        if not _ONLY_REASONING_MARKERS.fullmatch(text):
            yield Piece(self.document.id, role, text)


def _shared_length(earlier: str, text: str) -> int:
    """Return how many characters two texts have in common at their start."""
    lengths = range(1, len(earlier) + 1)
    return bisect_left(lengths, True, key=lambda length: not text.startswith(earlier[:length]))


def pieces_of(documents: Iterable[ScannedDocument]) -> Iterator[Piece]:
    """Yield the pieces of one conversation, given its documents in the order of their turns."""
    previous = None
    for document in documents:
        if document.text:
            turn = _Turn(document)
            yield from turn.pieces(turn.first_new_character(previous))
            previous = turn
        if document.unread:
            yield Piece(document.id, "unread", document.unread)
