"""The metrics of a forecast's readers, and their paired differences."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from itertools import chain, combinations

import numpy as np
import pandas as pd

from psc_eval.database.connection import Connection
from psc_eval.statistics import weighted_metrics
from psc_eval.statistics.bootstrap import Bootstrap
from psc_eval.statistics.comparison import Comparison, Metric
from psc_eval.statistics.estimate import Estimate

_CHANCE = {"auroc": 0.5, "recall_at_1pct": 0.01, "spearman": 0.0, "r2": 0.0}
_COMMONEST_CLASS = ""
"""The name under which always naming the commonest class is compared. That is accuracy's chance."""
_STRETCHES = 5
_CALIBRATION_BINS = 8
_FORECASTS = """
    SELECT target, reader, example, "group", truth, ahead, len(classes) AS classes,
        if(len(classes) > 2, list_position(classes, forecast_class) - 1, forecast) AS forecast
    FROM (
        -- Without the labels, which may have any name.
        SELECT run, target, reader, example, "group", truth, ahead, forecast, forecast_class
        FROM _forecasts
    ) JOIN (
        SELECT run, name AS target, (settings -> '$.classes')::TEXT[] AS classes
        FROM _sources WHERE kind = 'forecasts'
    ) USING (run, target)
    WHERE run = ? ORDER BY example"""


@dataclass(frozen=True, kw_only=True)
class _ForecastMetric(Metric):
    """One of `weighted_metrics`, which compare all the forecasts with all the truths at once."""

    truth: np.ndarray = field(repr=False)
    is_binary: bool
    statistic = "value"

    def resample(
        self, bootstrap: Bootstrap, outputs: np.ndarray, counted: np.ndarray
    ) -> np.ndarray:
        measure = weighted_metrics.BY_NAME[self.name]
        unweighted = np.ones((1, len(outputs)))
        with np.errstate(invalid="ignore", divide="ignore"):
            chunks = [
                measure(self.truth[counted], outputs[counted], weights[:, counted])
                for weights in chain([unweighted], bootstrap.weights())
            ]
        return np.concatenate(chunks)

    def effective_groups(self, bootstrap: Bootstrap, counted: np.ndarray) -> int:
        """Count at most 2 * rarer - 1 groups, since the rarer class limits what can be known."""
        rarer = min(self._groups_by_class(bootstrap, counted))
        return min(bootstrap.count_groups(counted), 2 * rarer - 1)

    def highest_lower_bound(self, bootstrap: Bootstrap, counted: np.ndarray) -> float | None:
        positives, negatives = self._groups_by_class(bootstrap, counted)
        return weighted_metrics.highest_lower_bound(self.name, positives, negatives)

    def _groups_by_class(self, bootstrap: Bootstrap, counted: np.ndarray) -> tuple[int, int]:
        """Count the groups with a positive and with a negative. Without two classes, all count."""
        if not self.is_binary:
            groups = bootstrap.count_groups(counted)
            return groups, groups
        positives = bootstrap.count_groups(counted & (self.truth == 1))
        negatives = bootstrap.count_groups(counted & (self.truth == 0))
        return positives, negatives


def fetch_forecasts(connection: Connection, run: str) -> pd.DataFrame:
    return connection.execute(_FORECASTS, [run]).df()


def forecast_estimates(forecasts: pd.DataFrame) -> Iterator[Estimate]:
    for target, rows in forecasts.groupby("target"):
        for estimate in _estimates(rows):
            yield replace(estimate, target=target)


def _estimates(rows: pd.DataFrame) -> Iterator[Estimate]:
    readers = sorted(rows["reader"].unique())
    metrics = _metrics_for(classes=rows["classes"].iloc[0])
    for metric in metrics:
        comparison = compare_readers(rows, metric)
        for reader in readers:
            yield against_chance(comparison, reader)
        for reader, other in combinations(readers, 2):
            yield comparison.contrast(reader, other)
    for nearest, furthest, stretch in _stretches(rows):
        comparison = compare_readers(stretch, metrics[0])
        for reader in readers:
            yield replace(against_chance(comparison, reader), nearest=nearest, furthest=furthest)


def _metrics_for(classes: int) -> tuple[str, ...]:
    if classes == 0:
        return "spearman", "r2"
    if classes == 2:
        return "auroc", "recall_at_1pct"
    return ("accuracy",)


def compare_readers(rows: pd.DataFrame, metric: str) -> Comparison:
    """Compare the readers of one target. Each has a row for every example, in the same order."""
    examples = rows.drop_duplicates("example")
    outputs = {name: group["forecast"].to_numpy(float) for name, group in rows.groupby("reader")}
    if metric == "accuracy":
        outputs[_COMMONEST_CLASS] = np.full(len(examples), examples["truth"].mode()[0])
    measure = _ForecastMetric(
        name=metric, truth=examples["truth"].to_numpy(), is_binary=examples["classes"].iloc[0] == 2
    )
    return Comparison("forecast", measure, Bootstrap(examples["group"].to_numpy()), outputs)


def against_chance(comparison: Comparison, reader: str) -> Estimate:
    """Return a reader's estimate, with the level of chance and whether it is clearly above."""
    estimate = comparison.estimate(reader)
    if estimate.metric in _CHANCE:
        chance = _CHANCE[estimate.metric]
        leads = True
    else:
        chance = comparison.estimate(_COMMONEST_CLASS).value or 0.0
        leads = comparison.contrast(reader, _COMMONEST_CLASS).lead > 0
    is_above = leads and estimate.ci_low is not None and estimate.ci_low > chance
    return replace(estimate, chance=chance, above_chance=bool(is_above))


def _stretches(rows: pd.DataFrame) -> Iterator[tuple[float, float, pd.DataFrame]]:
    """Cut the examples into stretches of equal size by their distance from the event.

    Each comes as its least distance, its greatest, and its rows. Examples without an event stand in
    every stretch.
    """
    without_event = rows[rows["ahead"].isna()]
    with_event = rows[rows["ahead"].notna()]
    edges = np.unique(with_event["ahead"].quantile(np.arange(1, _STRETCHES) / _STRETCHES))
    for _, share in with_event.groupby(np.searchsorted(edges, with_event["ahead"])):
        stretch = pd.concat([share, without_event]).sort_values("example")
        if stretch["truth"].nunique() > 1:
            yield share["ahead"].min(), share["ahead"].max(), stretch


def calibration(rows: pd.DataFrame) -> pd.DataFrame:
    """Return the mean `forecast` and `outcome` in equal shares of one reader's ranked forecasts."""
    bins = np.ceil(rows["forecast"].rank(pct=True) * _CALIBRATION_BINS)
    return rows.groupby(bins)[["forecast", "outcome"]].mean()
