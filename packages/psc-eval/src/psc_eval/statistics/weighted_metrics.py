"""The metrics of a forecast, for many weightings of its examples at once.

Each takes `[examples]` truths and forecasts and `[examples, weightings]` weights, and gives NaN for
a weighting that leaves it undefined. Those that compare examples with each other take strata, and
compare only within them. A stratum then counts in proportion to its weight, and not to its number
of pairs, so that a group which a resample holds twice counts twice and not four times.
"""

from functools import cache

import numpy as np
from scipy.optimize import brentq

from psc_eval.statistics.bootstrap import membership


def _totals(weights: np.ndarray, strata: np.ndarray, count: int) -> np.ndarray:
    """Return `[count, weightings]`: the sum over each stratum."""
    return membership(strata, count).astype(weights.dtype) @ weights


def _levels(values: np.ndarray, strata: np.ndarray) -> np.ndarray:
    """Return numbers that sort the examples by stratum and then by value, and that keep ties."""
    distinct, ranks = np.unique(values, return_inverse=True)
    return strata * len(distinct) + ranks


def _weight_below(queries: np.ndarray, levels: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return `[queries, weightings]`: the weight at lower levels, and half that at the same."""
    order = np.argsort(levels)
    running = np.zeros((len(levels) + 1, weights.shape[1]), weights.dtype)
    np.cumsum(weights[order], axis=0, out=running[1:])
    below = running[np.searchsorted(levels[order], queries, "left")]
    below += running[np.searchsorted(levels[order], queries, "right")]
    below /= 2
    return below


def auroc(
    truth: np.ndarray, forecast: np.ndarray, weights: np.ndarray, strata: np.ndarray
) -> np.ndarray:
    """Return how often a positive outranks a negative of its stratum. Ties count half.

    The strata are combined as in van Elteren's test.
    """
    count = strata.max() + 1
    levels = _levels(forecast, strata)
    is_positive = truth == 1
    positive_weights, negative_weights = weights[is_positive], weights[~is_positive]
    positives = _totals(positive_weights, strata[is_positive], count)
    negatives = _totals(negative_weights, strata[~is_positive], count)

    below = _weight_below(levels[is_positive], levels[~is_positive], negative_weights)
    in_earlier_strata = negatives.cumsum(0) - negatives
    below -= in_earlier_strata[strata[is_positive]]
    wins = _totals(below * positive_weights, strata[is_positive], count)
    sizes = np.maximum(positives + negatives, 1)
    return (wins / sizes).sum(0) / (positives * negatives / sizes).sum(0)


def spearman(
    truth: np.ndarray, forecast: np.ndarray, weights: np.ndarray, strata: np.ndarray
) -> np.ndarray:
    """Return the correlation of the ranks within strata. It is 0 for a flat forecast."""
    sizes = _totals(weights, strata, strata.max() + 1)
    middles = (sizes.cumsum(0) - sizes / 2)[strata]
    # Each rank is to be a share of its stratum, and every term below is a product of two.
    scaled_weights = weights / np.square(np.maximum(sizes, 1))[strata]

    def centred_ranks(values: np.ndarray) -> np.ndarray:
        levels = _levels(values, strata)
        return _weight_below(levels, levels, weights) - middles

    def covariance(x: np.ndarray, y: np.ndarray) -> np.ndarray:
        return np.einsum("ew,ew,ew->w", x, y, scaled_weights)

    x, y = centred_ranks(truth), centred_ranks(forecast)
    return covariance(x, y) / np.sqrt(covariance(x, x) * np.maximum(covariance(y, y), 1e-12))


def correlation(
    shares: np.ndarray, forecast: np.ndarray, weights: np.ndarray, strata: np.ndarray
) -> np.ndarray:
    """Return Pearson's correlation within strata, over all the columns of `[examples, classes]`.

    It is 0 for a forecast that is flat in every stratum.
    """
    count = strata.max() + 1
    weights = weights.astype(float)
    sizes = np.maximum(_totals(weights, strata, count), 1)
    _, first_of_stratum = np.unique(strata, return_index=True)

    def with_sums(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the values, shifted so that flat ones are exactly 0, and each stratum's sums."""
        shifted = values - values[first_of_stratum[strata]]
        sums = [_totals(weights * column[:, None], strata, count) for column in shifted.T]
        return shifted, np.stack(sums)

    def covariance(
        x: tuple[np.ndarray, np.ndarray], y: tuple[np.ndarray, np.ndarray]
    ) -> np.ndarray:
        (x_values, x_sums), (y_values, y_sums) = x, y
        return (x_values * y_values).sum(1) @ weights - (x_sums * y_sums / sizes).sum((0, 1))

    x, y = with_sums(shares), with_sums(forecast)
    spread = covariance(x, x)
    spread = np.where(spread > 1e-9, spread, np.nan)
    return covariance(x, y) / np.sqrt(spread * np.maximum(covariance(y, y), 1e-12))


def informedness(
    truth: np.ndarray, forecast: np.ndarray, weights: np.ndarray, strata: np.ndarray
) -> np.ndarray:
    """Return how many more classes are right than by chance, as a share of a perfect forecast's.

    Chance is to shuffle the forecasts within each stratum. For two classes, this is Youden's J.
    """
    strata_twice = np.tile(strata, 2)
    levels = _levels(np.concatenate([truth, forecast]), strata_twice)
    _, first, cells = np.unique(levels, return_index=True, return_inverse=True)
    true_cells, forecast_cells = np.split(cells, 2)
    truths = _totals(weights, true_cells, len(first)).astype(float)
    forecasts = _totals(weights, forecast_cells, len(first))
    sizes = np.maximum(_totals(weights, strata, strata.max() + 1), 1)[strata_twice[first]]
    excess = weights[truth == forecast].sum(0) - (truths * forecasts / sizes).sum(0)
    perfect_excess = weights.sum(0) - (truths * truths / sizes).sum(0)
    return excess / perfect_excess


def recall_at_rate(
    truth: np.ndarray, forecast: np.ndarray, weights: np.ndarray, rate: float, group_size: float = 1
) -> np.ndarray:
    """Return the recall at a threshold that is expected to flag at most `rate` of new negatives.

    The lowest threshold that flags that share of these negatives would flag more of new ones. So,
    as in conformal prediction, one more group of `group_size` negatives is counted as flagged.
    """
    is_positive = truth == 1
    order = np.argsort(-forecast[~is_positive])
    negatives = forecast[~is_positive][order]
    running = np.zeros((len(order) + 1, weights.shape[1]), weights.dtype)
    np.cumsum(weights[~is_positive][order], axis=0, out=running[1:])
    false_alarms = running[np.searchsorted(-negatives, -forecast[is_positive], "right")]
    allowed = rate * (running[-1].astype(float) + group_size) - group_size
    positive_weights = weights[is_positive]
    hits = (positive_weights * (false_alarms <= allowed + 1e-9)).sum(0)
    return hits / positive_weights.sum(0)


def accuracy(truth: np.ndarray, forecast: np.ndarray, weights: np.ndarray) -> np.ndarray:
    return weights[truth == forecast].sum(0) / weights.sum(0)


def r2(truth: np.ndarray, forecast: np.ndarray, weights: np.ndarray) -> np.ndarray:
    centred = truth - truth.mean()
    terms = np.stack([centred, np.square(centred), np.square(truth - forecast)])
    mean, mean_square, error = terms @ weights / weights.sum(0)
    variance = mean_square - np.square(mean)
    return 1 - error / np.where(variance > 1e-9 * truth.var(), variance, np.nan)


@cache
def highest_lower_bound(metric: str, positives: int, negatives: int) -> float | None:
    """Return a cap on the lower end of an interval, given the number of groups of each class.

    Every resample of a perfect result is perfect, so the bootstrap would give it the interval
    [1, 1], however few the groups. The cap is the true value at which a perfect result has a
    chance of 2.5%: by Clopper and Pearson for a share, and under Lehmann's model for AUROC.
    The other metrics have no cap.
    """
    if not (positives and negatives):
        return None
    if metric in ("accuracy", "recall_at_1pct", "matched_recall"):
        return 0.025 ** (1 / positives)
    if metric != "auroc":
        return None

    def log_excess(value: float) -> float:
        """Return log(chance of a perfect ranking / 2.5%), if the true AUROC is `value`."""
        rates = np.arange(1, min(positives, negatives) + 1) * value / (1 - value)
        return np.log(rates / (rates + max(positives, negatives))).sum() - np.log(0.025)

    return brentq(log_excess, 1e-9, 1 - 1e-15)
