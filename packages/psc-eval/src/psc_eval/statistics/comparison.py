"""The one way from methods' outputs to estimates and paired contrasts."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np

from psc_eval.statistics.bootstrap import (
    SHARED_TRAINING,
    SHARED_TRAINING_OF_TWO,
    Bootstrap,
    interval,
)
from psc_eval.statistics.detectable import errors_needed, gain_in_mean
from psc_eval.statistics.estimate import Estimate, Kind, Statistic


@dataclass(frozen=True)
class Metric:
    """How the outputs of many examples become one number. This one takes their mean."""

    name: str
    lower_is_better: bool = False
    statistic: ClassVar[Statistic] = "mean"
    best: ClassVar[float | None] = None
    """The value of a perfect method, if it is known."""

    def resample(
        self, bootstrap: Bootstrap, outputs: np.ndarray, counted: np.ndarray
    ) -> np.ndarray:
        """Return `[1 + replicates]`: the metric of the counted examples, then each resample's."""
        return bootstrap.means(outputs, counted)

    def effective_groups(self, bootstrap: Bootstrap, counted: np.ndarray) -> int:
        """Return the number of groups by which an interval is widened."""
        return bootstrap.count_groups(counted)

    def highest_lower_bound(self, bootstrap: Bootstrap, counted: np.ndarray) -> float | None:
        """Return a cap on an interval's lower end, if the metric lies between 0 and 1."""
        return None

    def modelled_gain(self, outputs: np.ndarray, resampled: np.ndarray, multiple: float) -> float:
        """Return the least true gain over a control that would be `multiple` standard errors.

        `outputs` are the control's on the counted examples, and `resampled` is its metric there.
        """
        return gain_in_mean(float(outputs.std()), float(np.nanstd(resampled)), multiple)

    def headroom(self, level: float) -> float | None:
        """Return how far a perfect method would be ahead of a control, if that is known."""
        return None if self.best is None else self.best - level


