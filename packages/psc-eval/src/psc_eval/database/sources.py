"""Takes tables of predictions and of maps' losses into a run."""

import json
import re
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa

from psc_core import Prediction, PscError, kit, read_predictions
from psc_eval.database.connection import Connection

_KEY = ("decoder", "example", "sample", "condition", "x")
_SAME_KEY = " AND ".join(f"new.{name} IS NOT DISTINCT FROM old.{name}" for name in _KEY)
_HEADING = re.compile(r"#.*|\*\*[^*]+\*\*:?|.*[^.!?\u3002\"\u201d)]|[^.!?]*")
_HEADING_WORDS = 12


class _Loss(kit.Record):
    map: str
    example: str
    document: str | None = None
    split: str
    loss: float
    cosine: float | None = None
    rank: int | None = None
    candidates: int | None = None


@dataclass(frozen=True)
class Source:
    """A file that has been read and checked."""

    path: Path
    kind: str
    """`decoder` for predictions, `map` for losses. It is also the column that names them."""
    table: pa.Table
    provenance: kit.Provenance | None

    @property
    def names(self) -> list[str]:
        return self.table[self.kind].unique().to_pylist()


def read_source(path: Path) -> Source:
    _, first = next(kit.read_rows(path, kit.PREDICTION_COLUMNS, kit.LOSS_COLUMNS))
    if first.keys() >= set(kit.PREDICTION_COLUMNS):
        schema = kit.PREDICTIONS_SCHEMA.append(pa.field("kind", pa.string()))
        rows = (vars(row) | {"kind": paragraph_kind(row)} for row in read_predictions(path))
        pieces = [pa.Table.from_pylist(chunk, schema) for chunk in kit.chunked(rows, 16384)]
        return Source(path, "decoder", pa.concat_tables(pieces), kit.read_provenance(path))
    losses = [
        vars(kit.check_row(_Loss, row, path, n)) for n, row in kit.read_rows(path, kit.LOSS_COLUMNS)
    ]
    return Source(path, "map", pa.Table.from_pylist(losses), kit.read_provenance(path))


def paragraph_kind(row: Prediction) -> str:
    """A heading is one short line that is marked as one or does not end as a sentence does."""
    if row.paragraph == 0:
        return "first"
    text = row.reference.strip()
    short = len(text) <= 120 and len(text.split()) <= _HEADING_WORDS and "\n" not in text
    return "heading" if short and _HEADING.fullmatch(text) else "body"


def forget(connection: Connection, run: str, source: Source) -> None:
    """Drop what the run holds under the source's names. Cached scores stay."""
    table = "_predictions" if source.kind == "decoder" else "_losses"
    names = [run, source.names]
    connection.execute(f"DELETE FROM {table} WHERE run = ? AND {source.kind} IN ?", names)
    if source.kind == "decoder":
        connection.execute("DELETE FROM _scorings WHERE run = ? AND decoder IN ?", names)
    connection.execute(
        "DELETE FROM _sources WHERE run = ? AND name IN ? AND kind = ?", [*names, source.kind]
    )


def add_source(connection: Connection, run: str, source: Source) -> None:
    settings = source.provenance.settings if source.provenance else {}
    stores = connection.execute("SELECT store FROM runs WHERE run = ?", [run]).fetchall()
    if len({*(store for (store,) in stores), settings.get("store")} - {None}) > 1:
        raise PscError(
            f"{source.path} comes from another store than the run {run!r}. "
            "Give it a run of its own with --run NAME."
        )
    connection.register("incoming", source.table)
    (_add_predictions if source.kind == "decoder" else _add_losses)(connection, run, source.path)
    connection.unregister("incoming")
    packages = source.provenance.packages if source.provenance else {}
    connection.execute(
        """INSERT INTO _sources
        SELECT $run, name, $kind, $file, $settings, $packages, now()::TIMESTAMP
        FROM unnest($names) AS given(name)
        WHERE name NOT IN (
            SELECT name FROM _sources
            WHERE run = $run AND kind = $kind AND settings::TEXT = $settings
        )""",
        {
            "run": run,
            "names": source.names,
            "kind": source.kind,
            "file": source.path.name,
            "settings": json.dumps(settings),
            "packages": json.dumps(packages),
        },
    )


def _add_predictions(connection: Connection, run: str, path: Path) -> None:
    connection.execute(
        """CREATE OR REPLACE TEMP TABLE new AS
        SELECT DISTINCT $run AS run, *, md5(length(text) || ':' || text || reference) AS content
        FROM incoming""",
        {"run": run},
    )
    twice = connection.execute(
        f"SELECT {', '.join(_KEY)} FROM new GROUP BY ALL HAVING count(*) > 1"
    )
    if row := twice.fetchone():
        raise PscError(
            f"{path} has two guesses of {row[0]!r} for the example {row[1]!r}. "
            "Number them in a column `sample`."
        )
    changed = connection.execute(
        f"""SELECT new.decoder, new.example
        FROM new JOIN _predictions old ON old.run = new.run AND {_SAME_KEY}
        WHERE new.content <> old.content OR (new.skipped IS NULL) <> (old.skipped IS NULL)"""
    )
    if row := changed.fetchone():
        raise _changed(path, run, f"guess of {row[0]!r} for the example {row[1]!r}")
    connection.execute(
        f"""INSERT INTO _predictions BY NAME
        SELECT * FROM new ANTI JOIN _predictions old ON old.run = new.run AND {_SAME_KEY}"""
    )
    mixed = connection.execute(
        """SELECT example FROM _predictions WHERE run = ?
        GROUP BY example, condition, x HAVING min(trim(reference)) <> max(trim(reference))""",
        [run],
    )
    if row := mixed.fetchone():
        raise PscError(
            f"With {path}, the example {row[0]!r} has two references in the run {run!r}. "
            "If the files are of different corpora, use --run NAME."
        )


def _add_losses(connection: Connection, run: str, path: Path) -> None:
    same = "old.run = $run AND (old.map, old.example) = (new.map, new.example)"
    changed = connection.execute(
        f"SELECT new.map FROM incoming new JOIN _losses old ON {same} WHERE old.loss <> new.loss",
        {"run": run},
    )
    if row := changed.fetchone():
        raise _changed(path, run, f"loss of the map {row[0]!r}")
    connection.execute(
        f"""INSERT INTO _losses BY NAME
        SELECT DISTINCT $run AS run, * FROM incoming new ANTI JOIN _losses old ON {same}""",
        {"run": run},
    )


def _changed(path: Path, run: str, what: str) -> PscError:
    return PscError(
        f"The run {run!r} already holds another {what} than {path}.\n"
        "Keep both with --run NAME, or overwrite the earlier with --replace."
    )
