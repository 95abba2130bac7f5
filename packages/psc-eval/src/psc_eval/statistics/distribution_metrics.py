"""The metrics of a forecast of futures, whose truth is the share of each class among rollouts.

A reader's outputs are `[examples, classes]` probabilities.
"""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from psc_eval.statistics import detectable, weighted_metrics
from psc_eval.statistics.bootstrap import Bootstrap
from psc_eval.statistics.comparison import Metric
from psc_eval.statistics.readers import CHANCE, CONSTANT
from psc_eval.statistics.strata import strata_of


@dataclass(frozen=True, kw_only=True, eq=False)
class DistributionMetric(Metric):
    """A metric against rollouts, in which every boundary counts alike, however many it has."""

    counts: np.ndarray = field(repr=False)
    """`[examples, classes]`: rollouts whose number did not depend on their own outcomes."""
    groups: np.ndarray = field(repr=False)
    folds: np.ndarray = field(repr=False)
    strata: np.ndarray = field(repr=False)
    examples: np.ndarray = field(repr=False)
    """The mask of the examples that are measured."""
    statistic = "value"

    @cached_property
    def shares(self) -> np.ndarray:
        return self.counts / self.counts.sum(1, keepdims=True)

    @cached_property
    def base_rates(self) -> np.ndarray:
        """`[examples, classes]`: the mean shares in the other folds, if there are any."""
        rates = self._overall_rates.copy()
        for fold in np.unique(self.folds):
            is_training = self.examples & (self.folds != fold)
            if is_training.any():
                rates[self.folds == fold] = self.shares[is_training].mean(0)
        return rates

    @cached_property
    def _overall_rates(self) -> np.ndarray:
        measured = self.shares[self.examples] if self.examples.any() else self.shares
        return np.tile(measured.mean(0), (len(self.shares), 1))

    def value(self, outputs: np.ndarray) -> float:
        """Return the metric alone, without its resamples."""
        return float(self.resample(Bootstrap(self.groups), outputs, self.examples)[0])

    def flat_forecasts(self) -> dict[str, np.ndarray]:
        """Return the forecasts that a reader must beat to be above chance.

        The other folds' base rate is low just where a fold's own is high, so a constant that knows
        nothing can beat it clearly. No constant can beat the scored examples' own base rate.
        """
        return {CHANCE: self.base_rates, CONSTANT: self._overall_rates}

    def effective_groups(self, bootstrap: Bootstrap, counted: np.ndarray) -> int:
        """Count at most 2 * rarer - 1 groups, where `rarer` have any but the commonest class."""
        if not counted.any():
            return 0
        commonest = self.shares[counted].mean(0).argmax()
        rarer = bootstrap.count_groups(counted & (self.shares[:, commonest] < 1))
        return max(0, min(bootstrap.count_groups(counted), 2 * rarer - 1))


@dataclass(frozen=True, kw_only=True, eq=False)
class Brier(DistributionMetric):
    """The mean squared distance of a forecast from each rollout's outcome."""

    lower_is_better: bool = True

    @property
    def _scale(self) -> float:
        """Two classes are by custom scored on one of them, which halves the sum over both."""
        return 0.5 if self.counts.shape[1] == 2 else 1.0

    def losses(self, probabilities: np.ndarray) -> np.ndarray:
        """Return `[examples]`: the mean over each boundary's rollouts."""
        distance = np.square(probabilities - self.shares).sum(1)
        return self._scale * (distance + self._disagreement)

    @cached_property
    def _disagreement(self) -> np.ndarray:
        return 1 - np.square(self.shares).sum(1)

    @cached_property
    def noise(self) -> np.ndarray:
        """`[examples]`: an unbiased estimate of the loss of the true distribution.

        That loss is the chance that two different rollouts disagree, so it is NaN with only one.
        """
        rollouts = self.counts.sum(1)
        others = np.where(rollouts > 1, rollouts - 1, np.nan)
        return self._scale * self._disagreement * rollouts / others

    def resample(
        self, bootstrap: Bootstrap, outputs: np.ndarray, counted: np.ndarray
    ) -> np.ndarray:
        return self.resample_losses(bootstrap, self.losses(outputs), counted)

    def resample_losses(
        self, bootstrap: Bootstrap, losses: np.ndarray, counted: np.ndarray
    ) -> np.ndarray:
        return bootstrap.means(losses, counted)

    def modelled_gain(self, outputs: np.ndarray, resampled: np.ndarray, multiple: float) -> float:
        residuals = self.shares[self.examples] - outputs
        variance = self._scale * residuals.var(0).sum()
        one_stratum = np.zeros(len(residuals), int)
        clustering = detectable.clustering(residuals, one_stratum, self.groups[self.examples])
        return detectable.gain_in_squared_error(variance, len(residuals) / clustering, multiple)


