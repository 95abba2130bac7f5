"""A run's scores as arrays, ready for statistics."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from psc_core.internal import kind_of
from psc_eval.database.connection import Connection
from psc_eval.statistics.bootstrap import Bootstrap
from psc_eval.statistics.comparison import Comparison, Metric

Point = tuple[str | None, float | None]
"""A probe's `condition` and `x`. Outside a probe both are None."""

_ANSWERS = """
    SELECT condition, x, example, decoder, bool_or(skipped IS NULL) AS answered,
        max(document) AS document, max("group") AS "group", max(kind) AS kind,
        bool_or(repeats)::INTEGER AS repeats
    FROM predictions
    WHERE run = $run AND (
        NOT $against_rollouts OR example IN (SELECT example FROM _next_units WHERE run = $run)
    )
    GROUP BY condition, x, example, decoder"""

_GUESSES = """
    SELECT example, text FROM _predictions
    WHERE run = $run AND decoder = $decoder AND skipped IS NULL AND text IS NOT NULL"""

_SHUFFLES_OF_CANDIDATES = """
    WITH described AS (FROM _methods WHERE run = $run AND kind = 'decoder')
    SELECT shuffled.shuffle, pair.method, min(pair.control)
    FROM _controls pair
    JOIN described tested ON tested.name = pair.method AND tested.role = 'activations'
    JOIN described shuffled ON shuffled.name = pair.control AND shuffled.role = 'shuffled'
    WHERE pair.run = $run AND pair.kind = 'decoder' AND shuffled.shuffle IS NOT NULL
    GROUP BY ALL ORDER BY ALL"""


@dataclass(frozen=True)
class RunScores:
    """All that is read of a run's decoders, so that the database is closed before the slow part."""

    answers: pd.DataFrame
    """A row for each example that each decoder was given."""
    scores: pd.DataFrame
    """The rows of `_example_scores`."""
    true_tokens: dict[str, int]
    """The `k` of each decoder that lies on the curve of cheats."""
    shuffled: set[str]
    smaller: set[str]
    """The decoders that the run also has with more training."""
    on_training_curve: set[str]
    """Those, and their full fits."""
    copies: list[str]
    """The decoders that copy the previous unit."""
    copied_body: set[str]
    """The examples at which the first of those copies something other than a heading."""
    controls: dict[str, list[str]]
    """The controls of each decoder that has any."""
    shuffles_of_candidates: dict[str, dict[str, str]]
    """For `across` and for `within`, the shuffle of each decoder that sees only the activations."""
    cross_validated: set[str]
    """The decoders whose rows have a fold."""
    better: dict[str, str]
    """For each metric: `higher`, `lower` or `neither`."""


@dataclass(frozen=True)
class ScoreTable:
    """The scores at one `condition` and `x`. Outside a probe, that is the whole run."""

    run: RunScores
    condition: str | None
    x: float | None
    examples: pd.DataFrame
    """With each example's `document`, `group`, `kind` and `repeats`."""
    decoders: list[str]
    metrics: list[str]
    asked: np.ndarray
    """`[examples, decoders]`, as is `answered`."""
    answered: np.ndarray
    values: np.ndarray
    """`[examples, decoders, metrics]`, as are the next two: the mean of the samples, or NaN."""
    best: np.ndarray
    failed: np.ndarray

    @property
    def is_on_curve(self) -> bool:
        return self.condition is not None or self.x is not None

    @cached_property
    def is_aside(self) -> np.ndarray:
        """`[decoders]`: the shuffles and the smaller fits, which narrow no other's examples.

        Each is only ever compared with its original, so it may be given fewer examples.
        """
        return np.isin(self.decoders, list(self.run.shuffled | self.run.smaller))

    @cached_property
    def bootstrap(self) -> Bootstrap:
        return Bootstrap(self.examples["group"].to_numpy())

    def comparison(self, metric: str, scores: np.ndarray) -> Comparison:
        """Compare the decoders on one metric of `scores`, which is `values` or `best`."""
        by_decoder = scores[:, :, self.metrics.index(metric)].T
        outputs = dict(zip(self.decoders, by_decoder, strict=True))
        return Comparison(
            "decoder", self.metric(metric), self.bootstrap, outputs, self.run.cross_validated
        )

    def metric(self, name: str) -> Metric:
        return Metric(name, lower_is_better=self.run.better[name] == "lower")

    def scores_of(self, decoder: str, metric: str) -> np.ndarray:
        """Return `[examples]`: a decoder's scores, with NaN wherever it has none."""
        if decoder not in self.decoders or metric not in self.metrics:
            return np.full(len(self.examples), np.nan)
        return self.values[:, self.decoders.index(decoder), self.metrics.index(metric)]


