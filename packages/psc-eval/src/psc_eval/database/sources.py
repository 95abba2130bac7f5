"""Takes tables of predictions, of maps' losses and of forecasts into a run."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import pyarrow as pa
from pydantic import Field

from psc_core import Prediction, PscError, kit
from psc_eval.database.connection import Connection
from psc_eval.database.labels import add_labelled_rows
from psc_eval.database.methods import refresh_methods
from psc_eval.database.transcripts import add_transcripts, forget_unused, split_text_off

FORECAST_TABLES = ("forecasts", "tuning", "steering")
"""The formats that `psc forecast` writes."""
_KEY = ("decoder", "example", "sample", "condition", "x")
_SAME_KEY = " AND ".join(f"new.{name} IS NOT DISTINCT FROM old.{name}" for name in _KEY)

_GUESSES = pa.schema([*kit.PREDICTIONS_SCHEMA, ("kind", pa.string()), *kit.PLACE_IN_TEXT])
_LOSSES = pa.schema(
    dict.fromkeys(("map", "example", "document", "split"), pa.string())
    | {"loss": pa.float64(), "cosine": pa.float64(), "rank": pa.int32(), "candidates": pa.int32()}
)
_Count = Annotated[int, Field(ge=0, lt=2**31)]


class _Loss(kit.Record):
    map: str
    example: str
    document: str | None = None
    split: str
    loss: float
    cosine: float | None = None
    rank: _Count | None = None
    candidates: _Count | None = None


class _Place(kit.Record):
    section: str | None = None
    turn: _Count | None = None
    group: str | None = None


class _InText(kit.Record):
    seen_characters: _Count | None = None
    document_text: str | None = None


@dataclass(frozen=True)
class Source:
    """A file that has been read and checked."""

    path: Path
    kind: str
    """`decoder` for predictions, `map` for losses, or one of `FORECAST_TABLES`."""
    table: pa.Table
    labels: pa.Table
    """For each example of each name: its section, turn and group, and any other column."""
    provenance: kit.Provenance | None
    digest: str

    @property
    def names(self) -> list[str]:
        column = "target" if self.kind in FORECAST_TABLES else self.kind
        return self.table[column].unique().to_pylist()


def read_source(path: Path) -> Source:
    header = kit.read_provenance(path) if path.is_file() else None
    if header and header.format in FORECAST_TABLES:
        table, nothing = kit.read_parquet(path), pa.table({})
        return Source(path, header.format, table, nothing, header, kit.file_digest(path))
    _, first = next(kit.read_rows(path, kit.PREDICTION_COLUMNS, kit.LOSS_COLUMNS))
    guesses = first.keys() >= set(kit.PREDICTION_COLUMNS)
    kind, own = ("decoder", Prediction.model_fields) if guesses else ("map", _Loss.model_fields)
    own = own | _InText.model_fields
    labels = kit.Labels(path, {*own, *_Place.model_fields}, kit.RESULT_COLUMNS)
    others: dict[tuple[str, str], kit.Row] = {}

    def rows() -> Iterator[kit.Row]:
        for number, row in kit.read_rows(
            path, kit.PREDICTION_COLUMNS if guesses else kit.LOSS_COLUMNS
        ):
            if guesses:
                one = kit.check_prediction(row, path, number)
                checked = vars(one) | {"kind": kit.kind_of(one.reference, one.paragraph)}
                if "seen_characters" in row or "document_text" in row:
                    checked |= vars(kit.check_row(_InText, row, path, number))
            else:
                checked = vars(kit.check_row(_Loss, row, path, number))
            rest = {
                name: value for name, value in row.items() if name not in own and value is not None
            }
            if rest and (key := (checked[kind], checked["example"])) not in others:
                labels.learn(rest)
                others[key] = rest | vars(kit.check_row(_Place, rest, path, number))
            yield checked

    schema = _GUESSES if guesses else _LOSSES
    table = pa.concat_tables(
        pa.Table.from_pylist(some, schema) for some in kit.chunked(rows(), 16384)
    )
    described = pa.Table.from_pylist(
        [
            row | labels.of(row) | {kind: name, "example": one}
            for (name, one), row in others.items()
        ],
        pa.schema(
            [(kind, pa.string()), ("example", pa.string()), *kit.PLACE_IN_CORPUS, *labels.schema]
        ),
    )
    return Source(path, kind, table, described, header, kit.file_digest(path))


def forget_changed(connection: Connection, run: str, sources: list[Source]) -> None:
    """Drop what the run holds under the sources' names from other files. Cached scores stay."""
    for source in sources:
        names = [
            name
            for (name,) in connection.execute(
                """SELECT DISTINCT name FROM _sources WHERE run = ? AND kind = ? AND name IN ?
                AND NOT list_contains(?, coalesce(digest, ''))""",
                [run, source.kind, source.names, [one.digest for one in sources]],
            ).fetchall()
        ]
        if source.kind in FORECAST_TABLES:
            _forget_forecasts(connection, run, source.kind, names)
            continue
        tables = ("_predictions", "_scorings") if source.kind == "decoder" else ("_losses",)
        for table in (*tables, "_labels") if names else ():
            connection.execute(
                f"DELETE FROM {table} WHERE run = ? AND {source.kind} IN ?", [run, names]
            )
        connection.execute(
            "DELETE FROM _sources WHERE run = ? AND list_contains(?::TEXT[], name) AND kind = ?",
            [run, names, source.kind],
        )
    forget_unused(connection, run)


def _forget_forecasts(connection: Connection, run: str, kind: str, targets: list[str]) -> None:
    """A forecast's tuning and steering go with it."""
    for one in (FORECAST_TABLES if kind == "forecasts" else (kind,)) if targets else ():
        connection.execute(f"DELETE FROM _{one} WHERE run = ? AND target IN ?", [run, targets])
        connection.execute(
            "DELETE FROM _sources WHERE run = ? AND name IN ? AND kind = ?", [run, targets, one]
        )


