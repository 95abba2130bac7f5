"""A response of the scanned transcripts, whether it comes from a store or from a corpus."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

from psc_core import Example, internal

PASSES_CONTEXT = "It passes the end of the model's context."


@dataclass(frozen=True, kw_only=True)
class Response:
    """One document of the transcripts, which may have no boundary."""

    id: str
    group: str
    turn: int
    prompt: str = ""
    text: str = ""
    """The whole document as the model reads it."""
    labels: Mapping[str, Any]
    examples: Sequence[Example] = ()
    """One for each boundary, with that of a cut unit."""
    unread: str | None = None
    """Why all or some of it has no forecast, if so."""
    remarks: Sequence[str] = ()
    """The tokeniser's notes, each of which completes "3 of the documents ..."."""

    @classmethod
    def of(cls, examples: Sequence[Example], why_partly_read: str) -> Self:
        """Make a response of its examples. It is partly read if text follows their units."""
        first = examples[0]
        return cls(
            id=first.document,
            group=first.group,
            turn=first.turn,
            prompt=first.prompt,
            text=first.text,
            labels=first.labels,
            examples=examples,
            unread=why_partly_read if _has_unread_text(examples[-1]) else None,
        )

    @classmethod
    def without_boundary(cls, unread: internal.UnreadDocument, labels: Mapping[str, Any]) -> Self:
        return cls(
            id=unread.id, group=unread.group, turn=unread.turn, labels=labels, unread=unread.reason
        )

    @property
    def conversation(self) -> str:
        return internal.conversation_of(self.id)

    def span(self, monitored: str | None) -> str:
        """Return the id of the response or the conversation that its alarms are counted by."""
        return self.conversation if monitored == "conversation" else self.id


def _has_unread_text(last: Example) -> bool:
    """Return whether a document's last unit is followed by more of the same section."""
    if last.finished:
        return False
    end = last.reference_end
    sections = [section for section in last.sections if section.name == last.section]
    return any(last.text[max(end, section.start) : section.end].strip() for section in sections)
