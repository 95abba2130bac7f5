"""The text of a viewer: where a document's units stand in it, and what is cut to fit the page."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from psc_core.internal import Row
from psc_core.kit import printable
from psc_eval.database.queries import fetch
from psc_eval.database.roles import MessageSpan, find_messages, without_frame
from psc_eval.database.turns import TurnText
from psc_eval.findings.run_results import RunResults
from psc_eval.report.spelling import spelt_label

# The most characters that are shown of each kind of text.
UNIT_LENGTH = 4000
LABEL_LENGTH = 200
_CONTEXT_LENGTH = 20_000


class ShownUnit(NamedTuple):
    example: str
    paragraph: int
    reference: str
    labels: Row
    extras: Row
    """What the viewer draws beside the unit."""
    marks_gaps: bool = True
    """Whether a mark stands for the units before it that are not shown."""


class Transcripts:
    """The texts of some of a run's documents."""

    def __init__(self, results: RunResults, documents: Sequence[str]) -> None:
        rows = results.view("transcripts", "document IN (SELECT unnest(?))", list(documents))
        self._texts = {row["document"]: row["text"] for row in rows}
        boundaries = fetch(results.db, "FROM _boundaries WHERE run = ?", [results.run])
        self._starts = {row["example"]: row["seen"] for row in boundaries}

    def turn_text(self, document: str, units: list[ShownUnit]) -> TurnText:
        """Return a document's text with where its units lie. It is empty if the run lacks it."""
        text = self._texts.get(document) or ""
        first, last = units[0], units[-1]
        units_end = self._start_of(last, text) + len(last.reference)
        return TurnText(text, self._start_of(first, text), units_end)

    def _start_of(self, unit: ShownUnit, text: str) -> int:
        seen = self._starts.get(unit.example, 0)
        return max(text.find(unit.reference, seen), seen)

    def pieces(
        self, document: str, prompt: str | None, units: list[ShownUnit], cursor: int = 0
    ) -> Iterator[Row]:
        """Yield a document's units, which have `labels`, and between them the rest of its text.

        That comes a message at a time, each with its `role`. What is before `cursor` is left out.
        """
        if document not in self._texts and prompt:
            yield {"role": "user", "text": shorten(prompt, _CONTEXT_LENGTH)}
        text = self._texts.get(document) or ""
        messages = self._messages(document, units)
        next_paragraph = 0
        for unit in units:
            start = text.find(unit.reference, max(cursor, self._starts.get(unit.example, 0)))
            if text and start >= 0:
                yield from _context(text, messages, cursor, start)
                cursor = start + len(unit.reference)
            elif unit.paragraph > next_paragraph and unit.marks_gaps:
                yield {"role": "gap", "text": "[\u2026]"}
            next_paragraph = unit.paragraph + 1
            labels = {
                name: label_text(value) for name, value in unit.labels.items() if value is not None
            }
            yield {
                "id": shorten(unit.example, LABEL_LENGTH),
                "text": shorten(unit.reference, UNIT_LENGTH),
                "labels": labels,
                **unit.extras,
            }
        yield from _context(text, messages, cursor, len(text))

    def _messages(self, document: str, units: list[ShownUnit]) -> list[MessageSpan]:
        """Split a document into messages, unless only its response has a template's markers."""
        turn = self.turn_text(document, units)
        if turn.messages[0].role == "text":
            return [MessageSpan("text", 0, len(turn.text))]
        return find_messages(turn.text)


def _context(text: str, messages: list[MessageSpan], start: int, end: int) -> Iterator[Row]:
    """Yield the part of each message that lies between two characters."""
    for message in messages:
        if message.end <= start or message.start >= end:
            continue
        part = without_frame(text[max(message.start, start) : min(message.end, end)])
        if part:
            yield {"role": message.role, "text": shorten(part, _CONTEXT_LENGTH)}


def label_text(value: Any) -> str:
    return one_line(spelt_label(value), LABEL_LENGTH)


def shorten(text: str, length: int) -> str:
    """Cut the middle out of a text that is longer than `length`, and say so."""
    excess = len(text) - length
    if excess > 0:
        half = length // 2
        text = f"{text[:half]} [\u2026 {excess:,} characters are left out \u2026] {text[-half:]}"
    return printable(text)


def code(name: str) -> str:
    """Set a user's name for something apart from the sentence in which it stands."""
    # A backtick in the name would end it, so a sign that looks the same stands there.
    return "`" + one_line(name, LABEL_LENGTH).replace("`", "\u02cb") + "`"


def one_line(text: str, most: int) -> str:
    """Return a text on one line, cut to `most` characters."""
    text = printable(" ".join(text.split()))
    return text if len(text) <= most else f"{text[: most - 1]}\u2026"


def rounded(value: float | None) -> float | None:
    """Round a value to four digits to keep the page small, but keep all of its whole part."""
    if value is None:
        return None
    return round(value, 0) if abs(value) >= 1000 else float(f"{value:.4g}")
