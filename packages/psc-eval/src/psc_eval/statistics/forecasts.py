"""The statistics of forecasts: the readers' metrics, their paired gains, and steering's effects."""

from collections.abc import Iterator
from itertools import chain, permutations

import numpy as np
import pandas as pd

from psc_core.kit import Row
from psc_eval.database.connection import Connection
from psc_eval.statistics import weighted_metrics
from psc_eval.statistics.bootstrap import Bootstrap, interval

TABLES = ("_forecast_metrics", "_forecast_gains", "_steering_effects")
_METRICS = {0: ("spearman", "r2"), 2: ("auroc", "recall_at_1pct")}
_CHANCE = {"auroc": 0.5, "recall_at_1pct": 0.01, "spearman": 0.0, "r2": 0.0}
_DISTANCES = 5


def fetch_forecasts(connection: Connection, run: str) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The forecasts of a run, and its steering."""
    forecasts = connection.execute(
        """SELECT target, reader, reads, example, "group", truth, ahead, len(classes) AS classes,
            if(len(classes) > 2, list_position(classes, forecast_class) - 1, forecast) AS forecast
        FROM (
            -- Without the labels, which may have any name.
            SELECT run, target, reader, reads, example, "group", truth, ahead, forecast,
                forecast_class
            FROM _forecasts
        ) JOIN (
            SELECT run, name AS target, (settings -> '$.classes')::TEXT[] AS classes
            FROM _sources WHERE kind = 'forecasts'
        ) USING (run, target)
        WHERE run = ? ORDER BY example""",
        [run],
    ).df()
    steering = connection.execute(
        "SELECT * EXCLUDE (text) FROM _steering WHERE run = ? ORDER BY example", [run]
    ).df()
    return forecasts, steering


def forecast_statistics(forecasts: pd.DataFrame, steering: pd.DataFrame) -> dict[str, list[Row]]:
    """The rows of each of `TABLES`."""
    metrics, gains = list[Row](), list[Row]()
    for _, rows in forecasts.groupby("target"):
        names = _METRICS.get(rows["classes"].iloc[0], ("accuracy",))
        for name in names:
            comparison = _Comparison(rows, name)
            metrics += comparison.metrics()
            gains += comparison.gains()
        for distance, some in _by_distance(rows):
            metrics += (row | distance for row in _Comparison(some, names[0]).metrics())
    effects = [row for _, rows in steering.groupby("target") for row in _effects(rows)]
    return dict(zip(TABLES, (metrics, gains, effects), strict=True))


def _by_distance(rows: pd.DataFrame) -> Iterator[tuple[Row, pd.DataFrame]]:
    """Equal shares of the examples that have an event. Those with none stand beside each."""
    edges = np.unique(rows["ahead"].dropna().quantile(np.arange(1, _DISTANCES) / _DISTANCES))
    places = np.searchsorted(edges, rows["ahead"])
    for _, own in rows.groupby(np.where(rows["ahead"].isna(), np.nan, places)):
        some = pd.concat([own, rows[rows["ahead"].isna()]]).sort_values("example")
        if some["truth"].nunique() > 1:
            yield {"nearest": own["ahead"].min(), "furthest": own["ahead"].max()}, some


class _Comparison:
    """One metric of every reader, on the same examples and the same resamples of their groups."""

    def __init__(self, rows: pd.DataFrame, metric: str) -> None:
        first = rows.drop_duplicates("example")
        truth, groups = first["truth"].to_numpy(), first["group"].to_numpy()
        self._shared = {"target": first["target"].iloc[0], "metric": metric, "n": len(first)}
        self._reads = dict(zip(rows["reader"], rows["reads"], strict=True))
        self._groups = self._telling = len(set(groups))
        sizes = self._groups, self._groups
        if first["classes"].iloc[0] == 2:
            sizes = len(set(groups[truth == 1])), len(set(groups[truth == 0]))
            # The groups of the rarer class decide how little is known.
            self._telling = min(self._groups, 2 * min(sizes) - 1)
        self._cap = weighted_metrics.most_shown(metric, *sizes)

        forecasts = {one: own["forecast"].to_numpy(float) for one, own in rows.groupby("reader")}
        if metric == "accuracy":  # Chance is to name the commonest class every time.
            forecasts[""] = np.full(len(truth), first["truth"].mode()[0])
        measure, found = getattr(weighted_metrics, metric), list[list[np.ndarray]]()
        with np.errstate(invalid="ignore", divide="ignore"):
            for weights in chain([np.ones((1, len(truth)))], Bootstrap(groups).weights()):
                found.append([measure(truth, one, weights) for one in forecasts.values()])
        self._values = dict(zip(forecasts, np.hstack(found), strict=True))
        """By reader: the metric itself, and then that of each resample."""

    def _interval(self, values: np.ndarray) -> Row:
        return dict(zip(("ci_low", "ci_high"), interval(values[1:], self._telling), strict=True))

    def metrics(self) -> Iterator[Row]:
        usual = np.array([_CHANCE.get(self._shared["metric"], np.nan)])
        chance = self._values.get("", usual)
        for reader, reads in self._reads.items():
            values = self._values[reader]
            found, lead = self._interval(values), self._interval(values - chance)["ci_low"]
            if self._cap is not None and lead is not None:
                found = {
                    "ci_low": min(found["ci_low"], self._cap),
                    "ci_high": max(found["ci_high"], 1 - self._cap),
                }
            above = lead is not None and lead > 0 and found["ci_low"] > chance[0]
            yield (
                self._shared
                | {"reader": reader, "reads": reads, "groups": self._groups, "value": values[0]}
                | found
                | {"chance": chance[0], "above_chance": bool(above)}
            )

    def gains(self) -> Iterator[Row]:
        for one, other in permutations(self._reads, 2):
            gain = self._values[one] - self._values[other]
            pair = {"reader": one, "other": other, "difference": gain[0]}
            found = self._interval(gain)
            if self._cap is not None and found["ci_low"] is not None:
                found["ci_low"] = min(found["ci_low"], self._cap - self._values[other][0])
                found["ci_high"] = max(found["ci_high"], self._values[one][0] - self._cap)
            yield self._shared | pair | found


def _effects(rows: pd.DataFrame) -> Iterator[Row]:
    table = rows.pivot(index=["example", "group"], columns="direction", values="value").dropna()
    if table.empty:
        return
    pairs = [(direction, "none") for direction in table]
    pairs += [(one, f"{one[:-2]}down") for one in table if one.endswith("up")]
    differences = np.column_stack([table[one] - table[other] for one, other in pairs])
    found = Bootstrap(table.index.get_level_values("group").to_numpy()).means(differences)
    for index, (one, other) in enumerate(pairs):
        low, high = found.interval(index)
        yield dict(rows[["target", "outcome"]].iloc[0]) | {
            "direction": one,
            "other": other,
            "n": len(table),
            "mean": table[one].mean(),
            "difference": found.mean[index],
            "ci_low": low,
            "ci_high": high,
            "cut_off": 1 - rows["finished"][rows["direction"] == one].mean(),
        }
