"""The mean held-out loss of each map."""

from collections.abc import Iterator
from dataclasses import replace

import pandas as pd

from psc_eval.database.connection import Connection
from psc_eval.statistics.bootstrap import Bootstrap
from psc_eval.statistics.comparison import Comparison, Metric
from psc_eval.statistics.estimate import Estimate

_LOSS = Metric("loss", lower_is_better=True)


def fetch_losses(connection: Connection, run: str) -> pd.DataFrame:
    return connection.execute(
        """SELECT map, split, loss, fold, coalesce("group", document, example) AS "group"
        FROM map_losses WHERE run = ?""",
        [run],
    ).df()


def map_estimates(losses: pd.DataFrame) -> Iterator[Estimate]:
    for (name, split), rows in losses.groupby(["map", "split"]):
        bootstrap = Bootstrap(rows["group"].to_numpy())
        outputs = {name: rows["loss"].to_numpy()}
        cross_validated = [name] if rows["fold"].notna().any() else []
        comparison = Comparison("map", _LOSS, bootstrap, outputs, cross_validated)
        yield replace(comparison.estimate(name), part=split, n=len(rows))