class Comparison:
    """Several methods, measured by one metric on the same resamples of the same examples."""

    def __init__(
        self,
        kind: Kind,
        metric: Metric,
        bootstrap: Bootstrap,
        outputs: Mapping[str, np.ndarray],
        cross_validated: Collection[str] = (),
    ) -> None:
        """`outputs` has `[examples, ...]` for each method, with NaN where it has none.

        The methods in `cross_validated` learnt from the other folds of these same examples.
        """
        self._cross_validated = cross_validated
        self._kind = kind
        self._metric = metric
        self._bootstrap = bootstrap
        self._outputs = outputs
        self._resampled: dict[tuple[str, bytes], np.ndarray] = {}
        self._modelled_gains: dict[tuple[str, bytes, float], float] = {}

    def __contains__(self, method: str) -> bool:
        return method in self._outputs

    def estimate(self, method: str, among: np.ndarray | None = None) -> Estimate:
        """Measure a method on the examples that it has an output for, or on a mask of them."""
        counted = self.answered_by(method)
        if among is not None:
            counted &= among
        estimate = self.summarise(method, self.resample(method, counted), counted)
        if estimate.ci_high is not None and self._metric.best is not None:
            estimate = replace(estimate, ci_high=min(estimate.ci_high, self._metric.best))
        bound = self._metric.highest_lower_bound(self._bootstrap, counted)
        if bound is None:
            return estimate
        return _widened(estimate, down_to=bound, up_to=1 - bound)

    def contrast(self, method: str, other: str, among: np.ndarray | None = None) -> Estimate:
        """Subtract one method from another where both have an output, or on a mask of those."""
        counted = self.answered_by(method, other)
        if among is not None:
            counted &= among
        first = self.resample(method, counted)
        second = self.resample(other, counted)
        difference = self.summarise(method, first - second, counted, other)
        contrast = replace(difference, statistic="difference", other=other)
        if contrast.ci_low is not None:
            best = self._metric.best
            if best is not None and contrast.ci_high is not None:
                worst_of_other = float(np.nanmin(second))
                contrast = replace(contrast, ci_high=min(contrast.ci_high, best - worst_of_other))
            contrast = replace(
                contrast,
                detectable=self._detectable(contrast, other, first - second, counted),
                other_detectable=self._detectable(contrast, method, first - second, counted),
                headroom=self._metric.headroom(float(second[0])),
            )
        bound = self._metric.highest_lower_bound(self._bootstrap, counted)
        if bound is None:
            return contrast
        # The interval must allow that either method is truly no better than the cap.
        return _widened(contrast, down_to=bound - second[0], up_to=first[0] - bound)

    def _detectable(
        self, contrast: Estimate, control: str, differences: np.ndarray, counted: np.ndarray
    ) -> float | None:
        """Return the gain over a control that the observed spread calls for, or a modelled one."""
        widening = self._widening(contrast.method, contrast.other)
        multiple = errors_needed(contrast.effective_groups, widening)
        resampled = self.resample(control, counted)
        key = control, np.packbits(counted).tobytes(), multiple
        if key not in self._modelled_gains:
            outputs = self._outputs[control][counted]
            self._modelled_gains[key] = self._metric.modelled_gain(outputs, resampled, multiple)
        gain = max(multiple * np.nanstd(differences), self._modelled_gains[key])
        bound = self._metric.highest_lower_bound(self._bootstrap, counted)
        if bound is not None and resampled[0] >= bound:
            gain = max(gain, 1 - bound)  # No interval can clear such a control.
        return float(gain) or None

    def _widening(self, method: str, other: str | None) -> float:
        """Return how much wider an interval is, by how many of its methods are cross-validated."""
        count = sum(name in self._cross_validated for name in (method, other))
        return (1.0, SHARED_TRAINING, SHARED_TRAINING_OF_TWO)[count]

    def answered_by(self, *methods: str) -> np.ndarray:
        """Return the mask of the examples for which all these methods have an output."""
        outputs = [self._outputs[method] for method in methods]
        lacking = [np.isnan(rows).any(axis=tuple(range(1, rows.ndim))) for rows in outputs]
        return ~np.any(lacking, axis=0)

    def resample(self, method: str, counted: np.ndarray) -> np.ndarray:
        """Return `[1 + replicates]`: a method's metric on some examples, then each resample's."""
        key = method, np.packbits(counted).tobytes()
        if key not in self._resampled:
            outputs = self._outputs[method]
            self._resampled[key] = self._metric.resample(self._bootstrap, outputs, counted)
        return self._resampled[key]

    def summarise(
        self, method: str, resampled: np.ndarray, counted: np.ndarray, other: str | None = None
    ) -> Estimate:
        """Turn a value and its resamples into an estimate, or into a contrast with `other`."""
        value, replicates = resampled[0], resampled[1:]
        cross_validated = method in self._cross_validated or other in self._cross_validated
        if cross_validated:
            replicates = value + self._widening(method, other) * (replicates - value)
        effective_groups = self._metric.effective_groups(self._bootstrap, counted)
        low, high = interval(replicates, effective_groups)
        if low is not None and high is not None:
            # Near a metric's ceiling, nearly all resamples may fall below the value itself.
            low, high = min(low, float(value)), max(high, float(value))
        return Estimate(
            kind=self._kind,
            statistic=self._metric.statistic,
            method=method,
            metric=self._metric.name,
            lower_is_better=self._metric.lower_is_better,
            value=float(value) if counted.any() and not np.isnan(value) else None,
            ci_low=low,
            ci_high=high,
            cross_validated=cross_validated,
            n=int(counted.sum()),
            groups=self._bootstrap.count_groups(counted),
            effective_groups=effective_groups,
        )


def _widened(estimate: Estimate, down_to: float, up_to: float) -> Estimate:
    """Return the estimate with its interval stretched, if need be, down and up to these values."""
    if estimate.ci_low is None or estimate.ci_high is None:
        return estimate
    return replace(
        estimate,
        ci_low=float(min(estimate.ci_low, down_to)),
        ci_high=float(max(estimate.ci_high, up_to)),
    )
