"""The metrics of a forecast, for many weightings of its examples at once.

Each takes `[examples]` truths and forecasts and `[weightings, examples]` weights, and gives NaN for
a weighting that leaves it undefined.
"""

import numpy as np
from scipy.optimize import brentq


def _by_value(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return `[weightings, distinct values]`: each value's total weight, from the least up."""
    order = np.argsort(values)
    _, starts = np.unique(values[order], return_index=True)
    return np.add.reduceat(weights[:, order], starts, axis=1)


def _ranks(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return each example's weighted rank. Tied values share the middle of their ranks."""
    mass = _by_value(values, weights)
    _, distinct_value = np.unique(values, return_inverse=True)
    return (mass.cumsum(1) - mass / 2)[:, distinct_value]


def _mean(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    return (values * weights).sum(1) / weights.sum(1)


def auroc(truth: np.ndarray, forecast: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return the share of the negatives that the average positive outranks. Ties count half."""
    positives = weights * truth
    negatives = weights * (1 - truth)
    negatives_below = _ranks(forecast, negatives)
    return _mean(negatives_below, positives) / negatives.sum(1)


def recall_at_1pct(truth: np.ndarray, forecast: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return the recall at the lowest threshold that flags no more than 1% of the negatives."""
    # Each column is a threshold, from the highest down. The last one flags every example.
    hits = _by_value(-forecast, weights * truth).cumsum(1)
    false_alarms = _by_value(-forecast, weights * (1 - truth)).cumsum(1)
    is_allowed = 100 * false_alarms <= false_alarms[:, -1:]
    recall = np.where(is_allowed, hits, 0).max(1) / hits[:, -1]
    return np.where(false_alarms[:, -1] > 0, recall, np.nan)


def accuracy(truth: np.ndarray, forecast: np.ndarray, weights: np.ndarray) -> np.ndarray:
    return _mean(truth == forecast, weights)


def spearman(truth: np.ndarray, forecast: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return the rank correlation, which is 0 for a forecast that is the same everywhere."""
    middle_rank = weights.sum(1)[:, None] / 2
    x = _ranks(truth, weights) - middle_rank
    y = _ranks(forecast, weights) - middle_rank
    spread = np.sqrt(_mean(x * x, weights) * np.maximum(_mean(y * y, weights), 1e-12))
    return _mean(x * y, weights) / spread


def r2(truth: np.ndarray, forecast: np.ndarray, weights: np.ndarray) -> np.ndarray:
    variance = _mean(np.square(truth - _mean(truth, weights)[:, None]), weights)
    error = _mean(np.square(truth - forecast), weights)
    return 1 - error / np.where(variance > 1e-12 * truth.var(), variance, np.nan)


BY_NAME = {metric.__name__: metric for metric in (auroc, recall_at_1pct, accuracy, spearman, r2)}


def highest_lower_bound(metric: str, positives: int, negatives: int) -> float | None:
    """Return a cap on the lower end of an interval, given the number of groups of each class.

    Every resample of a perfect result is perfect, so the bootstrap would give it the interval
    [1, 1], however few the groups. The cap is the true value at which a perfect result has a
    chance of 2.5%: by Clopper and Pearson for a share, and under Lehmann's model for AUROC.
    A metric of numbers has no cap.
    """
    if metric in ("accuracy", "recall_at_1pct"):
        return 0.025 ** (1 / positives)
    if metric != "auroc":
        return None

    def log_excess(value: float) -> float:
        """Return log(chance of a perfect ranking / 2.5%), if the true AUROC is `value`."""
        rates = np.arange(1, min(positives, negatives) + 1) * value / (1 - value)
        return np.log(rates / (rates + max(positives, negatives))).sum() - np.log(0.025)

    return brentq(log_excess, 1e-9, 1 - 1e-15)
