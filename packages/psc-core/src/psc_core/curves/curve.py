"""The probability of each outcome at each boundary of a response."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from psc_core.base.errors import PscError
from psc_core.curves.counts import as_counts
from psc_core.curves.grid import diffusion, normalized
from psc_core.curves.smoother import Beliefs, smooth

TAIL = 0.025
"""The probability beyond each end of an interval."""
_DOUBT = 0.35
"""The chance that intervals allow for a boundary to be unlike all the others."""
_BLUR = 0.02
"""How far they allow it to differ otherwise: a standard deviation near one half."""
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
    """Estimate the outcomes' probabilities from their counts `[boundaries, outcomes]`.

    The rows are one response's boundaries, in order. Neighbours are pooled as far as the counts
    show them to be alike, and a boundary without draws is estimated from them alone.
    """
    table = as_counts(counts)
    if table.shape[1] == 0:
        return OutcomeCurve(table, table, table)
    return curve_of(table, smooth(table))


def curve_of(table: np.ndarray, beliefs: Beliefs) -> OutcomeCurve:
    """Summarise the beliefs that a table of counts gave."""
    probability = best_estimate(table, beliefs)
    grid = beliefs.grid
    cautious = cautious_posterior(beliefs, beliefs.from_others)
    low = grid.quantile(cautious, TAIL)
    high = grid.quantile(cautious, 1 - TAIL)
    # Probabilities of exactly 0 and 1 are common, and only a draw to the contrary refutes them.
    low[table == 0] = 0
    high[table == table.sum(axis=1, keepdims=True)] = 1
    return OutcomeCurve(probability, np.minimum(low, probability), np.maximum(high, probability))


def best_estimate(table: np.ndarray, beliefs: Beliefs) -> np.ndarray:
    """Return probabilities `[boundaries, outcomes]` whose rows sum to 1."""
    posterior = beliefs.posterior()
    mean, variance = beliefs.grid.moments(posterior)
    # The mean has the least squared error, and the median the least absolute error. The point
    # between them is nearly best by both, and unlike the median it is never 0.
    estimate = (mean + beliefs.grid.quantile(posterior, 0.5)) / 2
    # Outcomes that were never drawn count as one, however many columns are kept for them.
    unseen = ~table.any(axis=0)
    shares = np.where(unseen, 1 / max(unseen.sum(), 1), 1)
    estimate *= shares
    # The chains are separate, so a row may miss 1. Conditioning normal beliefs on their sum shares
    # out the difference by their variances, which leaves a well-known probability alone.
    missing = 1 - estimate.sum(axis=1, keepdims=True)
    adjusted = estimate + missing * normalized(variance * shares + 1e-12)
    return normalized(np.maximum(adjusted, estimate / 10))


def cautious_posterior(beliefs: Beliefs, from_others: np.ndarray) -> np.ndarray:
    """Return the belief that intervals come from, `[boundaries, outcomes, points]`.

    The posterior's own intervals hold on average over the boundaries, but too seldom at the few
    where something happens. So every boundary is taken to be a likely place for that: what the
    others say of it is blurred, and mixed with a broad belief that lets its own counts speak.
    """
    grid = beliefs.grid
    broad = (beliefs.prior + 1 / grid.size) / 2
    blurred = from_others @ diffusion(grid, _BLUR)
    return normalized(((1 - _DOUBT) * blurred + _DOUBT * broad) * beliefs.likelihood)


def commitment_point(probability: ArrayLike, final: int) -> int | None:
    """Return the first boundary from which the final outcome stays at 0.9 or above, or None.

    `probability` is `[boundaries, outcomes]`, and `final` is the column of the outcome that the
    response really had.
    """
    table = np.asarray(probability, dtype=np.float64)
    if table.ndim != 2:
        raise PscError(
            f"The probabilities have the shape {list(table.shape)}. Give them as "
            "[boundaries, outcomes]."
        )
    outcomes = table.shape[1]
    if not isinstance(final, int | np.integer) or not 0 <= final < outcomes:
        raise PscError(
            f"The final outcome is {final!r}. Give the index of its column, from 0 to "
            f"{outcomes - 1}, and add a column for it if no rollout had it."
        )
    unsettled = np.flatnonzero(~(table[:, final] >= COMMITTED))
    point = int(unsettled[-1]) + 1 if len(unsettled) else 0
    return point if point < len(table) else None
