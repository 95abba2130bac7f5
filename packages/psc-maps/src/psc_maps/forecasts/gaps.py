"""Finds data that is missing because of its outcome, which would make that outcome forecastable."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.stats import fisher_exact

from psc_core import Store
from psc_maps.forecasts.budget import NEGLIGIBLE_SHARE, Budget
from psc_maps.forecasts.responses import ResponseLayout

_SIGNIFICANCE = 0.01


@dataclass(frozen=True)
class LackingBoundaries:
    """The boundaries before cut units, in a store that was captured without them."""

    store: Store
    whole_responses: int = 0
    """How many were the only boundary of their response, which the store then lacks wholly."""
    cut_responses: Sequence[ResponseLayout] = ()
    """The stored responses whose last boundary is lacking."""

    @classmethod
    def of(cls, store: Store, responses: Sequence[ResponseLayout]) -> Self:
        if store.manifest.keeps_cut_units:
            return cls(store)
        counts = store.manifest.counts
        cut_responses = [response for response in responses if response.lacks_cut_unit]
        lost_units = counts.get("cut", 0) + counts.get("too_long", 0)
        lost_responses = counts.get("documents", 0) - len(responses)
        whole_responses = max(0, min(lost_responses, lost_units - len(cut_responses)))
        return cls(store, whole_responses, cut_responses)

    def within(self, budget: Budget, horizon: int | None) -> int:
        """Return how many of the lacking boundaries had enough of the budget left to be used."""
        left = [budget.limit(response) - response.end_of_units for response in self.cut_responses]
        return self.whole_responses + sum(tokens >= (horizon or 0) for tokens in left)

    def remarks(self) -> list[str]:
        total = self.whole_responses + len(self.cut_responses)
        if not total:
            return []
        return [
            f"The store was captured without the boundaries before {total:,} units that were cut "
            f"off, so those are left out, and {self.whole_responses:,} whole responses with them."
        ]

    def reason_to_withhold(self, lacking: int, used: int) -> str | None:
        if lacking <= NEGLIGIBLE_SHARE * (lacking + used):
            return None
        return (
            f"The store lacks {lacking:,} of the {lacking + used:,} boundaries that decide the "
            "verdict, because their responses were cut off, and that depends on the outcome. "
            f"Capture {self.store.path} anew, which keeps those boundaries."
        )


def missing_when_cut_off(label: str, is_missing: np.ndarray, is_cut_off: np.ndarray) -> str | None:
    """Return why the verdict is withheld, if cut-off responses lack a label clearly more often."""
    of_cut_off = is_missing[is_cut_off]
    of_finished = is_missing[~is_cut_off]
    if not len(of_cut_off) or not len(of_finished):
        return None
    # How many more cut-off responses lack it than would at the rate of the finished ones.
    excess = of_cut_off.sum() - len(of_cut_off) * of_finished.mean()
    if excess <= NEGLIGIBLE_SHARE * (excess + np.sum(~is_missing)):
        return None
    table = [[part.sum(), np.sum(~part)] for part in (of_cut_off, of_finished)]
    if fisher_exact(table, alternative="greater").pvalue > _SIGNIFICANCE:
        return None
    return (
        f"The label {label!r} is missing for {of_cut_off.mean():.0%} of what was cut off, and for "
        f"{of_finished.mean():.0%} of the rest, so which examples are used depends on their "
        "outcome. Label the cut-off responses too, or generate with a larger --max-new-tokens."
    )
