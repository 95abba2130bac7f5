"""Records which scorer each decoder is scored by, and computes the scores that the cache lacks."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import pyarrow as pa

from psc_core import PscError, Score, Scorer, plugins
from psc_core.internal import ENGLISH, NoDefaultError, options_for_language, package_versions
from psc_core.kit import Recipe, digest, note, progress, unknown
from psc_eval.database.connection import Connection, reading, writing
from psc_eval.database.pending_scores import NO_VALUE, finite_values, save_scores

_DIRECTIONS = ("higher", "lower", "neither")


class _Unscored(Scorer):
    """Stands in for a scorer that has no model for the language of the references."""

    batch_size = 65536

    def __init__(self, name: str, reason: str) -> None:
        self.better = getattr(plugins().find("scorer", name).load(), "better", {})
        self._score = Score(dict.fromkeys(self.better or [name]), reason=reason)

    def score(self, texts: Sequence[str], references: Sequence[str]) -> list[Score]:
        return [self._score] * len(texts)


@dataclass(frozen=True)
class Scoring:
    """A scorer, with the settings that decide its scores."""

    name: str
    scorer: Scorer
    settings: dict[str, Any]
    against_rollouts: bool = False
    max_rollouts: int | None = None
    """The most rollouts that it scores a guess against, or None for all."""

    @classmethod
    def of(
        cls, name: str, options: Mapping[str, Any], device: str, language: str = ENGLISH
    ) -> "Scoring":
        """Build a scorer with the user's options, and the defaults for the language."""
        try:
            options = options_for_language("scorer", name, options, language)
        except NoDefaultError as error:
            Recipe.of("scorer", name, options)  # A misspelt option is still an error.
            return cls(name, _Unscored(name, str(error)), {"name": name, "no_model_for": language})
        recipe = Recipe.of("scorer", name, options)
        scorer = recipe.build_on(device)
        decisive = recipe.settings if scorer.settings is None else scorer.settings
        settings: dict[str, Any] = {"name": name, **decisive, "version": scorer.version}
        if recipe.files:
            settings["files"] = recipe.files
        return cls(name, scorer, settings)

    @property
    def key(self) -> str:
        """What its scores are cached under."""
        return digest(self.settings)

    def with_rollouts(self, most: int | None) -> "Scoring":
        """Score against rollouts: at most so many, or by default as many as the scorer takes."""
        return replace(self, against_rollouts=True, max_rollouts=most or self.scorer.max_rollouts)

    @property
    def record(self) -> dict[str, Any]:
        """Its settings as a run shows them. A pair's score does not depend on what is added."""
        if not self.against_rollouts:
            return self.settings
        return self.settings | {"against": "rollouts", "max_rollouts": self.max_rollouts}


def assign(connection: Connection, run: str, decoders: list[str], scoring: Scoring) -> list[str]:
    """Record that the decoders are scored this way, and return all that have to be scored.

    A run has one meaning for each metric, so new settings hold for its other decoders too.
    """
    stale = connection.execute(
        """DELETE FROM _scorings WHERE run = $run AND scorer = $name
        AND (key <> $key OR max_rollouts IS DISTINCT FROM $most OR decoder IN $decoders)
        RETURNING decoder""",
        {
            "run": run,
            "name": scoring.name,
            "key": scoring.key,
            "most": scoring.max_rollouts,
            "decoders": decoders,
        },
    ).fetchall()
    others = sorted({decoder for (decoder,) in stale} - set(decoders))
    if others:
        note(
            f"{scoring.name} has new settings, so these are scored again too: {', '.join(others)}."
        )
    decoders = decoders + others
    _record_directions(connection, run, scoring)
    settings = json.dumps(scoring.record, default=str)
    packages = json.dumps(package_versions())
    references = [scoring.against_rollouts, scoring.max_rollouts]
    connection.execute(
        "INSERT INTO _scorings SELECT ?, unnest(?), ?, ?, ?, ?, ?, ?",
        [run, decoders, scoring.name, scoring.key, settings, packages, *references],
    )
    return decoders


def _record_directions(connection: Connection, run: str, scoring: Scoring) -> None:
    connection.execute("DELETE FROM _directions WHERE run = ? AND scorer = ?", [run, scoring.name])
    for metric, better in scoring.scorer.better.items():
        if better not in _DIRECTIONS:
            raise unknown(f"entry in the `better` of {scoring.name}:", better, _DIRECTIONS)
        row = [run, scoring.name, metric, better]
        connection.execute("INSERT INTO _directions VALUES (?, ?, ?, ?)", row)


