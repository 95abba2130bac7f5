"""What a forecast shows as a monitor, whose alarms are counted by the response or conversation."""

from collections import Counter
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd

from psc_core.internal import Row
from psc_eval.database.queries import fetch
from psc_eval.findings.finding import Finding, Question, judge
from psc_eval.findings.forecasts import ForecastFindings
from psc_eval.statistics.estimate import Estimate
from psc_eval.statistics.readers import JOINT_READER

_POOLINGS = """
    SELECT DISTINCT reader, fold, pooling FROM _monitored
    WHERE run = ? AND target = ? AND pooling IS NOT NULL ORDER BY ALL"""
_HAS_EVENT = """
    SELECT bool_or(has_event) AS has_event FROM _possible_warnings WHERE run = ? AND target = ?"""
_WARNINGS = """
    SELECT reader, warning, longest_warning FROM monitor_alarms
    WHERE run = ? AND target = ? AND truth"""


class SavedAlarm(NamedTuple):
    """The threshold that was saved with the forecast."""

    pooling: str
    threshold: float
    negatives: int
    false_alarms: float
    """The rate that so many negatives can promise."""


class MonitorFindings:
    """The results of a forecast whose settings record `monitored`."""

    def __init__(self, forecast: ForecastFindings) -> None:
        self.forecast = forecast
        settings = forecast.settings
        self.span: str = settings["monitored"]
        """`response` or `conversation`."""
        self.asked_rate: float = settings["false_alarms"]
        saved = settings.get("monitor")
        self.saved = SavedAlarm(*(saved[name] for name in SavedAlarm._fields)) if saved else None
        """None if no span was negative."""
        self._estimates = forecast.results.estimates(kind="monitor", target=forecast.target)

    def value(self, reader: str, metric: str) -> Estimate | None:
        """Return a reader's result, or None if no span can show it."""
        return self._find(reader, None, metric)

    def gain(self, other: str, metric: str) -> Estimate | None:
        """Return the joint reader minus another, in `auroc` or `matched_recall`."""
        return self._find(JOINT_READER, other, metric)

    def _find(self, reader: str, other: str | None, metric: str) -> Estimate | None:
        for estimate in self._estimates:
            if (estimate.method, estimate.other, estimate.metric) == (reader, other, metric):
                return None if estimate.value is None else estimate
        return None

    @cached_property
    def opponents(self) -> list[str]:
        """The verdicts' opponents. The peer is left out if that comparison alone is unfair."""
        forecast = self.forecast
        opponents = forecast.opponents(Question.BEYOND_TEXT)
        if opponents and not forecast.flaws(Question.BEYOND_PEER):
            opponents += forecast.opponents(Question.BEYOND_PEER)
        return opponents

    def beyond_opponents(self, metric: str) -> Finding | None:
        """Judge whether the joint reader beats every opponent, by the gain that is least clear."""
        gains = [self.gain(opponent, metric) for opponent in self.opponents]
        measured = sorted(filter(None, gains), key=lambda gain: gain.ci_low or 0)
        if not measured:
            return None
        flaws = self.forecast.flaws(Question.BEYOND_TEXT)
        return judge(Question.BEYOND_TEXT, JOINT_READER, measured, flaws)

    @cached_property
    def warns_of(self) -> str:
        """What the tokens of warning are counted to, in words."""
        [row] = self._fetch(_HAS_EVENT)
        if row["has_event"]:
            return self.forecast.settings["event"]
        if self.forecast.settings.get("whole_response"):
            return f"the end of the {self.span}"
        return "the next positive boundary"

    def poolings(self) -> dict[str, Counter[str]]:
        """Return for each reader how many folds chose each pooling."""
        poolings: dict[str, Counter[str]] = {}
        for row in self._fetch(_POOLINGS):
            poolings.setdefault(row["reader"], Counter())[row["pooling"]] += 1
        return poolings

    def warnings(self) -> pd.DataFrame:
        """Return `reader`, `warning` and `longest_warning` for each positive span."""
        rows = pd.DataFrame(
            self._fetch(_WARNINGS), columns=["reader", "warning", "longest_warning"]
        )
        return rows.astype({"warning": float, "longest_warning": float})

    def _fetch(self, sql: str) -> list[Row]:
        results = self.forecast.results
        return fetch(results.db, sql, [results.run, self.forecast.target])


def recall_by_warning(warnings: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return counts of tokens, and the share of the positives caught at least so far ahead.

    `warnings` has an entry for each positive span, and NaN for one that was missed.
    """
    caught = np.sort(warnings[~np.isnan(warnings)])
    tokens = np.unique(np.append(caught, 0))
    return tokens, (len(caught) - np.searchsorted(caught, tokens)) / len(warnings)
