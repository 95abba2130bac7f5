"""A forecast's metric on some examples in their strata, as a `Comparison` needs it."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd

from psc_eval.statistics import detectable, weighted_metrics
from psc_eval.statistics.bootstrap import Bootstrap
from psc_eval.statistics.comparison import Metric
from psc_eval.statistics.readers import CHANCE
from psc_eval.statistics.strata import strata_of, varies_within

CHANCE_LEVELS = {
    "auroc": 0.5,
    "recall_at_1pct": 0.01,
    "spearman": 0.0,
    "r2": 0.0,
    "informedness": 0.0,
    "correlation": 0.0,
}
"""What a flat forecast scores. For the other metrics, that depends on the classes' shares."""
_STRATIFIED = {
    "auroc": weighted_metrics.auroc,
    "spearman": weighted_metrics.spearman,
    "informedness": weighted_metrics.informedness,
}
_OF_TWO_CLASSES = ("auroc", "recall_at_1pct", "matched_recall")


class _GroupCounts(NamedTuple):
    """How many groups a metric rests on. Without two classes, all three counts are the total."""

    total: int
    with_positive: int
    with_negative: int


@dataclass(frozen=True, kw_only=True, eq=False)
class ForecastMetric(Metric):
    """One of `weighted_metrics`. Every reader has an output for all of the same examples."""

    formula: str
    """The metric's name without the label that it is within."""
    truth: np.ndarray = field(repr=False)
    groups: np.ndarray = field(repr=False)
    """The number of each example's group."""
    strata: np.ndarray = field(repr=False)
    examples: np.ndarray = field(repr=False)
    """The mask of the examples that are measured."""
    rate: float = 0.0
    """The share of the negatives that `matched_recall` may flag."""
    statistic = "value"
    best = 1.0

    @cached_property
    def _used(self) -> np.ndarray:
        """The indices of the examples that can sway the metric."""
        indices = np.flatnonzero(self.examples)
        if self.formula in _STRATIFIED:
            return indices[varies_within(self.truth[indices], self.strata[indices])]
        return indices

    @cached_property
    def _used_strata(self) -> np.ndarray:
        return strata_of(self.strata[self._used])

    @cached_property
    def _group_counts(self) -> _GroupCounts:
        groups, truth = self.groups[self._used], self.truth[self._used]
        total = len(np.unique(groups))
        if self.formula not in _OF_TWO_CLASSES:
            return _GroupCounts(total, total, total)
        with_positive = len(np.unique(groups[truth == 1]))
        with_negative = len(np.unique(groups[truth == 0]))
        return _GroupCounts(total, with_positive, with_negative)

    def value(self, outputs: np.ndarray) -> float:
        """Return the metric without any resampling. It is NaN if nothing can be compared."""
        if not len(self._used):
            return np.nan
        return float(self._measure(outputs, np.ones((len(self._used), 1)))[0])

    def resample(
        self, bootstrap: Bootstrap, outputs: np.ndarray, counted: np.ndarray
    ) -> np.ndarray:
        if not len(self._used):
            return np.full(2, np.nan)
        chunks = [self._measure(outputs, weights) for weights in bootstrap.weights(self._used)]
        value = self.value(outputs)
        replicates = np.concatenate(chunks)
        if self.formula == "spearman" and self._used_strata.max() > 0:
            # A resample leaves some strata few groups, and ranking within those shifts the result.
            replicates += value - np.nanmedian(replicates)
        return np.concatenate([[value], replicates])

    def _measure(self, outputs: np.ndarray, weights: np.ndarray) -> np.ndarray:
        truth, forecast = self.truth[self._used], outputs[self._used]
        with np.errstate(invalid="ignore", divide="ignore"):
            if self.formula in _STRATIFIED:
                return _STRATIFIED[self.formula](truth, forecast, weights, self._used_strata)
            if self.formula == "recall_at_1pct":
                group_size = np.count_nonzero(truth == 0) / self._group_counts.with_negative
                return weighted_metrics.recall_at_rate(truth, forecast, weights, 0.01, group_size)
            if self.formula == "matched_recall":
                return weighted_metrics.recall_at_rate(truth, forecast, weights, self.rate, 0)
            if self.formula == "accuracy":
                return weighted_metrics.accuracy(truth, forecast, weights)
            return weighted_metrics.r2(truth, forecast, weights)

    def effective_groups(self, bootstrap: Bootstrap, counted: np.ndarray) -> int:
        """Count at most 2 * rarer - 1 groups, since the rarer class limits what can be known."""
        total, positives, negatives = self._group_counts
        return max(0, min(total, 2 * min(positives, negatives) - 1))

    def highest_lower_bound(self, bootstrap: Bootstrap, counted: np.ndarray) -> float | None:
        _, positives, negatives = self._group_counts
        return weighted_metrics.highest_lower_bound(self.formula, positives, negatives)

    def flat_forecasts(self) -> dict[str, np.ndarray]:
        """Return the forecast that a reader must beat to be above chance: the commonest truth."""
        commonest = pd.Series(self.truth[self.examples]).mode().min()
        return {CHANCE: np.full(len(self.truth), commonest)}

    def modelled_gain(self, outputs: np.ndarray, resampled: np.ndarray, multiple: float) -> float:
        """Return the least gain over a control that would be shown, as `detectable` models it."""
        level, is_flat = detectable.cautious_level(resampled)
        if self.formula == "auroc":
            return detectable.gain_in_auroc(level, is_flat, self._auroc_information, multiple)
        if self.formula == "spearman":
            return detectable.gain_in_correlation(level, is_flat, self._effective_size, multiple)
        if self.formula == "accuracy":
            return self._gain_in_accuracy(level, self._class_shares.max(), multiple)
        if self.formula == "informedness":
            return self._gain_in_informedness(level, multiple)
        return 0.0

    def _gain_in_accuracy(self, level: float, chance: float, multiple: float) -> float:
        if chance == 1 or not self._effective_size:
            return 0.0
        return detectable.gain_in_accuracy(level, chance, self._effective_size, multiple)

    def _gain_in_informedness(self, level: float, multiple: float) -> float:
        """Model it as an accuracy, on a scale that starts at that of shuffled forecasts."""
        chance = np.square(self._class_shares).sum()
        scale = 1 - chance
        if not scale:
            return 0.0
        return self._gain_in_accuracy(chance + level * scale, chance, multiple) / scale

    @cached_property
    def _class_shares(self) -> np.ndarray:
        return np.bincount(strata_of(self.truth[self._used])) / len(self._used)

    @cached_property
    def _effective_size(self) -> float:
        """How many independent examples would tell as much. Each stratum costs one."""
        sizes = np.bincount(self._used_strata)
        return (sizes - 1).sum() / self._clustering

    @cached_property
    def _auroc_information(self) -> float:
        """What 1 / (1 / positives + 1 / negatives) is for independent examples without strata."""
        sizes = np.bincount(self._used_strata)
        positives = np.bincount(self._used_strata, self.truth[self._used])
        weights = positives * (sizes - positives) / sizes  # As in van Elteren's test.
        variances = weights * (sizes + 1) / sizes
        return weights.sum() ** 2 / variances.sum() / self._clustering

    @cached_property
    def _clustering(self) -> float:
        truth = self.truth[self._used]
        if self.formula == "spearman":
            ranks = np.searchsorted(np.sort(truth), truth)
            columns = ranks[:, None].astype(float)
        else:
            columns = (truth[:, None] == np.unique(truth)).astype(float)
        return detectable.clustering(columns, self._used_strata, self.groups[self._used])
