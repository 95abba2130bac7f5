"""Paired differences between two runs that are about the same text."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import product

import pandas as pd

from psc_eval.database.connection import Connection
from psc_eval.statistics.bootstrap import Bootstrap
from psc_eval.statistics.comparison import Comparison, Metric
from psc_eval.statistics.estimate import Estimate
from psc_eval.statistics.forecast_pairs import ForecastPair, fetch_pairs, pair_contrasts
from psc_eval.statistics.score_table import by_point

_SAME_TEXT = 0.9
"""The share of their common ids at which two runs must have the same reference. Two models that
answer the same prompts have the same ids too, and by chance some of the same headings."""
_SIDES = ("", "_other")
_PARTNERS = """
    WITH texts AS (
        SELECT DISTINCT run, example, condition, x, md5(trim(reference)) AS reference
        FROM _predictions WHERE run = $run OR run NOT IN (SELECT run FROM _unfinished)
    )
    SELECT theirs.run
    FROM texts ours JOIN texts theirs ON ours.example = theirs.example
        AND ours.condition IS NOT DISTINCT FROM theirs.condition
        AND ours.x IS NOT DISTINCT FROM theirs.x
    WHERE ours.run = $run AND theirs.run <> $run
    GROUP BY theirs.run
    HAVING avg((ours.reference = theirs.reference)::INTEGER) >= $share
    ORDER BY theirs.run"""
_SCORES = """
    SELECT decoder, metric, better, scores.condition, scores.x, scores.example, reference,
        "group", value, key || coalesce(_scorings.settings ->> 'against', '') AS key,
        decoder IN (
            SELECT decoder FROM _predictions WHERE run = $run AND fold IS NOT NULL
        ) AS cross_validated
    FROM (FROM _example_scores WHERE run = $run AND value IS NOT NULL) scores
    JOIN metrics USING (run, metric)
    JOIN _scorings USING (run, decoder, scorer)
    JOIN (
        SELECT example, condition, x, md5(trim(max(reference))) AS reference,
            coalesce(max("group"), max(document), example) AS "group"
        FROM predictions WHERE run = $run GROUP BY example, condition, x
    ) examples ON examples.example = scores.example
        AND examples.condition IS NOT DISTINCT FROM scores.condition
        AND examples.x IS NOT DISTINCT FROM scores.x"""


@dataclass(frozen=True)
class Partners:
    """What a run can be paired with in the finished runs of its database."""

    scores: dict[str, pd.DataFrame]
    """By run, its own scores and those of each run on the same text, if there is any."""
    forecasts: list[ForecastPair]


def fetch_partners(connection: Connection, run: str) -> Partners:
    if not connection.execute("FROM _sources WHERE run <> ? LIMIT 1", [run]).fetchall():
        return Partners({}, [])
    return Partners(_fetch_scores(connection, run), fetch_pairs(connection, run))


def _fetch_scores(connection: Connection, run: str) -> dict[str, pd.DataFrame]:
    rows = connection.execute(_PARTNERS, {"run": run, "share": _SAME_TEXT}).fetchall()
    if not rows:
        return {}
    names = [run, *(partner for (partner,) in rows)]
    return {name: connection.execute(_SCORES, {"run": name}).df() for name in names}


def run_contrasts(run: str, partners: Partners) -> Iterator[Estimate]:
    yield from _decoder_contrasts(run, partners.scores)
    for pair in partners.forecasts:
        yield from pair_contrasts(pair)


def _decoder_contrasts(run: str, scores: dict[str, pd.DataFrame]) -> Iterator[Estimate]:
    """Contrast the decoders of the same name, and every pair of those that have no namesake."""
    by_run = {name: dict(iter(rows.groupby("decoder"))) for name, rows in scores.items()}
    ours = by_run.pop(run, {})
    for other_run, theirs in by_run.items():
        pairs = [(name, name) for name in ours if name in theirs]
        pairs += product(ours.keys() - theirs.keys(), theirs.keys() - ours.keys())
        for decoder, other in pairs:
            for contrast in _contrasts(ours[decoder], theirs[other]):
                yield replace(contrast, method=decoder, other=other, other_run=other_run)


def _contrasts(ours: pd.DataFrame, theirs: pd.DataFrame) -> Iterator[Estimate]:
    # `key` stands for a scorer's settings, so two cosines of different encoders are not paired.
    same = ["metric", "key", "condition", "x", "example", "reference"]
    joined = ours.merge(theirs, "outer", same, suffixes=_SIDES)
    for (metric, _), rows_of_metric in joined.groupby(["metric", "key"]):
        for (condition, x), rows in by_point(rows_of_metric):
            paired = rows.dropna(subset=["value", "value_other"])
            if paired.empty:
                continue
            # The coarser grouping, so that the interval does not depend on which run came first.
            groups = min(paired["group"], paired["group_other"], key=pd.Series.nunique)
            comparison = Comparison(
                "decoder",
                Metric(metric, lower_is_better=paired["better"].iloc[0] == "lower"),
                Bootstrap(groups.to_numpy()),
                {column: paired[column].to_numpy(float) for column in ("value", "value_other")},
                [f"value{side}" for side in _SIDES if paired[f"cross_validated{side}"].any()],
            )
            contrast = comparison.contrast("value", "value_other")
            yield replace(contrast, condition=condition, x=x, left_out=len(rows) - len(paired))
