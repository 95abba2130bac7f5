"""The effects of pushing the stream along a forecast's direction, and along random ones."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import pandas as pd

from psc_eval.database.connection import Connection
from psc_eval.statistics.bootstrap import Bootstrap
from psc_eval.statistics.comparison import Comparison, Metric
from psc_eval.statistics.estimate import Estimate

_PUSHES = "SELECT * EXCLUDE (text) FROM _steering WHERE run = ? ORDER BY example"
_PAIRS = """
    WITH directions AS (FROM methods WHERE run = $run AND kind = 'steering')
    SELECT target, pushed.name AS direction, unpushed.name AS other
    FROM directions pushed JOIN directions unpushed USING (target)
    WHERE unpushed.role = 'blank'
    UNION ALL
    -- A push down is recorded as a control of the same push up, with the role `other`.
    SELECT target, method, control FROM controls
    WHERE run = $run AND kind = 'steering' AND role = 'other'
    ORDER BY ALL"""


@dataclass(frozen=True)
class RunSteering:
    pushes: pd.DataFrame
    """The outcome of each rollout of each example, after a push in each direction."""
    pairs: pd.DataFrame
    """What to contrast: each push with no push, and each push up with the same push down."""


def fetch_steering(connection: Connection, run: str) -> RunSteering:
    return RunSteering(
        pushes=connection.execute(_PUSHES, [run]).df(),
        pairs=connection.execute(_PAIRS, {"run": run}).df(),
    )


def steering_estimates(steering: RunSteering) -> Iterator[Estimate]:
    for target, pushes in steering.pushes.groupby("target"):
        pairs = steering.pairs[steering.pairs["target"] == target]
        for estimate in _effects(pushes, pairs):
            yield replace(estimate, target=target)


def _effects(pushes: pd.DataFrame, pairs: pd.DataFrame) -> Iterator[Estimate]:
    """Yield one target's estimates, on the examples that have an outcome in every direction."""
    # A boundary's rollouts estimate its mean outcome, which for a class is its probability.
    rollouts = pushes.groupby(["example", "group", "direction"])["value"]
    means = rollouts.mean().where(rollouts.count() == rollouts.size())
    outcomes = means.unstack("direction").dropna()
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
    for direction, other in zip(pairs["direction"], pairs["other"], strict=True):
        yield comparison.contrast(direction, other)
