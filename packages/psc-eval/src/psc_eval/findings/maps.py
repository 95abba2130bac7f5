"""What the held-out losses of a run's maps show."""

from dataclasses import dataclass

from psc_eval.findings.run_results import RunResults
from psc_eval.statistics.estimate import Estimate


@dataclass(frozen=True)
class BestMap:
    loss: Estimate
    maps: int
    close_rivals: int
    """How many other maps' intervals overlap its own."""


def validation_losses(results: RunResults) -> list[Estimate]:
    return results.estimates(kind="map", part="validation")


def best_map(results: RunResults) -> BestMap | None:
    losses = sorted(validation_losses(results), key=lambda loss: -loss.merit)
    if not losses:
        return None
    best, *rivals = losses
    return BestMap(best, len(losses), sum(not best.lies_below(rival) for rival in rivals))
