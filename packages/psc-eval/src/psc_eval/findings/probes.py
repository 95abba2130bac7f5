"""What the curves of a probe show."""

from dataclasses import dataclass

from psc_eval.findings.run_results import RunResults
from psc_eval.statistics.estimate import Estimate


@dataclass(frozen=True)
class Curve:
    """One decoder's means, or its contrasts with one control, along `x` under one condition."""

    decoder: str
    control: str | None
    condition: str | None
    points: list[Estimate]

    @property
    def lowest(self) -> Estimate:
        return self._by_value[0]

    @property
    def highest(self) -> Estimate:
        return self._by_value[-1]

    @property
    def changes_clearly(self) -> bool:
        return self.lowest.lies_below(self.highest)

    def where_lead_is(self, lead: int) -> list[float]:
        """Return each `x` at which the decoder is clearly ahead (1) or clearly behind (-1)."""
        return [point.x or 0 for point in self.points if point.lead == lead]

    @property
    def _by_value(self) -> list[Estimate]:
        return sorted(self.points, key=lambda point: point.value or 0)


def curves(results: RunResults) -> list[Curve]:
    """Return each decoder's curve of means under each condition."""
    means = results.estimates(kind="decoder", statistic="mean", metric=results.metric)
    joined = _joined([mean for mean in means if mean.is_on_curve and mean.n])
    return sorted(joined, key=lambda curve: list(results.decoders).index(curve.decoder))


def curves_against_controls(results: RunResults) -> list[Curve]:
    """Return each decoder's curve of contrasts with each of its controls."""
    if not results.measures_closeness:
        return []
    contrasts = results.estimates(
        kind="decoder", statistic="difference", metric=results.metric, other_run=None
    )
    points = [
        contrast
        for contrast in contrasts
        if contrast.is_on_curve
        and contrast.other in results.controls_of(contrast.method, "decoder")
    ]
    return sorted(_joined(points), key=lambda curve: (curve.decoder, curve.condition or ""))


def has_small_sample(curves: list[Curve]) -> bool:
    points = [point for curve in curves for point in curve.points]
    return not points or any(point.is_small_sample for point in points)


def _joined(points: list[Estimate]) -> list[Curve]:
    by_curve: dict[tuple[str, str | None, str | None], list[Estimate]] = {}
    for point in points:
        by_curve.setdefault((point.method, point.other, point.condition), []).append(point)
    return [Curve(*key, points=members) for key, members in by_curve.items()]