def drop_scores(connection: Connection, run: str, decoders: list[str], scoring: Scoring) -> None:
    """Remove a scorer's cached scores of the decoders' guesses."""
    connection.execute(
        """DELETE FROM _cache WHERE key = $key AND content IN (
            SELECT content FROM _pairs WHERE run = $run AND key = $key AND decoder IN $decoders
        )""",
        {"key": scoring.key, "run": run, "decoders": decoders},
    )


def require_distinct_metrics(db: Path, run: str) -> None:
    """Refuse two scorers that give a metric of one name, since their values would be averaged."""
    with writing(db) as connection:
        clash = connection.execute(
            """SELECT metric, list(scorer ORDER BY scorer) FROM metrics WHERE run = ?
            GROUP BY metric HAVING count(*) > 1""",
            [run],
        ).fetchone()
        if clash is None:
            return
        metric, scorers = clash
        connection.execute("DELETE FROM _scorings WHERE run = ? AND scorer IN ?", [run, scorers])
    # Outside the transaction, which an error would roll back.
    raise PscError(
        f"{' and '.join(scorers)} both give a metric {metric!r}. "
        "Evaluate again with one of them, and give the other a --run of its own."
    )


def unscored(db: Path, run: str, decoders: list[str], scoring: Scoring) -> pa.Table:
    """Return the distinct pairs that have no score or a failed one, the untried ones first.

    Pairs that share a text stand together, so that a scorer need not read it twice.
    """
    with reading(db) as connection:
        return connection.sql(
            """SELECT content, text, reference, cached.key IS NOT NULL AS tried
            FROM _pairs pair LEFT JOIN (FROM _cache WHERE key = $key) cached USING (content)
            WHERE run = $run AND pair.key = $key AND decoder IN $decoders
                AND (cached.key IS NULL OR NOT starts_with(error, $no_value))
            GROUP BY content, text, reference, tried
            ORDER BY tried, min(example) FILTER (rollout IS NOT NULL), reference, content""",
            params={"key": scoring.key, "run": run, "decoders": decoders, "no_value": NO_VALUE},
        ).to_arrow_table()


def score_missing(db: Path, run: str, decoders: list[str], scoring: Scoring) -> None:
    """Score the decoders' guesses that the cache lacks, saving each batch as it is done."""
    missing = unscored(db, run, decoders, scoring)
    batch_size = scoring.scorer.batch_size
    noun = "pairs of a guess and a rollout" if scoring.against_rollouts else "guesses"
    errors: list[str] = []
    reasons: set[str] = set()
    without_value = 0
    with progress(scoring.name, len(missing)) as bar:
        for start in range(0, len(missing), batch_size):
            batch = missing.slice(start, batch_size).to_pydict()
            with bar.step(len(batch["text"])):
                scores = _score_batch(scoring, batch["text"], batch["reference"])
            save_scores(db, scoring.key, batch["content"], scores)
            for score in scores:
                if score.reason:
                    reasons.add(score.reason)
                if score.error:
                    errors.append(score.error)
                elif None in finite_values(score.values).values():
                    without_value += 1
            # Guesses that failed before may be to blame themselves. With new ones, the scorer is.
            is_first_try = not batch["tried"][0]
            if is_first_try and all(score.error and score.reply is None for score in scores):
                raise PscError(
                    f"{scoring.name} failed on all of {len(scores)} {noun}: {errors[-1]}\n"
                    "Mend the cause and run again: only what is missing is scored."
                )
    if without_value:
        count = f"{scoring.name} has no value for {without_value:,} of {len(missing):,} {noun}."
        note(" ".join([count, "They are NULL.", *sorted(reasons)[:1]]))
    if errors:
        note(
            f"{scoring.name} failed on {len(errors):,} of {len(missing):,} {noun} ({errors[0]}). "
            "Their values are NULL. Run again to retry them."
        )


def _score_batch(scoring: Scoring, texts: list[str], references: list[str]) -> list[Score]:
    scores = list(scoring.scorer.score(texts, references))
    if len(scores) != len(texts):
        raise PscError(f"{scoring.name} gave {len(scores)} scores for {len(texts)} guesses.")
    return scores
