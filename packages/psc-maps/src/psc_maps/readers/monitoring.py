"""Chooses a reader's pooling and threshold, on the left-out groups of one training set."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import logit

from psc_core import internal
from psc_maps.readers.attention import Query, fit_query
from psc_maps.readers.problem import Problem
from psc_maps.readers.search import Mixture
from psc_maps.readers.spans import Separation, Spans
from psc_maps.readers.training import Refit

_CORRELATIONS = (1.0, 0.6, 0.35, 0.2, 0.1, 0.04, 0.01)
_DECAYS = (0.5, 0.8)
_SHARPNESSES = (1.0, 2.5)
"""The standard deviations that attention's logits may have."""


@dataclass(frozen=True)
class FittedMonitor:
    """What one training set has chosen for one reader."""

    pooling: internal.Pooling
    alarm: internal.Alarm | None
    """None if the training set has no negative span."""
    logits: np.ndarray
    """The pooled logits of all the problem's examples."""
    query: Query | None
    """Set for attention."""


@dataclass(frozen=True)
class _Option:
    """One pooling, with its logits at the training examples."""

    pooling: internal.Pooling
    logits: np.ndarray
    sharpness: float = 0.0


def fit_monitor(problem: Problem, mixture: Mixture, refit: Refit) -> FittedMonitor:
    """Make a monitor of a two-class fit. It uses the truths of that fit's examples alone."""
    return _MonitorFitter(problem, mixture, refit).fit()


class _MonitorFitter:
    def __init__(self, problem: Problem, mixture: Mixture, refit: Refit) -> None:
        assert problem.monitoring is not None
        self._problem = problem
        self._monitoring = problem.monitoring
        self._mixture = mixture
        self._refit = refit
        rows = self._rows = np.flatnonzero(refit.weights)
        self._truths = problem.targets[rows, 0]
        self._places = self._monitoring.places[rows]
        self._spans = Spans(self._monitoring.spans[rows], problem.groups[rows], self._truths)
        left_out = refit.solver.left_out(refit.weights, problem.groups)
        self._logits = (refit.slope * left_out + refit.offset)[rows, 0]
        self._base = float(logit(np.average(self._truths, weights=refit.weights[rows])))

    def fit(self) -> FittedMonitor:
        chosen = self._choose()
        forecasts = internal.probabilities(chosen.logits, 2)
        alarm = self._spans.alarm(forecasts, self._monitoring.false_alarms)
        query = None
        if chosen.pooling.name == "attention":
            query = self._query.sharpened(chosen.sharpness)
        relevance = query.relevance if query else None
        logits = chosen.pooling.apply(self._refit.scores[:, 0], self._monitoring.places, relevance)
        return FittedMonitor(chosen.pooling, alarm, logits, query)

    def _choose(self) -> _Option:
        last = _Option(internal.Pooling(), self._logits)
        names = self._monitoring.poolings
        options = [option for name in names for option in self._options(name)]
        if not options:
            return last
        if not self._spans.has_both_classes:
            return last if "last" in names else options[0]
        best = max(options, key=lambda option: self._separation(option).auroc)
        if "last" not in names:
            return best
        if self._separation(best).clearly_exceeds(self._separation(last)):
            return best
        return last

    def _separation(self, option: _Option) -> Separation:
        return self._spans.separation(option.logits)

    def _options(self, name: str) -> Iterator[_Option]:
        """Yield the variants of a pooling other than `last`."""
        if name == "mean":
            yield self._calibrated(internal.Pooling(name="mean"))
        elif name == "moving_average":
            for decay in _DECAYS:
                yield self._calibrated(internal.Pooling(name="moving_average", decay=decay))
        elif name == "attention":
            for sharpness in _SHARPNESSES:
                yield self._calibrated(internal.Pooling(name="attention"), sharpness)

    def _calibrated(self, pooling: internal.Pooling, sharpness: float = 0.0) -> _Option:
        """Give a pooling the correlation under which its probabilities have the least log loss."""
        relevance = sharpness * self._query.left_out if sharpness else None
        mean = pooling.mean(self._logits, self._places, relevance)
        signs = 1 - 2 * self._truths

        def log_loss(correlation: float) -> float:
            return np.logaddexp(0, signs * mean.evidence(self._base, correlation)).mean()

        correlation = min(_CORRELATIONS, key=log_loss)
        pooling = pooling.model_copy(update={"base": self._base, "correlation": correlation})
        return _Option(pooling, pooling.apply(self._logits, self._places, relevance), sharpness)

    @cached_property
    def _query(self) -> Query:
        return fit_query(self._problem, self._mixture, self._rows)
