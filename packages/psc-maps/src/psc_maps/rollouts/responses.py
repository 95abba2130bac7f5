"""The responses of a store, each with its boundaries."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from itertools import groupby
from typing import Self

from psc_core import Example, Store
from psc_maps.outcomes.token_places import response_start


@dataclass(frozen=True)
class Response:
    """One document of a store."""

    examples: list[Example]
    """Its boundaries in order, with the one before a cut unit."""
    start: int
    """How many tokens precede the response, its reasoning included."""

    @classmethod
    def of(cls, examples: list[Example]) -> Self:
        return cls(examples, response_start(examples))

    @property
    def id(self) -> str:
        return self.examples[0].document

    @property
    def finished(self) -> bool:
        return bool(self.examples[0].finished)

    @property
    def length(self) -> int:
        return len(self.examples[0].tokens) - self.start

    def written(self, boundary: int) -> int:
        """Return how many tokens of the response come before one of its boundaries."""
        return self.examples[boundary].position + 1 - self.start

    def remaining(self, boundary: int) -> int:
        """Return how many tokens of the response come after one of its boundaries."""
        return self.length - self.written(boundary)


def read_responses(store: Store, documents: Collection[str] | None = None) -> Iterator[Response]:
    """Yield the responses of a store in its order: all, or those that `documents` names."""
    store = store.with_cut_units()
    for shard in store.shards:
        if documents is not None:
            in_shard = store.rows(["document"], shards=[shard])["document"].to_pylist()
            if not any(document in documents for document in in_shard):
                continue
        for document, examples in groupby(store.examples(shard), lambda row: row.document):
            if documents is None or document in documents:
                yield Response.of(list(examples))
