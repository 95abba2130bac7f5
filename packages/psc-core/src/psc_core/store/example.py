"""An example: one boundary of a document, with the unit that follows it."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, fields
from typing import Any, TypedDict

from psc_core.corpus.document import Document
from psc_core.model.boundaries import TokenizedDocument
from psc_core.text.calls import ToolCall
from psc_core.text.sections import Section


class ProbeTarget(TypedDict):
    """A text that a probe compares a guess with, and the name of that comparison's curve."""

    condition: str
    reference: str


@dataclass(frozen=True, kw_only=True, slots=True)
class Example(Mapping[str, Any]):
    """One boundary of a document, with the unit that follows it.

    The examples of a document share its `tokens`, `text`, `sections`, `calls` and `labels`. An
    example is also a row of its store, so `example["split"]` gives a field by its column's name.
    """

    id: str
    """The column `example`: `document:paragraph`. A probe's store has it once at each `x`."""
    document: str
    group: str
    """The documents of a group share a prompt or a conversation, and so a split."""
    split: str
    turn: int = 0
    """How many responses come before the document in its conversation."""
    section: str = "answer"
    paragraph: int
    """The index of the unit in its document, whatever kind of unit it is."""

    tokens: Sequence[int]
    """The tokens of the whole document."""
    position: int
    """The boundary: the index of the last token before the unit."""
    end: int
    """One past the unit's last token."""

    text: str = ""
    """The whole document as the model reads it, template and all."""
    seen: int = 0
    """How many characters of `text` come before the boundary."""
    sections: Sequence[Section] = ()
    """Where the response's reasoning and answer lie in `text`."""
    calls: Sequence[ToolCall] = ()
    """Where the response's tool calls lie in `text`, if its store has a `call_format`."""
    token_ends: Sequence[int] = field(default=(), compare=False, repr=False)
    """For each token, how many characters of `text` have been read with it. A store may lack it."""
    prompt: str
    previous: str
    """The unit before, or the prompt at a document's first boundary."""
    reference: str
    """The unit that follows."""

    repeats: bool | None = None
    """Whether the reference copies an earlier unit of the document. Probes leave it unknown."""
    finished: bool | None = None
    """Whether the document is whole, and was not cut off."""
    cut_unit: bool = False
    """Whether `reference` is only the start of a unit. See `Store.with_cut_units`."""
    labels: Mapping[str, Any] = field(default_factory=dict)
    """The user's own columns."""

    x: float | None = None
    """In a probe's store, the point on the curve."""
    targets: Sequence[ProbeTarget] | None = None
    """In a probe's store, the texts that a guess is compared with in place of `reference`."""

    shard: int = 0
    row: int = 0
    """With `shard`, where `Store.read` finds the activations. Writing a shard sets both."""

    @property
    def seen_tokens(self) -> list[int]:
        """The tokens up to and including the boundary."""
        return list(self.tokens[: self.position + 1])

    @property
    def reference_tokens(self) -> list[int]:
        return list(self.tokens[self.position + 1 : self.end])

    @property
    def reference_start(self) -> int:
        """Where the reference starts in `text`, after any white space at the boundary."""
        return max(self.text.find(self.reference, self.seen), self.seen)

    @property
    def reference_end(self) -> int:
        """Where the reference ends in `text`."""
        return self.reference_start + len(self.reference)

    def __getitem__(self, column: str) -> Any:
        return getattr(self, _FIELD_OF_COLUMN[column])

    def __iter__(self) -> Iterator[str]:
        return iter(_FIELD_OF_COLUMN)

    def __len__(self) -> int:
        return len(_FIELD_OF_COLUMN)


_FIELD_OF_COLUMN = {
    "example" if member.name == "id" else member.name: member.name for member in fields(Example)
}


def examples_of(
    document: Document, tokenized: TokenizedDocument, split: str, with_cut_unit: bool = False
) -> Iterator[Example]:
    """An example for each boundary of a document, and if asked for that of its cut unit."""
    boundaries = list(tokenized.boundaries)
    if with_cut_unit and tokenized.cut_unit:
        boundaries.append(tokenized.cut_unit)
    finished = document.finished and not tokenized.too_long and not tokenized.ends_in_reasoning
    previous = document.prompt
    earlier_units: set[str] = set()
    for index, boundary in enumerate(boundaries):
        yield Example(
            id=f"{document.id}:{index}",
            document=document.id,
            group=document.group or document.id,
            split=split,
            turn=document.turn,
            section=boundary.section,
            paragraph=index,
            tokens=tokenized.tokens,
            position=boundary.position,
            end=boundary.end,
            text=tokenized.text or "",
            seen=boundary.seen,
            sections=tokenized.sections,
            calls=tokenized.calls,
            token_ends=tokenized.token_ends,
            prompt=document.prompt,
            previous=previous,
            reference=boundary.reference,
            repeats=boundary.reference in earlier_units,
            finished=finished,
            cut_unit=boundary is tokenized.cut_unit,
            labels=document.labels,
        )
        previous = boundary.reference
        earlier_units.add(boundary.reference)
