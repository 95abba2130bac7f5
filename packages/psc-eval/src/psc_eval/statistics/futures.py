"""What a run's rollouts show as a whole: when responses commit, and what comes back."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from psc_core.internal import COMMITTED, NOT_KNOWN, OutcomeCounts
from psc_eval.database.connection import Connection
from psc_eval.statistics.bootstrap import Bootstrap
from psc_eval.statistics.comparison import Comparison, Metric
from psc_eval.statistics.estimate import Estimate
from psc_eval.statistics.outcome_curves import (
    CurveTables,
    fetch_counts,
    has_moving_limit,
    outcome_of,
)

RETURN_METRICS = ("outcome_returns", "content_returns")
_MOSTLY_CUT_OFF = 0.5
"""With more of their rollouts cut off, responses are not said to commit early or late."""
_STEPS_OF_THE_WAY = 10
_BOUNDARIES = """
    WITH drawn AS (
        SELECT example, count(*) AS rollouts, count(*) FILTER (NOT finished) AS unfinished
        FROM _rollouts WHERE run = $run AND condition = 'plain' GROUP BY example
    )
    SELECT example, document, coalesce("group", document) AS "group", actual,
        coalesce(rollouts, 0) AS rollouts, coalesce(unfinished, 0) AS unfinished
    FROM _futures LEFT JOIN drawn USING (example) WHERE run = $run ORDER BY "row" """
_RETURNS = """
    SELECT example, condition, avg(outcome_returns::INTEGER) AS outcome_returns,
        avg(content_returns::INTEGER) AS content_returns
    FROM _returns WHERE run = ? GROUP BY ALL ORDER BY ALL"""


@dataclass(frozen=True)
class RunFutures:
    """All that is read of a run's rollouts, so that the database is closed before the slow part."""

    outcome: str | None
    """None if the run has no rollouts."""
    has_moving_limit: bool
    """Whether `--max-new-tokens` gave each rollout as many tokens."""
    counts: list[OutcomeCounts]
    boundaries: pd.DataFrame
    """By example, with its numbers of plain `rollouts` and of `unfinished` ones."""
    returns: pd.DataFrame
    """The share of each of `RETURN_METRICS` at each boundary, under each condition."""


@dataclass(frozen=True)
class _Share(Metric):
    """A mean of values between 0 and 1, whose interval stays open even if all of them are equal."""

    def highest_lower_bound(self, bootstrap: Bootstrap, counted: np.ndarray) -> float | None:
        groups = bootstrap.count_groups(counted)
        return 0.025 ** (1 / groups) if groups else None  # By Clopper and Pearson.


def fetch_futures(connection: Connection, run: str) -> RunFutures:
    return RunFutures(
        outcome=outcome_of(connection, run),
        has_moving_limit=has_moving_limit(connection, run),
        counts=fetch_counts(connection, run),
        boundaries=connection.execute(_BOUNDARIES, {"run": run}).df().set_index("example"),
        returns=connection.execute(_RETURNS, [run]).df(),
    )


def futures_estimates(futures: RunFutures, curves: CurveTables | None) -> list[Estimate]:
    estimates = list(_unfinished(futures.boundaries))
    if curves:
        estimates += _commitments(futures.boundaries, curves.commitments.to_pandas())
        estimates += _effects(futures.boundaries, curves.effects.to_pandas())
    if not futures.returns.empty:
        estimates += _returns(futures, _open_examples(futures.boundaries, curves))
    return [replace(estimate, target=futures.outcome) for estimate in estimates]


def _share(method: str, metric: str, values: np.ndarray, bootstrap: Bootstrap) -> Estimate:
    outputs = {method: values.astype(float)}
    return Comparison("futures", _Share(metric), bootstrap, outputs).estimate(method)


