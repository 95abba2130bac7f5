"""Joins the documents of a conversation into one run of messages and units, each shown once."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from psc_eval.database.roles import without_frame
from psc_eval.database.scan_file import ScannedDocument
from psc_eval.database.turns import TurnText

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


def pieces_of(documents: Iterable[ScannedDocument]) -> Iterator[Piece]:
    """Yield the pieces of one conversation, given its documents in the order of their turns."""
    earlier = None
    for document in documents:
        if document.text:
            turn = _turn_text(document)
            start = turn.first_new_character(earlier)
            for message in turn.messages:
                yield from _context(document, message.role, max(message.start, start), message.end)
            yield from _response(document, turn.units_start)
            earlier = turn
        if document.unread:
            yield Piece(document.id, "unread", document.unread)


def _turn_text(document: ScannedDocument) -> TurnText:
    text, units = document.text, document.units
    if not units:
        return TurnText(text, len(text), len(text))
    return TurnText(text, units[0].start, units[-1].end)


def _response(document: ScannedDocument, start: int) -> Iterator[Piece]:
    """Yield a document's units, and whatever stands between and after them."""
    cursor = start
    for index, unit in enumerate(document.units):
        yield from _context(document, "assistant", cursor, unit.start)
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
    yield from _context(document, "assistant", cursor, len(document.text))


def _context(document: ScannedDocument, role: str, start: int, end: int) -> Iterator[Piece]:
    """Yield a stretch of text that is no unit, unless it holds only markup."""
    text = without_frame(document.text[start:end])
    if not _ONLY_REASONING_MARKERS.fullmatch(text):
        yield Piece(document.id, role, text)
