"""What a corpus will give as a store, from a pass over it that needs no weights."""

from collections import Counter
from collections.abc import Sequence

from psc_core import Boundary, Division, Document, TokenizedDocument, Tokenizer, split_of
from psc_core.internal import CallFormat, UnreadDocument, tokenize_response

_UNCLOSED = "have reasoning that never closes, so they count as cut off"


def fingerprint(document_id: str, tokens: Sequence[int], boundaries: Sequence[Boundary]) -> int:
    """A hash of what decides a document's examples, to compare within one process."""
    places = [(unit.position, unit.end, unit.reference, unit.section) for unit in boundaries]
    tokens_read = tuple(tokens[: boundaries[-1].end])
    return hash((document_id, tokens_read, *places))


class Survey:
    """Counts the examples, splits and groups of a corpus, a row at a time."""

    def __init__(self, division: Division, held_out: float, takes_fingerprints: bool) -> None:
        self._division = division
        self._held_out = held_out
        self.takes_fingerprints = takes_fingerprints
        self.rows = 0
        self.counts = Counter[str]()
        """Of documents, examples, each split's examples, and the units that are left out."""
        self.remarks = Counter[str]()
        self.group_sizes = Counter[str]()
        self.fingerprints: set[int] = set()
        """Of the documents that have examples."""
        self.empty_documents = 0
        self.unread: list[UnreadDocument] = []
        self.tokens = 0
        """Of all documents, although the turns of a conversation share most of theirs."""
        self.context: int | None = None
        self.call_format: CallFormat | None = None

    def add_row(self, tokenizer: Tokenizer, documents: list[Document]) -> None:
        self.rows += 1
        for document in documents:
            self._add_document(document, tokenize_response(tokenizer, document, self._division))

    def _add_document(self, document: Document, divided: TokenizedDocument) -> None:
        examples = len(divided.boundaries)
        split = split_of(document.group, self._held_out)
        self.counts.update(
            documents=1, examples=examples, cut=divided.cut, too_long=divided.too_long
        )
        self.counts[split] += examples
        self.tokens += len(divided.tokens)
        was_cut_off = not document.finished or divided.ends_in_reasoning or divided.too_long
        if divided.cut_unit:
            self.counts["cut_units"] += 1
        elif was_cut_off and not examples and document.server_error is None:
            self.counts["cut_before_any_boundary"] += 1
        self.context = divided.context or self.context
        self.call_format = divided.call_format or self.call_format
        self.group_sizes[document.group] += examples

        self.remarks.update(divided.remarks)
        if document.finished and divided.ends_in_reasoning:
            self.remarks[_UNCLOSED] += 1
        if not examples and not divided.cut_unit:
            self.unread.append(UnreadDocument.of(document, divided, self._division))
        if not examples:
            self.empty_documents += 1
            if document.server_error is None:
                self.remarks[f"have no {self.wanted}"] += 1
        elif self.takes_fingerprints:
            self.fingerprints.add(fingerprint(document.id, divided.tokens, divided.boundaries))

    @property
    def groups(self) -> int:
        """How many groups have examples."""
        return sum(size > 0 for size in self.group_sizes.values())

    @property
    def wanted(self) -> str:
        """What an example is made of, such as "whole sentence in the reasoning"."""
        unit = f"whole {self._division.noun}"
        if self._division.section == "all":
            return unit
        return f"{unit} in the {self._division.section}"

    @property
    def left_out(self) -> str:
        reasons = {"cut": "cut off by the token limit", "too_long": "beyond the model's context"}
        parts = [f"{self.counts[key]:,} {why}" for key, why in reasons.items() if self.counts[key]]
        if not parts:
            return ""
        return f"{self._division.noun.title()}s left out: {', '.join(parts)}."

    @property
    def boundaries(self) -> int:
        """How many boundaries are stored, with those of cut units."""
        return self.counts["examples"] + self.counts["cut_units"]

    def remark_lines(self) -> list[str]:
        return [f"{count:,} of the documents {remark}." for remark, count in self.remarks.items()]
