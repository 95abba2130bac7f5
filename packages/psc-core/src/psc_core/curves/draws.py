"""Where to draw more rollouts, and when to stop.

The error of a boundary is the total-variation distance between its estimated and its true
distribution: half the sum of the outcomes' absolute errors. A precision bounds the expected error
of every response, averaged over its boundaries. All but a response's four leading outcomes count as
one in this, since a tail of stray answers would take hundreds of draws to pin down.
"""

import math

import numpy as np
from numpy.typing import ArrayLike

from psc_core.base.errors import PscError
from psc_core.curves.counts import as_counts
from psc_core.curves.curve import best_estimate
from psc_core.curves.smoother import smooth

DEFAULT_PRECISION = 0.06
MOST_DRAWS = 200
"""The most rollouts that one boundary gets."""
FEWEST_DRAWS = 4
LEADING_OUTCOMES = 4
_LEAST_GROWTH, _MOST_GROWTH = 1.15, 1.6
"""The limits of the factor by which a round multiplies a response's draws."""
_DECAY = 0.4
"""The error falls as the draws to the power of minus this. Less is pooled as they grow."""


def next_draws(counts: ArrayLike, precision: float, most: int = MOST_DRAWS) -> np.ndarray:
    """Return how many more rollouts to draw at each boundary: all zeros once that is enough.

    `counts` is `[boundaries, outcomes]`, and has no columns or only zeros before the first round.
    The answer depends on nothing else, not even on the columns' order, so a run that resumes at
    the end of a round goes on as it would have. No boundary is taken beyond `most` draws.
    """
    _check_limits(precision, most)
    table = as_counts(counts)
    draws = table.sum(axis=1).astype(np.int64)
    first_round = np.maximum(_first_draws(precision, most) - draws, 0)
    is_open = draws < most
    if first_round.any() or not is_open.any():
        return first_round

    error, variance = _uncertainty(_leading_outcomes(table))
    # Drawing elsewhere should not make up for a boundary that has had all its draws.
    error = np.where(is_open, error, np.minimum(error, precision))
    growth = _growth_needed(error.mean(), draws.mean(), precision)
    if growth <= 1:
        return np.zeros_like(draws)
    budget = math.ceil((np.clip(growth, _LEAST_GROWTH, _MOST_GROWTH) - 1) * draws.sum())
    more = _apportion(budget, (variance + 1e-12) * is_open)
    return np.minimum(more, np.maximum(most - draws, 0))


def expected_draws(precision: float, most: int = MOST_DRAWS) -> float:
    """Return roughly how many rollouts a boundary takes, on average, for a precision."""
    _check_limits(precision, most)
    return float(np.clip(_usual_draws(precision), _first_draws(precision, most), most))


def _check_limits(precision: float, most: int) -> None:
    if not 0 < precision < 1:
        raise PscError(
            f"The precision is {precision}. Give an error between 0 and 1, such as "
            f"{DEFAULT_PRECISION}."
        )
    if most < 1:
        raise PscError(f"The most draws at a boundary are {most}. Allow at least 1.")


def _usual_draws(precision: float) -> float:
    """Return the draws at a boundary with which a fairly hard response reaches a precision."""
    return (0.3 / precision) ** 2


def _first_draws(precision: float, most: int) -> int:
    """Return the draws that every boundary gets. They grow so that the rounds stay few."""
    return min(max(FEWEST_DRAWS, round(_usual_draws(precision) / 6)), most)


def _leading_outcomes(table: np.ndarray) -> np.ndarray:
    """Return the counts of the leading outcomes, and then those of all others, seen or not."""
    seen = table[:, table.any(axis=0)]
    shares = (seen / seen.sum(axis=1, keepdims=True)).sum(axis=0)
    # The counts break ties, so that the order of the columns does not even change the rounding.
    ranked = seen[:, np.lexsort([*seen, -shares])]
    return np.column_stack([ranked[:, :LEADING_OUTCOMES], ranked[:, LEADING_OUTCOMES:].sum(axis=1)])


def _uncertainty(table: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each boundary's expected error, and the sum of its outcomes' variances."""
    beliefs = smooth(table)
    posterior = beliefs.posterior()
    distance = np.abs(beliefs.grid.points - best_estimate(table, beliefs)[..., None])
    _, variance = beliefs.grid.moments(posterior)
    return (posterior * distance).sum(axis=(1, 2)) / 2, variance.sum(axis=1)


def _growth_needed(error: float, draws: float, precision: float) -> float:
    """Return the factor by which a response's draws should grow: 1 or less if they are enough."""
    for_precision = (error / precision) ** (1 / _DECAY)
    # One more draw gains in proportion to error / draws. A response goes on while that is more
    # than a usual one gains by its last draw. Stopping every response right at the precision would
    # take a third more draws for the same mean error, and would trust a few that agree by luck.
    gain = (error / draws) / (precision / _usual_draws(precision))
    return max(for_precision, gain ** (1 / (1 + _DECAY)))


def _apportion(total: int, weights: np.ndarray) -> np.ndarray:
    """Split a whole number in proportion to weights, passing each remainder to the next one."""
    running_total = np.round(total * weights.cumsum() / weights.sum())
    return np.diff(running_total, prepend=0).astype(np.int64)
