"""Where to draw more rollouts, and when to stop."""

import numpy as np
from numpy.typing import ArrayLike

from .counts import as_counts

DEFAULT_PRECISION = 0.05
MOST_DRAWS = 200
"""The most rollouts that one boundary gets."""
FIRST_DRAWS = 4


def next_draws(counts: ArrayLike, precision: float, most: int = MOST_DRAWS) -> np.ndarray:
    """Return how many more rollouts to draw at each boundary: all zeros once that is enough.

    `counts` is `[boundaries, outcomes]`, and has no columns or only zeros before the first round.
    `precision` is the expected total-variation error, averaged over the response's boundaries.
    """
    table = as_counts(counts)
    draws = table.sum(axis=1)
    shares = (table + 0.5) / (draws[:, None] + 1)
    spread = 0.4 * np.sqrt(shares * (1 - shares)).sum(axis=1)
    wanted = np.clip(np.ceil((spread / precision) ** 2), FIRST_DRAWS, None)
    wanted = np.minimum(wanted, np.maximum(2 * draws, FIRST_DRAWS))
    return np.maximum(np.minimum(wanted, most) - draws, 0).astype(np.int64)


def expected_draws(precision: float, most: int = MOST_DRAWS) -> float:
    """Return roughly how many rollouts a boundary takes, on average, for a precision."""
    return min(most, max(FIRST_DRAWS, (0.36 / precision) ** 2))
