"""A forecast's metric on some examples in their strata, as a `Comparison` needs it."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np

from psc_eval.statistics import detectable, weighted_metrics
from psc_eval.statistics.bootstrap import Bootstrap, membership
from psc_eval.statistics.comparison import Metric
from psc_eval.statistics.strata import strata_of, varies_within

CHANCE_LEVELS = {
    "auroc": 0.5,
    "recall_at_1pct": 0.01,
    "spearman": 0.0,
    "r2": 0.0,
    "informedness": 0.0,
}
"""What a flat forecast scores. For accuracy, that is the share of the commonest class."""
_STRATIFIED = {
    "auroc": weighted_metrics.auroc,
    "spearman": weighted_metrics.spearman,
    "informedness": weighted_metrics.informedness,
}
_OF_TWO_CLASSES = ("auroc", "recall_at_1pct")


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
                return weighted_metrics.recall_at_1pct(truth, forecast, weights, group_size)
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

    def modelled_gain(self, outputs: np.ndarray, resampled: np.ndarray, multiple: float) -> float:
        """Return the least gain over a control that would be shown, as `detectable` models it."""
        error = float(np.nanstd(resampled))
        is_flat = error < 1e-6
        # A gain over a weaker control is harder to show, and this one may look good by luck.
        level = resampled[0] - error
        sizes = np.bincount(self._used_strata)
        if self.formula == "auroc":
            positives = np.bincount(self._used_strata, self.truth[self._used])
            pairs = positives * (sizes - positives) / sizes
            information = pairs.sum() ** 2 / (pairs * (sizes + 1) / sizes).sum()
            return detectable.gain_in_auroc(
                level, is_flat, information / self._clustering, multiple
            )

        examples = (sizes - 1).sum() / self._clustering
        if self.formula == "spearman":
            return detectable.gain_in_correlation(level, is_flat, examples, multiple)
        if self.formula not in ("accuracy", "informedness"):
            return 0.0
        shares = np.bincount(strata_of(self.truth[self._used])) / len(self._used)
        if shares.max() == 1 or not examples:
            return 0.0
        if self.formula == "accuracy":
            return detectable.gain_in_accuracy(level, shares.max(), examples, multiple)
        chance = np.square(shares).sum()
        accuracy = chance + level * (1 - chance)
        return detectable.gain_in_accuracy(accuracy, chance, examples, multiple) / (1 - chance)

    @cached_property
    def _clustering(self) -> float:
        """How many examples tell as much as one independent one, since a group's truths agree."""
        truth = self.truth[self._used]
        if self.formula == "spearman":
            columns = np.searchsorted(np.sort(truth), truth)[:, None].astype(float)
        else:
            columns = (truth[:, None] == np.unique(truth)).astype(float)
        sizes = np.bincount(self._used_strata)
        means = membership(self._used_strata, len(sizes)) @ columns / sizes[:, None]
        residuals = columns - means[self._used_strata]
        by_group = membership(self.groups[self._used], self.groups.max() + 1) @ residuals
        return max(1.0, np.square(by_group).sum() / max(np.square(residuals).sum(), 1e-12))