def forget_run(connection: Connection, run: str) -> None:
    """Cached scores stay."""
    tables = connection.execute(
        """SELECT table_name FROM duckdb_columns() SEMI JOIN duckdb_tables() USING (table_oid)
        WHERE column_name = 'run' AND regexp_full_match(table_name, '_[a-z_]+')"""
    )
    for (table,) in tables.fetchall():
        connection.execute(f"DELETE FROM {table} WHERE run = ?", [run])
    connection.execute("DELETE FROM _estimates WHERE other_run = ?", [run])


def add_source(connection: Connection, run: str, source: Source) -> None:
    settings = source.provenance.settings if source.provenance else {}
    stores = connection.execute("SELECT store FROM runs WHERE run = ?", [run]).fetchall()
    if len({*(store for (store,) in stores), settings.get("store")} - {None}) > 1:
        raise PscError(
            f"{source.path} comes from another store than the run {run!r}. "
            "Give it a run of its own with --run NAME."
        )
    _require_same_recipe(connection, run, source, settings)
    table, places = split_text_off(source.table)
    if places:
        add_transcripts(connection, run, places)
    connection.register("incoming", table)
    if source.kind in FORECAST_TABLES:
        _add_forecast(connection, run, source)
    else:
        add = _add_predictions if source.kind == "decoder" else _add_losses
        add(connection, run, source.path)
    connection.unregister("incoming")
    _add_labels(connection, run, source)
    recorded = source.provenance.methods if source.provenance else {}
    methods = {name: method.model_dump() for name, method in recorded.items()}
    packages = source.provenance.packages if source.provenance else {}
    connection.execute(
        """INSERT INTO _sources
        SELECT $run, name, $kind, $file, $settings, $packages, now()::TIMESTAMP, $digest,
            $methods
        FROM unnest($names) AS given(name)
        WHERE name NOT IN (
            SELECT name FROM _sources
            WHERE run = $run AND kind = $kind AND digest = $digest
        )""",
        {
            "run": run,
            "names": source.names,
            "kind": source.kind,
            "file": source.path.name,
            "digest": source.digest,
            "settings": json.dumps(settings),
            "packages": json.dumps(packages),
            "methods": json.dumps(methods) if methods else None,
        },
    )
    refresh_methods(connection, run)


def _require_same_recipe(
    connection: Connection, run: str, source: Source, settings: kit.Row
) -> None:
    """Two files may each hold some examples of a decoder, but not of two under one name."""
    held = connection.execute(
        "SELECT name, settings FROM _sources WHERE run = ? AND kind = 'decoder' AND name IN ?",
        [run, source.names],
    )
    for name, text in held.fetchall():
        earlier = json.loads(text)
        # A horizon has a map for each point of its curve.
        if source.kind != "decoder" or earlier.get("examples") != settings.get("examples"):
            continue
        for key in {"decoder", "shuffle", "files", "made_with"} & earlier.keys() & settings.keys():
            if earlier[key] != settings[key]:
                raise _changed(source.path, run, f"decoder under the name {name!r}")


def _add_labels(connection: Connection, run: str, source: Source) -> None:
    if not len(source.labels):
        return
    connection.register("described", source.labels)
    connection.execute(
        f"""DELETE FROM _labels WHERE run = ?
        AND ({source.kind}, example) IN (SELECT ({source.kind}, example) FROM described)""",
        [run],
    )
    ours = {source.kind, "example", *kit.PLACE_IN_CORPUS.names}
    labels = [name for name in source.labels.column_names if name not in ours]
    add_labelled_rows(connection, "_labels", "described", run, labels, source.path)
    connection.unregister("described")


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
    twice = connection.execute(
        "SELECT map, example FROM (SELECT DISTINCT * FROM incoming) GROUP BY ALL HAVING "
        "count(*) > 1"
    )
    if row := twice.fetchone():
        raise PscError(
            f"{path} has two different losses of the map {row[0]!r} for the example {row[1]!r}. "
            "Keep one, or give the maps names of their own."
        )
    same = "old.run = $run AND (old.map, old.example) = (new.map, new.example)"
    changed = connection.execute(
        f"""SELECT new.map FROM incoming new JOIN _losses old ON {same}
        WHERE old.loss <> new.loss OR old.split <> new.split""",
        {"run": run},
    )
    if row := changed.fetchone():
        raise _changed(path, run, f"loss of the map {row[0]!r}")
    connection.execute(
        f"""INSERT INTO _losses BY NAME
        SELECT DISTINCT $run AS run, * FROM incoming new ANTI JOIN _losses old ON {same}""",
        {"run": run},
    )


def _add_forecast(connection: Connection, run: str, source: Source) -> None:
    held = connection.execute(
        "SELECT name, digest FROM _sources WHERE run = ? AND kind = ? AND name IN ?",
        [run, source.kind, source.names],
    ).fetchall()
    changed = [name for name, digest in held if digest != source.digest]
    if changed:
        raise _changed(source.path, run, f"forecast of {changed[0]!r}")
    if held:
        return
    labels = []
    if source.kind == "forecasts":
        ours = {*kit.FORECASTS_SCHEMA.names, *kit.PLACE_IN_TEXT.names}
        labels = [name for name in source.table.column_names if name not in ours]
    add_labelled_rows(connection, f"_{source.kind}", "incoming", run, labels, source.path)


def _changed(path: Path, run: str, what: str) -> PscError:
    return PscError(
        f"The run {run!r} already holds another {what} than {path}.\n"
        "Keep both with --run NAME, or overwrite the earlier with --replace."
    )
