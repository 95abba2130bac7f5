"""Computes the scores that the cache lacks, and gets them into the database whatever happens."""

import json
import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from uuid import uuid4

import pyarrow as pa

from psc_core import PscError, Score, Scorer, plugins
from psc_core.kit import (
    ENGLISH,
    NoDefaultError,
    Recipe,
    digest,
    encodable,
    lock,
    note,
    options_for_language,
    package_versions,
    progress,
    read_parquet,
    unknown,
    write_parquet,
)
from psc_eval.database.connection import Connection, LockedError, reading, writing

NO_VALUE = "No value: "
"""Opens the `error` of a score that is NULL for good, and so is not tried again."""
_WAYS = ("higher", "lower", "neither")
_CACHE_SCHEMA = pa.schema(
    {
        "key": pa.string(),
        "content": pa.string(),
        "metrics": pa.map_(pa.string(), pa.float64()),
        "error": pa.string(),
        "reply": pa.string(),
        "input_tokens": pa.int64(),
        "output_tokens": pa.int64(),
    }
)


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
    name: str
    scorer: Scorer
    settings: dict[str, Any]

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
        deciding = recipe.settings if scorer.settings is None else scorer.settings
        settings: dict[str, Any] = {"name": name, **deciding, "version": scorer.version}
        if recipe.files:
            settings["files"] = recipe.files
        return cls(name, scorer, settings)

    @property
    def key(self) -> str:
        return digest(self.settings)


def assign(connection: Connection, run: str, decoders: list[str], scoring: Scoring) -> list[str]:
    """Record that the decoders are scored this way. Returns all that have to be.

    A run has one meaning for each metric, so new settings hold for its other decoders too.
    """
    stale = connection.execute(
        """DELETE FROM _scorings WHERE run = $run AND scorer = $name
        AND (key <> $key OR decoder IN $decoders) RETURNING decoder""",
        {"run": run, "name": scoring.name, "key": scoring.key, "decoders": decoders},
    ).fetchall()
    if others := sorted({decoder for (decoder,) in stale} - set(decoders)):
        note(
            f"{scoring.name} has new settings, so these are scored again too: {', '.join(others)}."
        )
    decoders, own = decoders + others, [run, scoring.name]
    connection.execute("DELETE FROM _directions WHERE run = ? AND scorer = ?", own)
    for metric, better in scoring.scorer.better.items():
        if better not in _WAYS:
            raise unknown(f"entry in the `better` of {scoring.name}:", better, _WAYS)
        connection.execute("INSERT INTO _directions VALUES (?, ?, ?, ?)", [*own, metric, better])
    settings, packages = json.dumps(scoring.settings, default=str), json.dumps(package_versions())
    connection.execute(
        "INSERT INTO _scorings SELECT ?, unnest(?), ?, ?, ?, ?",
        [run, decoders, scoring.name, scoring.key, settings, packages],
    )
    return decoders


def drop_scores(connection: Connection, run: str, decoders: list[str], scoring: Scoring) -> None:
    connection.execute(
        """DELETE FROM _cache WHERE key = ?
        AND content IN (SELECT content FROM _predictions WHERE run = ? AND decoder IN ?)""",
        [scoring.key, run, decoders],
    )


def require_distinct_metrics(db: Path, run: str) -> None:
    """Two scorers' values under one name would be averaged."""
    with writing(db) as connection:
        twice = connection.execute(
            """SELECT metric, list(scorer ORDER BY scorer) FROM metrics WHERE run = ?
            GROUP BY metric HAVING count(*) > 1""",
            [run],
        ).fetchone()
        if twice:
            connection.execute(
                "DELETE FROM _scorings WHERE run = ? AND scorer IN ?", [run, twice[1]]
            )
    if twice:
        raise PscError(
            f"{' and '.join(twice[1])} both give a metric {twice[0]!r}. "
            "Evaluate again with one of them, and give the other a --run of its own."
        )