def _unfinished(boundaries: pd.DataFrame) -> Iterator[Estimate]:
    """Yield the chance that a rollout is cut off, in which each boundary counts once."""
    drawn = boundaries[boundaries["rollouts"] > 0]
    if not drawn.empty:
        shares = (drawn["unfinished"] / drawn["rollouts"]).to_numpy()
        yield _share("boundaries", "unfinished", shares, Bootstrap(drawn["group"].to_numpy()))


def _commitments(boundaries: pd.DataFrame, commitments: pd.DataFrame) -> Iterator[Estimate]:
    """Yield when the responses commit. One that was cut off had no outcome to commit to."""
    known = commitments[_is_known(commitments["outcome"])]
    drawn = boundaries[boundaries["document"].isin(known["document"])]
    if known.empty or (drawn["unfinished"] / drawn["rollouts"]).mean() > _MOSTLY_CUT_OFF:
        return
    groups = boundaries.groupby("document")["group"].first()[known["document"]]
    bootstrap = Bootstrap(groups.to_numpy())

    def share(metric: str, values: np.ndarray) -> Estimate:
        estimate = _share("responses", metric, values, bootstrap)
        return replace(estimate, documents=len(known), left_out=len(commitments) - len(known))

    # A response that has not committed at any boundary does so by ending.
    progress = known["progress"].fillna(1).to_numpy()
    yield replace(share("commitment_point", progress), median=float(np.median(progress)))
    yield share("committed_from_start", (known["units"] == 0).to_numpy())
    yield share("never_committed", known["example"].isna().to_numpy())
    for step in range(_STEPS_OF_THE_WAY + 1):
        way = step / _STEPS_OF_THE_WAY
        yield replace(share("committed_by", (known["progress"] <= way).to_numpy()), x=way)


def _is_known(outcomes: pd.Series) -> pd.Series:
    return outcomes.notna() & ~outcomes.isin(NOT_KNOWN)


def _effects(boundaries: pd.DataFrame, effects: pd.DataFrame) -> Iterator[Estimate]:
    """Yield the share of the units that have a significant effect on any outcome."""
    has_effect = effects.groupby("example")["significant"].any()
    if not has_effect.empty:
        bootstrap = Bootstrap(boundaries["group"][has_effect.index].to_numpy())
        yield _share("units", "with_effect", has_effect.to_numpy(), bootstrap)


def _open_examples(boundaries: pd.DataFrame, curves: CurveTables | None) -> set[str]:
    """Return the boundaries at which the outcome that followed was not yet settled."""
    if curves is None:
        return set()
    points = curves.curves.select(["example", "outcome", "probability"]).to_pandas()
    is_actual = points["outcome"] == points["example"].map(boundaries["actual"])
    is_open = is_actual & _is_known(points["outcome"]) & (points["probability"] < COMMITTED)
    return set(points["example"][is_open])


def _returns(futures: RunFutures, open_examples: set[str]) -> Iterator[Estimate]:
    """Yield how often things come back, on the boundaries that have every condition."""
    for metric in RETURN_METRICS:
        shares = futures.returns.pivot(index="example", columns="condition", values=metric)
        shares = shares.dropna(axis="columns", how="all")
        if "perturbed" not in shares:
            continue
        paired = shares.dropna()
        if metric == "outcome_returns":
            paired = paired[_is_known(futures.boundaries["actual"][paired.index])]
        parts = {"all": paired, "open": paired[paired.index.isin(open_examples)]}
        for part, rows in parts.items():
            for estimate in _compare_conditions(metric, rows, futures.boundaries):
                yield replace(estimate, part=part, left_out=len(shares) - len(rows))


def _compare_conditions(
    metric: str, shares: pd.DataFrame, boundaries: pd.DataFrame
) -> Iterator[Estimate]:
    if shares.empty:
        return
    comparison = Comparison(
        "futures",
        _Share(metric),
        Bootstrap(boundaries["group"][shares.index].to_numpy()),
        {condition: shares[condition].to_numpy(float) for condition in shares},
    )
    for condition in shares:
        yield comparison.estimate(condition)
        if condition != "perturbed":
            yield comparison.contrast("perturbed", condition)
