"""One target's forecasts, with what its settings say about which of them may be compared."""

import json
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import pandas as pd

from psc_core import internal
from psc_eval.database.connection import Connection
from psc_eval.database.old_formats import was_graded
from psc_eval.database.source_files import forecast_columns
from psc_eval.statistics.bootstrap import Bootstrap
from psc_eval.statistics.comparison import Comparison
from psc_eval.statistics.distribution_metrics import DISTRIBUTION_METRICS, DistributionMetric
from psc_eval.statistics.forecast_metric import ForecastMetric
from psc_eval.statistics.strata import like_positions, strata_of

OWN_ANSWER_CLASS = 1
"""With open answers, the index of the class of rollouts that end in the response's own answer."""
_BINS = 8
_OF_TARGET = "FROM _forecasts WHERE run = $run AND target = $target"


@dataclass(frozen=True, eq=False)
class ForecastTable:
    target: str
    settings: internal.Row
    examples: pd.DataFrame
    """A row for each example, with the columns of `_forecasts` that all readers share."""
    outputs: dict[str, np.ndarray]
    """By reader, `[examples]`: a number, a probability, or the index of one of several classes.

    A forecast of futures has `[examples, classes]` probabilities."""
    forced: pd.DataFrame = field(default_factory=pd.DataFrame)
    """The rows of `_forced`, if answers were forced."""
    actual: dict[str, str] = field(default_factory=dict)
    """By document, the outcome that a response really had, for an outcome of the whole."""

    @property
    def is_of_futures(self) -> bool:
        return bool(self.settings.get("futures"))

    @property
    def class_outcomes(self) -> list[list[str]] | None:
        """The outcomes in each class of a forecast of futures. None if the answers are open."""
        return None if self.settings.get("open_answers") else self.settings["class_outcomes"]

    @cached_property
    def counts(self) -> np.ndarray:
        """`[examples, classes]`: the first rollouts, of which every boundary has equally many.

        Whether a boundary got more depended on how those came out, so all together are biased.
        """
        return np.stack(self.examples["first_counts"].to_list()).astype(float)

    @cached_property
    def shares(self) -> np.ndarray:
        return self.counts / self.counts.sum(1, keepdims=True)

    @cached_property
    def truth(self) -> np.ndarray:
        return self.examples["truth"].to_numpy(float)

    @cached_property
    def groups(self) -> np.ndarray:
        return np.unique(self.examples["group"].to_numpy(), return_inverse=True)[1]

    @cached_property
    def bootstrap(self) -> Bootstrap:
        return Bootstrap(self.groups)

    @property
    def classes(self) -> list[str]:
        return self.settings["classes"]

    @property
    def labels(self) -> list[str]:
        """The labels that it has values of. The table of all runs may have further columns."""
        not_labels = forecast_columns(self.settings)
        has_values = self.examples.notna().any()
        return [name for name in self.examples if has_values[name] and name not in not_labels]

    @property
    def is_graded(self) -> bool:
        """Whether the target is an outcome that compares an answer with a label's gold answer."""
        if "graded" in self.settings:
            return self.settings["graded"]
        return was_graded(self.target)

    def _numbers(self, column: str) -> np.ndarray:
        """Return `fold` or `written`. In a table from before folds, such a column is a label."""
        if "folds" not in self.settings:
            return np.full(len(self.examples), np.nan)
        return pd.to_numeric(self.examples[column]).to_numpy(float, na_value=np.nan)

    @cached_property
    def written(self) -> np.ndarray:
        return self._numbers("written")

    @cached_property
    def folds(self) -> np.ndarray:
        """Each example's fold. A single split is one fold."""
        return strata_of(self._numbers("fold"))

    @cached_property
    def is_cross_validated(self) -> bool:
        return not np.isnan(self._numbers("fold")).all()

    @cached_property
    def leading(self) -> np.ndarray:
        """The mask of the examples that the findings are about."""
        if self.settings.get("whole_response"):
            return self.written == 0
        return np.ones(len(self.examples), bool)

    @cached_property
    def first_boundaries(self) -> np.ndarray:
        """The mask of each response's earliest example."""
        earliest = pd.Series(self.written).groupby(self.examples["document"].to_numpy())
        return self.written == earliest.transform("min").to_numpy()

    @cached_property
    def positions(self) -> np.ndarray:
        """The strata of the boundaries of one fold that are equally far into their responses."""
        return like_positions(self.folds, self.examples["paragraph"].to_numpy(), self.written)

    @property
    def strata(self) -> np.ndarray:
        """The strata of every metric. Each fold's fit has its own offset, so folds never mix."""
        return self.positions if self.settings.get("like_positions") else self.folds

    def _column(self, label: str) -> pd.Series:
        # The database keeps the case of whichever run had the label first.
        [column] = (self.examples[name] for name in self.examples if name.lower() == label.lower())
        return column

    def values_of(self, label: str, as_ids: bool = False) -> np.ndarray:
        """Number a label's values. Many different numbers are cut into equal bins.

        With `as_ids`, numbers that repeat stay as they are, however many there are.
        """
        column = self._column(label)
        if not pd.api.types.is_numeric_dtype(column):
            return strata_of(column.astype(str))
        numbers = column.astype("Float64").astype(float)
        most = max(_BINS, self.examples["document"].nunique() / 2) if as_ids else _BINS
        if numbers.nunique() > most:
            numbers = (numbers.rank() - 0.5) * _BINS // numbers.count()
        return strata_of(numbers)

    @cached_property
    def asked_within(self) -> np.ndarray:
        """The values of the label that `--within` names. Without one, all examples are alike.

        An example that lacks a value is not known to share it, and so is like no other.
        """
        label = self.settings.get("within")
        if not label:
            return np.zeros(len(self.examples), int)
        column = self._column(label)
        is_missing = column.isna() | (column.astype(str).str.strip() == "")
        apart_if_missing = np.where(is_missing, np.arange(len(column)), -1)
        return strata_of(self.values_of(label, as_ids=True), apart_if_missing)

    def metric(
        self,
        examples: np.ndarray,
        strata: np.ndarray,
        within: str | None = None,
        formula: str | None = None,
    ) -> ForecastMetric | DistributionMetric:
        """Return a metric on a mask of the examples: by default, the one that findings go by."""
        formula = formula or leading_formula(self.settings, bool(within))
        name = f"{formula} within {within}" if within else formula
        if self.is_of_futures:
            return DISTRIBUTION_METRICS[formula](
                name=name,
                counts=self.counts,
                groups=self.groups,
                folds=self.folds,
                strata=strata,
                examples=examples,
            )
        return ForecastMetric(
            name=name,
            formula=formula,
            truth=self.truth,
            groups=self.groups,
            strata=strata,
            examples=examples,
        )

    def compare(
        self,
        metric: ForecastMetric | DistributionMetric,
        outputs: Mapping[str, np.ndarray] | None = None,
        cross_validated: Collection[str] | None = None,
    ) -> Comparison:
        """Compare the readers, or other outputs for the same examples, and flat forecasts."""
        outputs = dict(outputs or self.outputs)
        if cross_validated is None:
            cross_validated = list(outputs) if self.is_cross_validated else []
        outputs |= metric.flat_forecasts()
        masked = {name: rows.astype(float) for name, rows in outputs.items()}
        for rows in masked.values():
            rows[~metric.examples] = np.nan
        return Comparison("forecast", metric, self.bootstrap, masked, cross_validated)


