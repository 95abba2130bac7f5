"""The effects of pushing the stream along a forecast's direction, and along random ones."""

from collections.abc import Iterator
from dataclasses import replace

import pandas as pd

from psc_eval.database.connection import Connection
from psc_eval.statistics.bootstrap import Bootstrap
from psc_eval.statistics.comparison import Comparison, Metric
from psc_eval.statistics.estimate import Estimate


def fetch_steering(connection: Connection, run: str) -> pd.DataFrame:
    sql = "SELECT * EXCLUDE (text) FROM _steering WHERE run = ? ORDER BY example"
    return connection.execute(sql, [run]).df()


def steering_estimates(steering: pd.DataFrame) -> Iterator[Estimate]:
    for target, pushes in steering.groupby("target"):
        for estimate in _effects(pushes):
            yield replace(estimate, target=target)


def _effects(pushes: pd.DataFrame) -> Iterator[Estimate]:
    """Contrast each push with no push, and each push up with the same push down."""
    outcomes = pushes.pivot(index=["example", "group"], columns="direction", values="value")
    outcomes = outcomes.dropna()
    if outcomes.empty:
        return
    comparison = Comparison(
        "steering",
        Metric(pushes["outcome"].iloc[0]),
        Bootstrap(outcomes.index.get_level_values("group").to_numpy()),
        {direction: outcomes[direction].to_numpy(float) for direction in outcomes},
    )
    for direction in outcomes:
        mean = comparison.estimate(direction)
        finished = pushes["finished"][pushes["direction"] == direction].mean()
        yield mean
        yield replace(mean, statistic="cut_off", value=1 - finished, ci_low=None, ci_high=None)
        yield comparison.contrast(direction, "none")
        if direction.endswith("up"):
            yield comparison.contrast(direction, direction.removesuffix("up") + "down")
