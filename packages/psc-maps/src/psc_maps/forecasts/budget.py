"""The token budget that cut responses off, and the horizon that fits what was left of it.

A target is known for a cut-off response only as far as it was written. So a boundary is used only
if the budget left there covers the horizon, and that rule is the same for a response that finished.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from psc_core import internal
from psc_maps.forecasts.responses import ResponseLayout

NEGLIGIBLE_SHARE = 0.02
"""So small a share of the data may be missing for a reason that depends on its outcome."""
_NEAR_LIMIT = 0.9
"""Text that was tokenised anew, or lost its markers, may fall this far short of its limit."""


@dataclass(frozen=True)
class Budget:
    """The limits that no response of a store was cut off before, apart from a few strays."""

    tokens: float = math.inf
    """How many tokens every response could have. If their budgets differ, it is the least."""
    context: float = math.inf
    """How many tokens a prompt and its response could have together."""

    @classmethod
    def of(cls, responses: Sequence[ResponseLayout], manifest: internal.Manifest) -> Self:
        cut_off = [response for response in responses if not response.finished]
        context = manifest.context or math.inf
        if not manifest.context and manifest.counts.get("too_long"):
            context = max(response.end for response in responses)
        cut_by_budget = [response for response in cut_off if response.end < context - 1]
        cut_lengths = sorted(response.length for response in cut_by_budget)
        finished_lengths = [response.length for response in responses if response.finished]
        tokens = _least_budget(cut_lengths, finished_lengths, manifest.max_new_tokens)
        context_has_cut = len(cut_by_budget) < len(cut_off)
        return cls(tokens, context - 1 if context_has_cut else math.inf)

    @property
    def was_reached(self) -> bool:
        return math.isfinite(min(self.tokens, self.context))

    def limit(self, response: ResponseLayout) -> float:
        """Return the count of tokens, its prompt's included, that a response could reach."""
        shared_limit = min(response.start + self.tokens, self.context)
        return shared_limit if response.finished else min(shared_limit, response.end)

    def is_stray(self, response: ResponseLayout) -> bool:
        """Return whether a response was cut off well before its budget ran out."""
        return self.limit(response) < min(response.start + self.tokens, self.context)

    def left_at_start(self, responses: Sequence[ResponseLayout]) -> list[float]:
        """Return the budget that was left at each response's first boundary, if any was."""
        left = [self.limit(response) - response.boundaries[0] for response in responses]
        return [tokens for tokens in left if tokens > 0]

    def default_horizon(
        self, responses: Sequence[ResponseLayout], enough: int | None
    ) -> int | None:
        """Return half of the usual budget, or `enough` tokens to decide the target if fewer."""
        if not self.was_reached:
            return None
        left = self.left_at_start(responses) or [0]
        half = max(1, int(np.median(left)) // 2)
        return min(half, enough or half)

    def describe(self) -> str:
        limits = []
        if math.isfinite(self.tokens):
            limits.append(f"a budget of {self.tokens:,} tokens or more")
        if math.isfinite(self.context):
            limits.append("the end of the model's context")
        return " or at ".join(limits)


def _least_budget(
    cut_lengths: list[int], finished_lengths: list[int], recorded_limit: int | None
) -> float:
    """Return the least budget of tokens, from the sorted lengths of the cut-off responses.

    A few of those may be strays, which something else has cut off far earlier.
    """
    if not cut_lengths:
        return math.inf
    all_lengths = cut_lengths + finished_lengths
    strays_allowed = max(1, int(NEGLIGIBLE_SHARE * len(all_lengths)))
    # A cut that comes before any response has finished says nothing about how one would go on.
    harmless_length = min(min(finished_lengths, default=0), float(np.median(cut_lengths)) / 2)
    strays_allowed += sum(length < harmless_length for length in cut_lengths)

    full_length = recorded_limit or max(all_lengths)
    cut_early = sum(length < _NEAR_LIMIT * full_length for length in cut_lengths)
    if cut_early > strays_allowed:  # The budgets differ between responses.
        full_length = cut_lengths[strays_allowed]
    at_limit = [length for length in cut_lengths if length >= _NEAR_LIMIT * full_length]
    return min(at_limit, default=math.inf)
