"""A run's scores as arrays, ready for statistics."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from psc_eval.database.connection import Connection
from psc_eval.statistics.bootstrap import Bootstrap


@dataclass(frozen=True)
class ScoreTable:
    """The examples at one `condition` and `x`. Outside a probe, that is the whole run."""

    point: dict[str, str | float | None]
    examples: pd.DataFrame
    """With each one's `document`, `group`, `kind` and `repeats`."""
    decoders: list[str]
    metrics: list[str]
    asked: np.ndarray
    """`[examples, decoders]`"""
    answered: np.ndarray
    values: np.ndarray
    """`[examples, decoders, metrics]`: the mean of the samples, or NaN."""
    best: np.ndarray
    failed: np.ndarray
    cheats: dict[str, int]
    """The `k` of each decoder that lies on the curve of cheats."""
    shuffled: set[str]
    better: dict[str, str]

    @cached_property
    def bootstrap(self) -> Bootstrap:
        return Bootstrap(self.examples["group"].to_numpy())


def fetch_frames(connection: Connection, run: str) -> list[pd.DataFrame]:
    """What `score_tables` needs, so that the database can be closed before the slow part."""
    queries = (
        """SELECT condition, x, example, decoder, bool_or(skipped IS NULL) AS answered,
            max(document) AS document, max("group") AS "group", max(kind) AS kind,
            bool_or(repeats)::INTEGER AS repeats
        FROM predictions WHERE run = ? GROUP BY condition, x, example, decoder""",
        "FROM _example_scores WHERE run = ?",
        "SELECT decoder, k, shuffle FROM decoders WHERE run = ?",
        "SELECT metric, better FROM metrics WHERE run = ?",
    )
    return [connection.execute(sql, [run]).df() for sql in queries]


def score_tables(
    answers: pd.DataFrame, scores: pd.DataFrame, records: pd.DataFrame, ways: pd.DataFrame
) -> Iterator[ScoreTable]:
    cheats = records.set_index("decoder")["k"].dropna().astype(int).to_dict()
    shuffled = set(records["decoder"][records["shuffle"].notna()])
    better = dict(zip(ways["metric"], ways["better"], strict=True))
    scored = dict(_by_point(scores))
    for (condition, x), asked in _by_point(answers):
        found = scored.get((condition, x), scores[:0])
        # A table from elsewhere may lack these columns, so any decoder's row may supply them.
        examples = asked.sort_values("kind", key=lambda kind: kind != "first").groupby("example")
        examples = examples[["document", "group", "kind", "repeats"]].first()
        examples["document"] = (
            examples["document"].astype(object).fillna(examples.index.to_series())
        )
        examples["group"] = examples["group"].astype(object).fillna(examples["document"])
        decoders, metrics = (
            pd.Index(sorted(one.unique())) for one in (asked.decoder, found.metric)
        )
        given, answered = np.zeros((2, len(examples), len(decoders)), bool)
        at = examples.index.get_indexer(asked.example), decoders.get_indexer(asked.decoder)
        given[at], answered[at] = True, asked.answered
        cubes = np.full((3, *answered.shape, len(metrics)), np.nan)
        at = examples.index.get_indexer(found.example), decoders.get_indexer(found.decoder)
        for cube, column in zip(cubes, ("value", "best", "failed"), strict=True):
            cube[*at, metrics.get_indexer(found.metric)] = found[column].astype(float)
        values, best, failed = cubes
        point = {"condition": condition, "x": x}
        yield ScoreTable(
            point,
            examples,
            list(decoders),
            list(metrics),
            given,
            answered,
            values,
            best,
            failed,
            cheats,
            shuffled,
            better,
        )


def _by_point(frame: pd.DataFrame) -> Iterator[tuple[tuple, pd.DataFrame]]:
    for point, rows in frame.groupby(["condition", "x"], dropna=False):
        yield tuple(None if pd.isna(part) else part for part in point), rows
