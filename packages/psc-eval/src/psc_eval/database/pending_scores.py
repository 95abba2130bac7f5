"""Gets scores into the cache by way of files, in which they wait while the database is locked."""

import math
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from uuid import uuid4

import pyarrow as pa

from psc_core import PscError, Score
from psc_core.internal import Row, encodable, lock, read_parquet, write_parquet
from psc_eval.database.connection import LockedError, writing

NO_VALUE = "No value: "
"""The start of the `error` of a score that is NULL for good, and so is not tried again."""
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
_TAKE_IN = """
    DELETE FROM _cache USING waiting
    WHERE (_cache.key, _cache.content) = (waiting.key, waiting.content)
        AND _cache.error IS NOT NULL
        AND (waiting.error IS NULL OR waiting.reply IS NOT NULL OR _cache.reply IS NULL);
    INSERT INTO _cache FROM waiting ANTI JOIN _cache USING (key, content)"""


def save_scores(db: Path, key: str, contents: list[str], scores: list[Score]) -> None:
    """Write scores to a file, and move them on into the cache unless the database is locked."""
    rows = [
        _cache_row(key, content, score) for content, score in zip(contents, scores, strict=True)
    ]
    folder = _pending_folder(db)
    with lock(folder):
        write_parquet(folder / f"{uuid4().hex}.parquet", pa.Table.from_pylist(rows, _CACHE_SCHEMA))
    with suppress(LockedError):
        collect_pending(db, wait=0)


def collect_pending(db: Path, wait: float | None = None) -> None:
    """Move waiting scores into the cache, where they replace failures that got no further."""
    folder = _pending_folder(db)
    if not folder.exists():
        return
    with writing(db, wait) as connection:
        files = sorted(folder.glob("*.parquet"))
        for file in files:
            # Another process has just taken it in. Or it is damaged, and they are scored again.
            with suppress(PscError, ValueError):
                connection.register("waiting", read_parquet(file).cast(_CACHE_SCHEMA))
                connection.execute(_TAKE_IN)
    with lock(folder):  # Nobody is writing now, so hidden files are only leftovers.
        for file in (*files, *folder.glob(".*")):
            file.unlink(missing_ok=True)
        with suppress(OSError):
            folder.rmdir()


def finite_values(values: Mapping[str, float | None]) -> dict[str, float | None]:
    """Return a score's values, with None in place of NaN and infinity."""
    return {
        metric: value if value is not None and math.isfinite(value) else None
        for metric, value in values.items()
    }


def _cache_row(key: str, content: str, score: Score) -> Row:
    error = score.error
    if score.reason and not error:
        error = NO_VALUE + score.reason
    return {
        "key": key,
        "content": content,
        "metrics": finite_values(score.values),
        "error": encodable(error) if error else None,
        "reply": None if score.reply is None else encodable(score.reply),
        "input_tokens": score.input_tokens,
        "output_tokens": score.output_tokens,
    }


def _pending_folder(db: Path) -> Path:
    return db.with_name(f"{db.name}.pending")
