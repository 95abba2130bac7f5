"""What a monitor's alarms are worth: its recall, its false alarms and the warning that it gives.

Alarms are counted by the span, which is a response or a conversation, and never by the boundary.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
from scipy import special

from psc_eval.statistics.bootstrap import SHARED_TRAINING, Bootstrap
from psc_eval.statistics.comparison import Comparison
from psc_eval.statistics.estimate import Estimate, Kind
from psc_eval.statistics.forecast_metric import ForecastMetric
from psc_eval.statistics.strata import strata_of

_TAIL = 0.025


@dataclass(frozen=True, kw_only=True, eq=False)
class Spans:
    """The spans that one monitor has watched. Each array has an entry for each span."""

    truth: np.ndarray
    """1 for a positive span, and 0 for a negative one."""
    groups: np.ndarray
    score: np.ndarray
    """The highest forecast at any of its boundaries."""
    flagged: np.ndarray | None = None
    """None if the monitor has no threshold."""
    warning: np.ndarray | None = None
    """The tokens that were still to come at the first alarm, or NaN."""
    early: np.ndarray | None = None
    """Whether that alarm came before the last boundary at which it could."""
    folds: np.ndarray | None = None
    """None unless the scores are cross-validated."""

    @property
    def is_cross_validated(self) -> bool:
        return self.folds is not None

    def auroc_metric(self) -> ForecastMetric:
        """Return the AUROC of these spans, which compares only those of the same fold."""
        return ForecastMetric(
            name="auroc",
            formula="auroc",
            truth=self.truth.astype(float),
            groups=strata_of(self.groups),
            strata=np.zeros(len(self.truth), int) if self.folds is None else strata_of(self.folds),
            examples=np.ones(len(self.truth), bool),
        )


def alarm_estimates(kind: Kind, method: str, spans: Spans) -> Iterator[Estimate]:
    """Yield `auroc`, `recall`, `false_alarms`, `warning` and `early`, as far as the spans allow.

    The last two are of the positives that were caught. Each estimate's `n` is the number of spans
    that it is of, and it has no value if there are none.
    """
    if not len(spans.truth):
        return
    metric = spans.auroc_metric()
    cross_validated = [method] if spans.is_cross_validated else []
    scores = {method: spans.score.astype(float)}
    comparison = Comparison(kind, metric, Bootstrap(metric.groups), scores, cross_validated)
    yield comparison.estimate(method)
    if spans.flagged is None:
        return

    flagged = spans.flagged.astype(bool)
    is_positive = spans.truth == 1
    is_caught = is_positive & flagged
    measure = _Measure(kind, method, spans)
    yield measure.share("recall", flagged, is_positive)
    yield replace(measure.share("false_alarms", flagged, ~is_positive), lower_is_better=True)
    if spans.warning is not None:
        yield measure.median("warning", spans.warning, is_caught & ~np.isnan(spans.warning))
    if spans.early is not None:
        yield measure.share("early", spans.early, is_caught)


@dataclass(frozen=True)
class _Measure:
    """Makes estimates of some of the spans.

    Alarms are rare, and resampling gives 0 of n an interval of no width. So these intervals are
    exact ones, for as many independent spans as would tell as much (Korn and Graubard, 1998).
    """

    kind: Kind
    method: str
    spans: Spans

    def share(self, metric: str, happened: np.ndarray, among: np.ndarray) -> Estimate:
        estimate = self._without_value(metric, among)
        if not estimate.n:
            return estimate
        happened, groups = happened[among].astype(float), strata_of(self.spans.groups[among])
        share = float(happened.mean())
        if estimate.groups < 2:
            return replace(estimate, value=share)
        low, high = _clopper_pearson(share, self._effective_size(happened, groups))
        # A kind of group that was never drawn may be all alarms, or have none.
        unseen = _TAIL ** (1 / _equal_groups(groups))
        return replace(
            estimate, value=share, ci_low=min(low, unseen), ci_high=max(high, 1 - unseen)
        )

    def median(self, metric: str, values: np.ndarray, among: np.ndarray) -> Estimate:
        """Estimate a median. Fewer than six independent values give it no 95% interval."""
        estimate = self._without_value(metric, among)
        if not estimate.n:
            return estimate
        values, groups = values[among], strata_of(self.spans.groups[among])
        median = float(np.median(values))
        size = int(self._effective_size((values <= median).astype(float), groups) + 1e-9)
        # So many values may lie beyond each end, by the sign test.
        rank = np.count_nonzero(special.bdtr(np.arange(size + 1), size, 0.5) <= _TAIL)
        if not rank or 0.5**estimate.groups > _TAIL:
            return replace(estimate, value=median)
        ordered = np.sort(values)
        beyond = (rank - 1) * len(values) // size
        low, high = float(ordered[beyond]), float(ordered[-1 - beyond])
        return replace(estimate, value=median, ci_low=low, ci_high=high)

    def _without_value(self, metric: str, among: np.ndarray) -> Estimate:
        groups = len(set(self.spans.groups[among]))
        return Estimate(
            kind=self.kind,
            statistic="value",
            method=self.method,
            metric=metric,
            value=None,
            cross_validated=self.spans.is_cross_validated,
            n=int(among.sum()),
            groups=groups,
            effective_groups=groups,
        )

    def _effective_size(self, happened: np.ndarray, groups: np.ndarray) -> float:
        """Return how many independent spans would give a share as precisely as these do."""
        count, group_count = len(happened), groups.max() + 1
        share = happened.mean()
        if share in (0, 1) or group_count < 2:
            size = _equal_groups(groups)  # Nothing shows how alike a group's spans are.
        else:
            variance = np.square(np.bincount(groups, happened - share)).sum() / count**2
            size = share * (1 - share) / max(variance, share * (1 - share) / count)
            # That variance is itself estimated, from the groups.
            quantiles = special.stdtrit([count - 1, group_count - 1], _TAIL)
            size *= (quantiles[0] / quantiles[1]) ** 2
        return size / SHARED_TRAINING**2 if self.spans.is_cross_validated else size


def _equal_groups(groups: np.ndarray) -> float:
    """Return how many groups of equal size would weigh as these do, by Kish's formula."""
    sizes = np.bincount(groups)
    return float(sizes.sum() ** 2 / np.square(sizes).sum())


def _clopper_pearson(share: float, size: float) -> tuple[float, float]:
    hits, misses = share * size, (1 - share) * size
    low = special.betaincinv(hits, misses + 1, _TAIL) if hits else 0.0
    high = special.betaincinv(hits + 1, misses, 1 - _TAIL) if misses else 1.0
    return float(low), float(high)
