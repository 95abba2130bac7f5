"""Each reader of a forecast as a monitor, and the gains of the activations over its opponents."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from psc_eval.database.connection import Connection
from psc_eval.statistics.alarms import Spans, alarm_estimates
from psc_eval.statistics.bootstrap import Bootstrap
from psc_eval.statistics.comparison import Comparison
from psc_eval.statistics.estimate import Estimate
from psc_eval.statistics.forecast_metric import ForecastMetric
from psc_eval.statistics.readers import JOINT_READER

_MONITORS = """
    SELECT name, settings ->> 'monitored', (settings ->> '$.monitor.false_alarms')::DOUBLE
    FROM _sources WHERE run = ? AND kind = 'forecasts' AND (settings ->> 'monitored') IS NOT NULL
    ORDER BY name"""
_SPANS = "FROM monitor_alarms WHERE run = ? AND target = ? ORDER BY span"
_RESPONSES = """
    SELECT reader, max(truth) AS truth, max(forecast) AS score, bool_or(is_alarm) AS flagged,
        min("group") AS "group", min(fold) AS fold
    FROM _monitored WHERE run = ? AND target = ? GROUP BY reader, document ORDER BY document"""


@dataclass(frozen=True, eq=False)
class MonitorTable:
    """What every reader of one target made of the same spans."""

    target: str
    rate: float | None
    """The share of false alarms that the saved threshold promises."""
    spans: dict[str, pd.DataFrame]
    """By reader, its rows of the view `monitor_alarms`."""
    responses: dict[str, pd.DataFrame]
    """By reader, a row for each response. It is empty unless the spans are conversations."""


def fetch_monitors(connection: Connection, run: str) -> list[MonitorTable]:
    def by_reader(sql: str, target: str) -> dict[str, pd.DataFrame]:
        return dict(iter(connection.execute(sql, [run, target]).df().groupby("reader")))

    tables = []
    for target, monitored, rate in connection.execute(_MONITORS, [run]).fetchall():
        responses = by_reader(_RESPONSES, target) if monitored == "conversation" else {}
        tables.append(MonitorTable(target, rate, by_reader(_SPANS, target), responses))
    return tables


def monitor_estimates(tables: Iterable[MonitorTable]) -> Iterator[Estimate]:
    for table in tables:
        for estimate in (*_of_readers(table), *_per_response(table), *_gains(table)):
            yield replace(estimate, target=table.target)


def _spans(rows: pd.DataFrame) -> Spans:
    """Return one reader's spans. A fold that could set no threshold raises no alarm."""
    flagged = rows["flagged"].astype("boolean")
    spans = Spans(
        truth=rows["truth"].to_numpy(float),
        groups=rows["group"].to_numpy(),
        score=rows["score"].to_numpy(float),
        flagged=flagged.to_numpy(bool, na_value=False) if flagged.notna().any() else None,
        folds=rows["fold"].to_numpy(int) if rows["fold"].notna().all() else None,
    )
    if "warning" not in rows:
        return spans
    warning = rows["warning"].astype("Float64").to_numpy(float, na_value=np.nan)
    early = rows["early"].astype("boolean").to_numpy(bool, na_value=False)
    return replace(spans, warning=warning, early=early)


def _of_readers(table: MonitorTable) -> Iterator[Estimate]:
    for reader, rows in table.spans.items():
        yield from alarm_estimates("monitor", reader, _spans(rows))


def _per_response(table: MonitorTable) -> Iterator[Estimate]:
    for reader, rows in table.responses.items():
        for estimate in alarm_estimates("monitor", reader, _spans(rows[rows["truth"] == 0])):
            if estimate.metric == "false_alarms":
                yield replace(estimate, metric="false_alarms_per_response")


def _gains(table: MonitorTable) -> Iterator[Estimate]:
    """Yield the joint reader minus each other one, in AUROC and in recall at equal false alarms.

    On held-out spans one reader's thresholds may happen to be laxer than another's, which would
    pass for a better recall. So each reader's thresholds are moved together, in every resample,
    until it flags as many negatives as the rate allows.
    """
    if JOINT_READER not in table.spans:
        return
    spans = _spans(table.spans[JOINT_READER])
    auroc = spans.auroc_metric()
    bootstrap = Bootstrap(auroc.groups)
    cross_validated = list(table.spans) if spans.is_cross_validated else []
    others = [reader for reader in table.spans if reader != JOINT_READER]

    def compare(metric: ForecastMetric, outputs: dict[str, np.ndarray]) -> Comparison:
        return Comparison("monitor", metric, bootstrap, outputs, cross_validated)

    scores = {reader: rows["score"].to_numpy(float) for reader, rows in table.spans.items()}
    ranking = compare(auroc, scores)
    for other in others:
        yield ranking.contrast(JOINT_READER, other)

    has_both_classes = 0 < spans.truth.mean() < 1
    if table.rate is None or spans.flagged is None or not has_both_classes:
        return
    margins = {reader: _margins(rows) for reader, rows in table.spans.items()}
    recall = replace(auroc, name="matched_recall", formula="matched_recall", rate=table.rate)
    matched = compare(recall, margins)
    for reader in table.spans:
        yield _not_below_zero(matched.estimate(reader))
    bound = recall.highest_lower_bound(bootstrap, recall.examples) or 0.0
    for other in others:
        levels = recall.value(margins[JOINT_READER]), recall.value(margins[other])
        yield _allowing_unseen(matched.contrast(JOINT_READER, other), *levels, unseen=1 - bound)


def _margins(rows: pd.DataFrame) -> np.ndarray:
    """Return how far each span's score lies above its fold's threshold."""
    thresholds = rows["threshold"].astype(float).fillna(1).clip(0, 1)
    return (rows["score"] - thresholds).to_numpy(float)


def _not_below_zero(share: Estimate) -> Estimate:
    if share.ci_low is None:
        return share
    return replace(share, ci_low=max(share.ci_low, 0.0))


def _allowing_unseen(gain: Estimate, ours: float, theirs: float, unseen: float) -> Estimate:
    """Widen a gain in recall, since a reader that caught nothing may truly catch `unseen`."""
    if gain.ci_low is None or gain.ci_high is None:
        return gain
    low = max(min(gain.ci_low, ours - unseen), -1.0)
    return replace(gain, ci_low=low, ci_high=max(gain.ci_high, unseen - theirs))