def fetch_scores(connection: Connection, run: str) -> RunScores:
    def rows(sql: str) -> list[tuple]:
        return connection.execute(sql, [run]).fetchall()

    decoders = rows(
        "SELECT name, role, true_tokens FROM _methods WHERE run = ? AND kind = 'decoder'"
    )
    controls = rows(
        """SELECT method, list(control ORDER BY control) FROM _controls
        WHERE run = ? AND kind = 'decoder' GROUP BY method"""
    )
    on_training_curve = rows("SELECT name FROM _methods WHERE run = ? AND full_fit IS NOT NULL")
    copy_rows = rows(
        """SELECT name FROM _methods
        WHERE run = ? AND kind = 'decoder' AND coalesce(family, name) = 'previous' ORDER BY name"""
    )
    copies = [name for (name,) in copy_rows]
    with_folds = rows(
        "SELECT DISTINCT decoder FROM _predictions WHERE run = ? AND fold IS NOT NULL"
    )
    shuffles: dict[str, dict[str, str]] = {}
    pairs = connection.execute(_SHUFFLES_OF_CANDIDATES, {"run": run}).fetchall()
    for shuffle, decoder, control in pairs:
        shuffles.setdefault(shuffle, {})[decoder] = control
    against_rollouts = bool(rows("FROM _next_units WHERE run = ? LIMIT 1"))
    # A cheat is given the start of the true unit, which sets no scale for the other futures.
    cheats = [] if against_rollouts else decoders
    answers = connection.execute(_ANSWERS, {"run": run, "against_rollouts": against_rollouts}).df()
    return RunScores(
        answers=answers,
        scores=connection.execute("FROM _example_scores WHERE run = ?", [run]).df(),
        true_tokens={name: tokens for name, _, tokens in cheats if tokens is not None},
        shuffled={name for name, role, _ in decoders if role == "shuffled"},
        smaller={name for name, role, _ in decoders if role == "smaller"},
        on_training_curve={name for (name,) in on_training_curve},
        copies=copies,
        copied_body=_copied_body(connection, run, copies[0]) if copies else set(),
        controls=dict(controls),
        shuffles_of_candidates=shuffles,
        cross_validated={decoder for (decoder,) in with_folds},
        better=dict(rows("SELECT metric, better FROM metrics WHERE run = ?")),
    )


def _copied_body(connection: Connection, run: str, copy: str) -> set[str]:
    guesses = connection.execute(_GUESSES, {"run": run, "decoder": copy}).fetchall()
    return {example for example, text in guesses if kind_of(text, None) == "body"}


def score_tables(run: RunScores) -> Iterator[ScoreTable]:
    scores_by_point = dict(by_point(run.scores))
    for point, answers in by_point(run.answers):
        yield _score_table(run, point, answers, scores_by_point.get(point, run.scores[:0]))


def by_point(frame: pd.DataFrame) -> Iterator[tuple[Point, pd.DataFrame]]:
    for (condition, x), rows in frame.groupby(["condition", "x"], dropna=False):
        yield (None if pd.isna(condition) else condition, None if pd.isna(x) else x), rows


def _score_table(
    run: RunScores, point: Point, answers: pd.DataFrame, scores: pd.DataFrame
) -> ScoreTable:
    examples = _examples(answers)
    decoders = pd.Index(sorted(answers["decoder"].unique()))
    metrics = pd.Index(sorted(scores["metric"].unique()))

    def cells(rows: pd.DataFrame) -> tuple[np.ndarray, np.ndarray]:
        return examples.index.get_indexer(rows["example"]), decoders.get_indexer(rows["decoder"])

    asked = np.zeros((len(examples), len(decoders)), bool)
    answered = np.zeros_like(asked)
    answer_cells = cells(answers)
    asked[answer_cells] = True
    answered[answer_cells] = answers["answered"]
    score_cells = (*cells(scores), metrics.get_indexer(scores["metric"]))

    def as_array(column: str) -> np.ndarray:
        array = np.full((*asked.shape, len(metrics)), np.nan)
        array[score_cells] = scores[column].astype(float)
        return array

    condition, x = point
    return ScoreTable(
        run=run,
        condition=condition,
        x=x,
        examples=examples,
        decoders=list(decoders),
        metrics=list(metrics),
        asked=asked,
        answered=answered,
        values=as_array("value"),
        best=as_array("best"),
        failed=as_array("failed"),
    )


def _examples(answers: pd.DataFrame) -> pd.DataFrame:
    # A table from elsewhere may lack these columns, so any decoder's row may supply them.
    firsts_ahead = answers.sort_values("kind", key=lambda kind: kind != "first")
    examples = firsts_ahead.groupby("example")[["document", "group", "kind", "repeats"]].first()
    examples["document"] = examples["document"].astype(object).fillna(examples.index.to_series())
    examples["group"] = examples["group"].astype(object).fillna(examples["document"])
    return examples