def leading_formula(settings: internal.Row, is_within: bool) -> str:
    """Name the metric that findings go by. Accuracy compares no examples, so it has no strata."""
    if settings.get("futures"):
        return "correlation" if is_within else "brier_skill"
    classes = len(settings["classes"])
    if classes == 0:
        return "spearman"
    if classes == 2:
        return "auroc"
    return "informedness" if is_within else "accuracy"


def fetch_forecasts(connection: Connection, run: str) -> list[ForecastTable]:
    sources = connection.execute(
        "SELECT name, settings FROM _sources WHERE run = ? AND kind = 'forecasts' ORDER BY name",
        [run],
    )
    return [
        fetch_forecast(connection, run, target, json.loads(settings))
        for target, settings in sources.fetchall()
    ]


def fetch_forecast(
    connection: Connection, run: str, target: str, settings: internal.Row
) -> ForecastTable:
    place = {"run": run, "target": target}
    examples = connection.execute(
        f"""SELECT * EXCLUDE (
                run, target, reader, reads, reference, forecast, forecast_class, class_probabilities
            ) REPLACE (hash(prompt) AS prompt)
        {_OF_TARGET} AND reader = (SELECT min(reader) {_OF_TARGET}) ORDER BY example""",
        place,
    ).df()
    if settings.get("futures"):
        return _with_futures(connection, place, ForecastTable(target, settings, examples, {}))
    rows = connection.execute(
        f"SELECT reader, forecast, forecast_class {_OF_TARGET} ORDER BY example", place
    ).df()
    classes = settings["classes"]
    if len(classes) > 2:
        rows["forecast"] = pd.Index(classes).get_indexer(rows["forecast_class"])
    outputs = {name: group.to_numpy(float) for name, group in rows.groupby("reader")["forecast"]}
    return ForecastTable(target, settings, examples, outputs)


def _with_futures(
    connection: Connection, place: dict[str, str], table: ForecastTable
) -> ForecastTable:
    """Add the readers' distributions, the forced answers and the responses' own outcomes."""
    sql = f"SELECT reader, class_probabilities {_OF_TARGET} ORDER BY example"
    by_reader = connection.execute(sql, place).df().groupby("reader")["class_probabilities"]
    outputs = {name: np.stack(rows.to_list()) for name, rows in by_reader}
    sql = "SELECT * EXCLUDE (text) FROM _forced WHERE run = $run AND target = $target"
    forced = connection.execute(sql, place).df()
    sql = "SELECT document, any_value(actual) FROM _futures WHERE run = ? GROUP BY document"
    actual = dict(connection.execute(sql, [place["run"]]).fetchall())
    return replace(table, outputs=outputs, forced=forced, actual=actual)
