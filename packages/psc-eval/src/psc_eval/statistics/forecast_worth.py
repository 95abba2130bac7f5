"""The best score that a forecast of futures could have, and what one is worth in rollouts."""

from collections.abc import Iterator
from dataclasses import replace
from math import inf

import numpy as np

from psc_eval.statistics.distribution_metrics import Brier
from psc_eval.statistics.estimate import Estimate
from psc_eval.statistics.forecast_table import ForecastTable
from psc_eval.statistics.readers import CEILING_READER, CHANCE


def ceiling(table: ForecastTable, metric: Brier) -> Iterator[Estimate]:
    """Yield the score of the true distribution, if any boundary has the two rollouts it takes."""
    counted = metric.examples & ~np.isnan(metric.noise)
    if not counted.any():
        return
    resampled = metric.resample_losses(table.bootstrap, metric.noise, counted)
    estimate = table.compare(metric).summarise(CEILING_READER, resampled, counted)
    yield replace(estimate, statistic="ceiling")


def worth_in_rollouts(table: ForecastTable, brier: Brier) -> Iterator[Estimate]:
    """Yield for each reader, and for chance, how many rollouts would have its error.

    A forecast's Brier score is the rollouts' noise plus its squared distance from the true
    distribution. For the shares among k fresh rollouts, that distance is the noise divided by k.
    """
    counted = brier.examples & ~np.isnan(brier.noise)
    if not brier.noise[counted].any():
        return
    comparison = table.compare(brier)
    noise = table.bootstrap.means(brier.noise, counted)
    for reader in (*table.outputs, CHANCE):
        distance = comparison.resample(reader, counted) - noise
        # The interval is made for 1 / k, which stays finite as the distance passes through 0.
        inverse = comparison.summarise(reader, distance / np.maximum(noise, 1e-12), counted)
        yield replace(
            inverse,
            statistic="rollouts",
            lower_is_better=False,
            value=_reciprocal(inverse.value),
            ci_low=_reciprocal(inverse.ci_high),
            ci_high=_reciprocal(inverse.ci_low),
        )


def _reciprocal(value: float | None) -> float | None:
    if value is None:
        return None
    return 1 / value if value > 0 else inf
