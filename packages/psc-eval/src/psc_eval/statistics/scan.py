"""How well a forecast carried over to the transcripts of a scan that have labels."""

import json
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from psc_core import Outcome
from psc_core.internal import Row
from psc_eval.database.connection import Connection
from psc_eval.statistics.alarms import Spans, alarm_estimates
from psc_eval.statistics.bootstrap import Bootstrap
from psc_eval.statistics.comparison import Comparison
from psc_eval.statistics.estimate import Estimate
from psc_eval.statistics.forecast_metric import ForecastMetric
from psc_eval.statistics.strata import strata_of

VIEW_OF_SPAN = {"response": "scan", "conversation": "scan_conversations"}
"""The view that has a row for each span."""
JUDGED = "score IS NOT NULL AND truth IS NOT NULL AND was_trained_on IS NOT true"
"""The SQL condition for the spans that the forecast is judged on."""
_METHOD = "forecast"


@dataclass(frozen=True)
class LabelledScan:
    target: str
    settings: Row
    spans: pd.DataFrame
    """The responses or conversations that the forecast is judged on."""


def warns_of_an_event(settings: Row) -> bool:
    """Return whether a scan's warning is counted to an event, and not to the end of the span."""
    return settings["built_in"] and settings["event"] != Outcome.event


def fetch_scans(connection: Connection, run: str) -> list[LabelledScan]:
    sources = connection.execute(
        "SELECT name, settings FROM _sources WHERE run = ? AND kind = 'scan'", [run]
    ).fetchall()
    scans = []
    for target, settings_json in sources:
        settings = json.loads(settings_json)
        # An alarm with no event ahead of it came too late, and must not drop out of the median.
        warning = "coalesce(ahead, 0)" if warns_of_an_event(settings) else "tokens_left"
        spans = connection.execute(
            f"""SELECT coalesce("group", conversation) AS "group", score, truth,
                flagged IS true AS flagged, coalesce({warning}::DOUBLE, 'NaN') AS warning
            FROM {VIEW_OF_SPAN[settings["monitored"]]} WHERE run = ? AND target = ? AND {JUDGED}""",
            [run, target],
        ).df()
        if len(spans):
            scans.append(LabelledScan(target, settings, spans))
    return scans


def scan_estimates(scans: list[LabelledScan]) -> Iterator[Estimate]:
    for scan in scans:
        estimates = _of_two_classes(scan) if scan.settings["classes"] else [_of_number(scan)]
        for estimate in estimates:
            yield replace(estimate, target=scan.target, part=scan.settings["monitored"])


def _of_two_classes(scan: LabelledScan) -> list[Estimate]:
    has_threshold = scan.settings["threshold"] is not None
    spans = Spans(
        truth=scan.spans["truth"].to_numpy(),
        groups=scan.spans["group"].to_numpy(),
        score=scan.spans["score"].to_numpy(),
        flagged=scan.spans["flagged"].to_numpy() if has_threshold else None,
        warning=scan.spans["warning"].to_numpy(),
    )
    return list(alarm_estimates("scan", _METHOD, spans))


def _of_number(scan: LabelledScan) -> Estimate:
    count = len(scan.spans)
    metric = ForecastMetric(
        name="spearman",
        formula="spearman",
        truth=scan.spans["truth"].to_numpy(),
        groups=strata_of(scan.spans["group"].to_numpy()),
        strata=np.zeros(count, int),
        examples=np.ones(count, bool),
    )
    scores = {_METHOD: scan.spans["score"].to_numpy()}
    return Comparison("scan", metric, Bootstrap(metric.groups), scores).estimate(_METHOD)
