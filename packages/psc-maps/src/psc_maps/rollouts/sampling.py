"""The sampling and the token limits that wrote a corpus, under which its rollouts are drawn."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

from psc_core import PscError, Sampling, Store
from psc_maps.rollouts.responses import Response, read_responses

_USUAL_BUDGET = 1024
"""The token limit of `psc generate`."""


@dataclass(frozen=True)
class CorpusSampling:
    """How the corpus was sampled, which is also how its rollouts are drawn."""

    distribution: dict[str, Any]
    """The fields of `Sampling` that shape a token's probabilities."""
    budget: int | None
    """The most tokens of a response, unless each rollout has a `limit` of its own."""
    limit: int | None
    """The most tokens of each rollout, if `--max-new-tokens` has set that."""
    context: int | None
    """The most tokens that the model takes."""
    assumed: tuple[str, ...]
    """In words, what neither the store nor the user has told."""

    @classmethod
    def of(cls, store: Store, given: Mapping[str, Any], max_new_tokens: int | None) -> Self:
        """Return a store's sampling. `given` are the fields of `Sampling` that the user named."""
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
    conflicting = {name: value for name, value in given.items() if value != recorded[name]}
    if conflicting:
        raise PscError(
            f"The corpus of {store.path} was written with {_flags(recorded)}, and rollouts are "
            f"drawn as it was. Leave {_flags(conflicting)} out."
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