def unscored(db: Path, run: str, decoders: list[str], scoring: Scoring) -> pa.Table:
    with reading(db) as connection:
        return connection.sql(
            """SELECT DISTINCT content, text, reference, key IS NOT NULL AS tried FROM _predictions
            LEFT JOIN (FROM _cache WHERE key = ?) USING (content)
            WHERE run = ? AND decoder IN ? AND skipped IS NULL
                AND (key IS NULL OR NOT starts_with(error, ?))
            ORDER BY tried, reference, content""",
            params=[scoring.key, run, decoders, NO_VALUE],
        ).to_arrow_table()


def score_missing(db: Path, run: str, decoders: list[str], scoring: Scoring) -> None:
    missing, empty = unscored(db, run, decoders, scoring), 0
    errors, size = [], scoring.scorer.batch_size
    reasons: set[str] = set()
    with progress(scoring.name, len(missing)) as bar:
        for start in range(0, len(missing), size):
            batch = missing.slice(start, size).to_pydict()
            with bar.step(len(batch["text"])):
                scores = list(scoring.scorer.score(batch["text"], batch["reference"]))
            if len(scores) != len(batch["text"]):
                raise PscError(
                    f"{scoring.name} gave {len(scores)} scores for {len(batch['text'])} guesses."
                )
            _keep(db, scoring.key, batch["content"], scores)
            errors += [score.error for score in scores if score.error]
            reasons |= {score.reason for score in scores if score.reason}
            empty += sum(not one.error and None in _finite(one.values).values() for one in scores)
            # Guesses that failed before may be to blame themselves. With new ones, the scorer is.
            if not batch["tried"][0] and all(one.error and one.reply is None for one in scores):
                raise PscError(
                    f"{scoring.name} failed on all of {len(scores)} guesses: {errors[-1]}\n"
                    "Mend the cause and run again: only what is missing is scored."
                )
    if empty:
        count = f"{scoring.name} has no value for {empty:,} of {len(missing):,} guesses."
        note(" ".join([count, "They are NULL.", *sorted(reasons)[:1]]))
    if errors:
        note(
            f"{scoring.name} failed on {len(errors):,} of {len(missing):,} guesses ({errors[0]}). "
            "Their values are NULL. Run again to retry them."
        )


def _pending(db: Path) -> Path:
    return db.with_name(f"{db.name}.pending")


def _keep(db: Path, key: str, contents: list[str], scores: list[Score]) -> None:
    """To a file first. If the database is locked just now, they wait there."""
    rows = []
    for content, score in zip(contents, scores, strict=True):
        error = score.error
        if score.reason and not error:
            error = NO_VALUE + score.reason
        row = vars(score) | {"key": key, "content": content, "metrics": _finite(score.values)}
        row["error"] = encodable(error) if error else None
        row["reply"] = score.reply and encodable(score.reply)
        rows.append(row)
    with lock(_pending(db)):
        write_parquet(
            _pending(db) / f"{uuid4().hex}.parquet", pa.Table.from_pylist(rows, _CACHE_SCHEMA)
        )
    with suppress(LockedError):
        collect_pending(db, wait=0)


def _finite(values: Mapping[str, float | None]) -> dict[str, float | None]:
    return {name: v if v is not None and math.isfinite(v) else None for name, v in values.items()}


def collect_pending(db: Path, wait: float | None = None) -> None:
    """Move waiting scores into the cache, where they replace failures that got no further."""
    with writing(db, wait) as connection:
        files = sorted(_pending(db).glob("*.parquet"))
        for file in files:
            # Another process has just taken it in. Or it is damaged, and they are scored again.
            with suppress(PscError, ValueError):
                connection.register("waiting", read_parquet(file).cast(_CACHE_SCHEMA))
                connection.execute(
                    """DELETE FROM _cache USING waiting w
                    WHERE _cache.error IS NOT NULL
                    AND (w.error IS NULL OR w.reply IS NOT NULL OR _cache.reply IS NULL)
                    AND (_cache.key, _cache.content) = (w.key, w.content);
                    INSERT INTO _cache FROM waiting ANTI JOIN _cache USING (key, content)"""
                )
    with lock(_pending(db)):  # Nobody is writing now, so hidden files are only leftovers.
        for file in (*files, *_pending(db).glob(".*")):
            file.unlink(missing_ok=True)
        with suppress(OSError):
            _pending(db).rmdir()
