"""The probability of each outcome at each boundary of a response."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from .counts import as_counts, check_outcome

COMMITTED = 0.9
"""The probability from which a response counts as settled on an outcome."""


@dataclass(frozen=True)
class OutcomeCurve:
    """The outcomes' probabilities along a response. Each array is `[boundaries, outcomes]`."""

    probability: np.ndarray
    """The estimates, which sum to 1 at each boundary."""
    low: np.ndarray
    """The lower ends of their 95% intervals."""
    high: np.ndarray
    """The upper ends."""


def outcome_curve(counts: ArrayLike) -> OutcomeCurve:
    """Estimate the outcomes' probabilities from their counts `[boundaries, outcomes]`."""
    table = as_counts(counts)
    weights = table + 0.01
    probability = weights / weights.sum(axis=1, keepdims=True)
    draws = table.sum(axis=1, keepdims=True) + 4
    centre = (table + 2) / draws
    margin = 1.96 * np.sqrt(centre * (1 - centre) / draws)
    low = np.clip(centre - margin, 0, probability)
    return OutcomeCurve(probability, low, np.clip(centre + margin, probability, 1))


def commitment_point(probability: ArrayLike, final: int) -> int | None:
    """Return the first boundary from which the final outcome stays at 0.9 or above, or None.

    `probability` is `[boundaries, outcomes]`, and `final` is the column of the outcome that the
    response really had.
    """
    table = np.asarray(probability, dtype=np.float64)
    check_outcome(final, table.shape[1])
    unsettled = np.flatnonzero(~(table[:, final] >= COMMITTED))
    point = int(unsettled[-1]) + 1 if len(unsettled) else 0
    return point if point < len(table) else None
