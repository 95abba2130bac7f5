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
    extremes: dict[str, Estimate]
    """The held-out tests of its `range`, or of its `highest` and `lowest` contrast."""
    flaws: list[str]

    @property
    def lowest(self) -> Estimate:
        return self._by_value[0]

    @property
    def highest(self) -> Estimate:
        return self._by_value[-1]

    @property
    def changes_clearly(self) -> bool:
        """Whether its highest point is above its lowest on groups that did not pick the two."""
        return "range" in self.extremes and self.extremes["range"].lead > 0

    def where_lead_is(self, lead: int) -> list[float]:
        """Return each `x` at which the decoder is clearly ahead (1) or clearly behind (-1).

        Among many points some are so by luck, so the furthest must be so on held-out groups too.
        """
        furthest_agrees = any(extreme.lead == lead for extreme in self.extremes.values())
        if len(self.points) > 1 and not furthest_agrees:
            return []
        return [point.x or 0 for point in self.points if point.lead == lead]

    @property
    def _by_value(self) -> list[Estimate]:
        return sorted(self.points, key=lambda point: point.value or 0)


def curves(results: RunResults) -> list[Curve]:
    """Return each decoder's curve of means under each condition."""
    means = results.estimates(kind="decoder", statistic="mean", metric=results.metric)
    joined = _joined(results, [mean for mean in means if mean.is_on_curve and mean.n])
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
    return sorted(
        _joined(results, points), key=lambda curve: (curve.decoder, curve.condition or "")
    )


def has_small_sample(curves: list[Curve]) -> bool:
    points = [point for curve in curves for point in curve.points]
    return not points or any(point.is_small_sample for point in points)


def _joined(results: RunResults, points: list[Estimate]) -> list[Curve]:
    by_curve: dict[tuple[str, str | None, str | None], list[Estimate]] = {}
    for point in points:
        by_curve.setdefault((point.method, point.other, point.condition), []).append(point)
    chosen = results.estimates(kind="decoder", statistic="chosen", metric=results.metric)
    joined = []
    for (decoder, control, condition), members in by_curve.items():
        extremes = {
            test.part: test
            for test in chosen
            if (test.method, test.other, test.condition) == (decoder, control, condition)
            and test.part in ("range", "highest", "lowest")
        }
        flaws = results.flaws_of("decoder", decoder, control or decoder)
        joined.append(Curve(decoder, control, condition, members, extremes, flaws))
    return joined
