"""The metrics of a forecast, for many weightings of its examples at once.

Each takes `[examples]` truths and forecasts and `[weightings, examples]` weights, and gives NaN for
a weighting that leaves it undefined.
"""

import numpy as np
from scipy.optimize import brentq


def _by_value(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The weight of each distinct value, from the least up."""
    order = np.argsort(values)
    return np.add.reduceat(weights[:, order], np.unique(values[order], return_index=True)[1], 1)


def _ranks(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Tied values share the middle of their ranks."""
    mass = _by_value(values, weights)
    return (mass.cumsum(1) - mass / 2)[:, np.unique(values, return_inverse=True)[1]]


def _mean(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    return (values * weights).sum(1) / weights.sum(1)


def auroc(truth: np.ndarray, forecast: np.ndarray, weights: np.ndarray) -> np.ndarray:
    negatives = weights * (1 - truth)
    return _mean(_ranks(forecast, negatives), weights * truth) / negatives.sum(1)


def recall_at_1pct(truth: np.ndarray, forecast: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """At the lowest threshold that flags no more than 1% of the negatives."""
    found, false = (_by_value(-forecast, weights * one).cumsum(1) for one in (truth, 1 - truth))
    allowed = 100 * false <= false[:, -1:]
    return np.where(false[:, -1] > 0, (found * allowed).max(1) / found[:, -1], np.nan)


def accuracy(truth: np.ndarray, forecast: np.ndarray, weights: np.ndarray) -> np.ndarray:
    return _mean(truth == forecast, weights)


def spearman(truth: np.ndarray, forecast: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """0 for a forecast that is the same everywhere."""
    x, y = (_ranks(one, weights) - weights.sum(1)[:, None] / 2 for one in (truth, forecast))
    spread = np.sqrt(_mean(x * x, weights) * np.maximum(_mean(y * y, weights), 1e-12))
    return _mean(x * y, weights) / spread


def r2(truth: np.ndarray, forecast: np.ndarray, weights: np.ndarray) -> np.ndarray:
    variance = _mean(np.square(truth - _mean(truth, weights)[:, None]), weights)
    error = _mean(np.square(truth - forecast), weights)
    return 1 - error / np.where(variance > 1e-12 * truth.var(), variance, np.nan)


def most_shown(metric: str, positives: int, negatives: int) -> float | None:
    """The highest that an interval of a share may start, with so many groups of each class.

    Every resample of a perfect result is perfect, however few the groups. This is the value at
    which one in 40 results would be: by Clopper and Pearson, and for AUROC under Lehmann's model.
    """
    if metric != "auroc":
        return 0.025 ** (1 / positives) if metric in ("accuracy", "recall_at_1pct") else None

    def surprise(value: float) -> float:
        rates = np.arange(1, min(positives, negatives) + 1) * value / (1 - value)
        return np.log(rates / (rates + max(positives, negatives))).sum() - np.log(0.025)

    return brentq(surprise, 1e-9, 1 - 1e-15)
