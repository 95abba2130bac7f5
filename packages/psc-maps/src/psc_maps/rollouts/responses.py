"""The responses of a store, and the sampling and the token limits under which they go on."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from itertools import groupby
from typing import Any, Self

from psc_core import Example, PscError, Sampling, Store
from psc_maps.outcomes.token_places import TokenPlaces

_USUAL_BUDGET = 1024
"""The token limit of `psc generate`."""


@dataclass(frozen=True)
class Response:
    """One document of a store."""

    examples: list[Example]
    """Its boundaries in order, with the one before a cut unit."""
    start: int
    """How many tokens precede the response, its reasoning included."""

    @classmethod
    def of(cls, examples: list[Example]) -> Self:
        first = examples[0]
        start = first.position + 1
        if first.sections:
            places = TokenPlaces.of_document(examples)
            start = min(start, places.tokens_before(first.sections[0].start))
        return cls(examples, start)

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


@dataclass(frozen=True)
class CorpusSampling:
    """How the corpus was written, and so how its rollouts are."""

    distribution: dict[str, Any]
    """The fields of `Sampling` that shape a token's probabilities."""
    budget: int | None
    """The most tokens of a response, unless each rollout has a `limit` of its own."""
    limit: int | None
    context: int | None
    """The most tokens that the model takes."""
    assumed: tuple[str, ...]
    """In words, what neither the store nor the user has told."""

    @classmethod
    def of(cls, store: Store, given: Mapping[str, Any], max_new_tokens: int | None) -> Self:
        """`given` are the fields of `Sampling` that the user has named."""
        distribution = _distribution(store, given)
        assumed = []
        if store.manifest.sampling is None and not given:
            assumed.append(
                f"The store does not record how its corpus was sampled, so {_flags(distribution)} "
                "is assumed, as `psc generate` has it. Under another sampling, these are not the "
                "corpus's futures."
            )
        budget = None if max_new_tokens else store.manifest.max_new_tokens
        if not max_new_tokens and not budget:
            budget = _likely_budget(store)
            assumed.append(
                f"The store does not record its corpus's token limit, so {budget:,} tokens a "
                "response are assumed. --max-new-tokens sets a rollout's limit."
            )
        context = store.manifest.context
        return cls(distribution, budget, max_new_tokens, context, tuple(assumed))

    def limit_at(self, response: Response, boundary: int, inserted: int = 0) -> int:
        """Return how many tokens a rollout may have, after so many `inserted` ones."""
        if self.limit:
            return self.limit
        assert self.budget
        # A text that was tokenised anew may run a little over its limit, and yet it was written.
        budget = max(self.budget, response.length + int(response.finished))
        return budget - response.written(boundary) - inserted


def _distribution(store: Store, given: Mapping[str, Any]) -> dict[str, Any]:
    recorded = store.manifest.sampling
    if recorded is None:
        return Sampling(**given).distribution
    others = {name: value for name, value in given.items() if value != recorded[name]}
    if others:
        raise PscError(
            f"The corpus of {store.path} was written with {_flags(recorded)}, and rollouts are "
            f"drawn as it was. Leave {_flags(others)} out."
        )
    return dict(recorded)


def _likely_budget(store: Store) -> int:
    """Return the length of the longest response if that was cut off, or else ample room."""
    longest_finished = 0
    longest_cut_off = 0
    for response in read_responses(store):
        if response.finished:
            longest_finished = max(longest_finished, response.length)
        else:
            longest_cut_off = max(longest_cut_off, response.length)
    if longest_cut_off >= longest_finished:
        return longest_cut_off
    return max(_USUAL_BUDGET, 2 * longest_finished)


def _flags(distribution: dict[str, Any]) -> str:
    return " ".join(f"--{name.replace('_', '-')} {value:g}" for name, value in distribution.items())
