"""Paired differences between two runs' forecasts of the same target."""

import json
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from psc_eval.database.connection import Connection
from psc_eval.statistics.estimate import Estimate
from psc_eval.statistics.forecast_table import ForecastTable, fetch_forecast
from psc_eval.statistics.strata import strata_of

_SAME_TARGET = """
    SELECT ours.name, ours.settings, theirs.run, theirs.settings
    FROM _sources ours JOIN _sources theirs USING (kind, name)
    WHERE kind = 'forecasts' AND ours.run = $run AND theirs.run <> $run
        AND theirs.run NOT IN (SELECT run FROM _unfinished)
    ORDER BY ours.name, theirs.run"""


@dataclass(frozen=True)
class ForecastPair:
    ours: ForecastTable
    theirs: ForecastTable
    other_run: str


def fetch_pairs(connection: Connection, run: str) -> list[ForecastPair]:
    """Return each forecast of a run with each finished run's forecast of the same target."""
    rows = connection.execute(_SAME_TARGET, {"run": run}).fetchall()
    return [
        ForecastPair(
            fetch_forecast(connection, run, target, json.loads(settings)),
            fetch_forecast(connection, other_run, target, json.loads(other_settings)),
            other_run,
        )
        for target, settings, other_run, other_settings in rows
    ]


def pair_contrasts(pair: ForecastPair) -> Iterator[Estimate]:
    """Contrast the readers of the same name, unless the common examples differ in their truths."""
    ours, theirs = pair.ours, pair.theirs
    their_ids = pd.Index(theirs.examples["example"])
    their_rows = their_ids.get_indexer(ours.examples["example"])
    is_common = their_rows >= 0
    if ours.classes != theirs.classes or not is_common.any():
        return
    if ours.is_of_futures != theirs.is_of_futures:
        return
    for column in ("prompt", "truth"):
        their_values = theirs.examples[column].to_numpy()[their_rows]
        if (ours.examples[column].to_numpy() != their_values)[is_common].any():
            return
    if ours.is_of_futures and (ours.counts != theirs.counts[their_rows])[is_common].any():
        return
    paired = is_common & ours.leading & theirs.leading[their_rows]
    if not paired.any():
        return

    # The coarser grouping, so that the interval does not depend on which run came first.
    groups = min(
        ours.examples["group"].to_numpy()[paired],
        theirs.examples["group"].to_numpy()[their_rows[paired]],
        key=lambda names: len(set(names)),
    )
    common = replace(ours, examples=ours.examples[paired].assign(group=groups))
    everything = np.ones(len(groups), bool)
    strata = strata_of(ours.strata[paired], theirs.strata[their_rows[paired]])
    metrics = [common.metric(everything, strata)]
    within = ours.settings.get("within")
    if within and within == theirs.settings.get("within"):
        strata = strata_of(strata, ours.asked_within[paired])
        metrics.append(common.metric(everything, strata, within))

    left_out = int(ours.leading.sum() + theirs.leading.sum() - 2 * paired.sum())
    tables = {"ours": ours, "theirs": theirs}
    cross_validated = [side for side, table in tables.items() if table.is_cross_validated]
    for metric in metrics:
        for reader in sorted(ours.outputs.keys() & theirs.outputs.keys()):
            outputs = {
                "ours": ours.outputs[reader][paired],
                "theirs": theirs.outputs[reader][their_rows[paired]],
            }
            contrast = common.compare(metric, outputs, cross_validated).contrast("ours", "theirs")
            yield replace(
                contrast,
                target=ours.target,
                method=reader,
                other=reader,
                other_run=pair.other_run,
                left_out=left_out,
            )