@dataclass(frozen=True, kw_only=True, eq=False)
class BrierSkill(Brier):
    """The share of the base rate's Brier score that a forecast takes away."""

    lower_is_better: bool = False
    best = 1.0

    @cached_property
    def _chance_losses(self) -> np.ndarray:
        return self.losses(self.base_rates)

    def resample_losses(
        self, bootstrap: Bootstrap, losses: np.ndarray, counted: np.ndarray
    ) -> np.ndarray:
        chance = bootstrap.means(self._chance_losses, counted)
        return 1 - bootstrap.means(losses, counted) / np.where(chance > 0, chance, np.nan)

    def modelled_gain(self, outputs: np.ndarray, resampled: np.ndarray, multiple: float) -> float:
        gain = super().modelled_gain(outputs, resampled, multiple)
        return gain / self._chance_losses[self.examples].mean()

    def headroom(self, level: float) -> float | None:
        """Return how far the ceiling lies above a control, which may have passed it by luck."""
        measured = self.examples & ~np.isnan(self.noise)
        chance = self._chance_losses[measured].sum()
        if not chance:
            return super().headroom(level)
        ceiling = 1 - self.noise[measured].sum() / chance
        return float(ceiling - level)


@dataclass(frozen=True, kw_only=True, eq=False)
class Correlation(DistributionMetric):
    """How closely a forecast follows the rollouts' shares among the examples of each stratum.

    Among boundaries that were picked for being undecided, a score like Brier's favours whoever
    hedges. This one asks only whether a forecast leans the right way.
    """

    best = 1.0

    def flat_forecasts(self) -> dict[str, np.ndarray]:
        return {CHANCE: self._overall_rates}

    def resample(
        self, bootstrap: Bootstrap, outputs: np.ndarray, counted: np.ndarray
    ) -> np.ndarray:
        used = np.flatnonzero(counted)
        if not len(used):
            return np.full(2, np.nan)
        shares = self.shares[used]
        forecast = outputs[used]
        strata = strata_of(self.strata[used])
        chunks = [
            weighted_metrics.correlation(shares, forecast, weights, strata)
            for weights in (np.ones((len(used), 1)), *bootstrap.weights(used))
        ]
        resampled = np.concatenate(chunks)
        if not np.isnan(resampled[1:]).all():
            # A resample leaves some strata few groups, and centring those shifts the result.
            resampled[1:] += resampled[0] - np.nanmedian(resampled[1:])
        return resampled

    def modelled_gain(self, outputs: np.ndarray, resampled: np.ndarray, multiple: float) -> float:
        strata = strata_of(self.strata[self.examples])
        shares = self.shares[self.examples]
        clustering = detectable.clustering(shares, strata, self.groups[self.examples])
        effective_size = (np.bincount(strata) - 1).sum() / clustering  # Each stratum costs one.
        level, is_flat = detectable.cautious_level(resampled)
        return detectable.gain_in_correlation(level, is_flat, effective_size, multiple)


DISTRIBUTION_METRICS: dict[str, type[DistributionMetric]] = {
    "brier": Brier,
    "brier_skill": BrierSkill,
    "correlation": Correlation,
}
