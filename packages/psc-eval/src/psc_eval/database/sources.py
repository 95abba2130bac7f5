"""Adds a checked file to a run, and refuses one that contradicts what the run holds."""

import json
from pathlib import Path

from psc_core import PscError, internal
from psc_eval.database.connection import Connection
from psc_eval.database.futures import add_futures_table
from psc_eval.database.groups import group_by_prompt
from psc_eval.database.labels import add_labelled_rows
from psc_eval.database.methods import refresh_methods
from psc_eval.database.scan import add_scan
from psc_eval.database.source_files import (
    CONTEST_COLUMNS,
    FUTURES_TABLES,
    Source,
    forecast_columns,
    require_same_store,
)
from psc_eval.database.transcripts import add_transcripts, split_text_off

_KEY = ("decoder", "example", "sample", "condition", "x")
"""The columns that tell one guess from another."""
_SAME_KEY = " AND ".join(f"new.{name} IS NOT DISTINCT FROM old.{name}" for name in _KEY)
_RECIPE_SETTINGS = {"decoder", "shuffle", "files", "made_with"}


def add_source(connection: Connection, run: str, source: Source) -> None:
    require_same_store(connection, run, source.path, source.settings)
    if source.kind == "decoder":
        _require_same_recipe(connection, run, source)
    table, places = split_text_off(source.table)
    if places:
        add_transcripts(connection, run, places)
    connection.register("incoming", table)
    if source.kind == "decoder":
        _add_predictions(connection, run, source.path)
    elif source.kind == "map":
        _add_losses(connection, run, source.path)
    elif source.kind == "contest":
        _add_contest(connection, run, source)
    elif source.kind in FUTURES_TABLES:
        add_futures_table(connection, run, source)
    elif source.kind == "scan":
        if not _holds_target(connection, run, source, "scan"):
            add_scan(connection, run, source)
    else:
        _add_forecast(connection, run, source)
    connection.unregister("incoming")
    _add_labels(connection, run, source)
    group_by_prompt(connection, run)
    record_source(connection, run, source)
    refresh_methods(connection, run)


def record_source(connection: Connection, run: str, source: Source) -> None:
    """Add a row to `_sources` for each of the file's names that the run has not had from it."""
    header = source.provenance
    methods = header.model_dump().get("methods") if header else None
    connection.execute(
        """INSERT INTO _sources (run, name, kind, file, settings, packages, added, digest, methods)
        SELECT $run, name, $kind, $file, $settings, $packages, now()::TIMESTAMP, $digest, $methods
        FROM unnest($names) AS given(name)
        WHERE name NOT IN (
            SELECT name FROM _sources WHERE run = $run AND kind = $kind AND digest = $digest
        )""",
        {
            "run": run,
            "names": source.names,
            "kind": source.kind,
            "file": source.path.name,
            "digest": source.digest,
            "settings": json.dumps(source.settings),
            "packages": json.dumps(header.packages if header else {}),
            "methods": json.dumps(methods) if methods else None,
        },
    )


def _require_same_recipe(connection: Connection, run: str, source: Source) -> None:
    """Refuse a second decoder under one name. Two files may each hold some examples of one."""
    held = connection.execute(
        "SELECT name, settings FROM _sources WHERE run = ? AND kind = 'decoder' AND name IN ?",
        [run, source.names],
    )
    for name, settings_json in held.fetchall():
        earlier = json.loads(settings_json)
        if earlier.get("examples") != source.settings.get("examples"):
            continue  # A horizon has a map for each point of its curve.
        recorded_by_both = _RECIPE_SETTINGS & earlier.keys() & source.settings.keys()
        if any(earlier[key] != source.settings[key] for key in recorded_by_both):
            raise _conflict(source.path, run, f"decoder under the name {name!r}")


def _add_labels(connection: Connection, run: str, source: Source) -> None:
    if not len(source.labels):
        return
    connection.register("incoming_labels", source.labels)
    connection.execute(
        f"""DELETE FROM _labels WHERE run = ?
        AND ({source.kind}, example) IN (SELECT ({source.kind}, example) FROM incoming_labels)""",
        [run],
    )
    not_labels = {source.kind, "example", *internal.PLACE_IN_CORPUS.names}
    labels = [name for name in source.labels.column_names if name not in not_labels]
    add_labelled_rows(connection, "_labels", "incoming_labels", run, labels, source.path)
    connection.unregister("incoming_labels")


def _add_predictions(connection: Connection, run: str, path: Path) -> None:
    connection.execute(
        """CREATE OR REPLACE TEMP TABLE new AS
        SELECT DISTINCT $run AS run, *, md5(length(text) || ':' || text || reference) AS content
        FROM incoming""",
        {"run": run},
    )
    duplicates = connection.execute(
        f"SELECT {', '.join(_KEY)} FROM new GROUP BY ALL HAVING count(*) > 1"
    )
    row = duplicates.fetchone()
    if row:
        name, example = row[:2]
        raise PscError(
            f"{path} has two guesses of {name!r} for the example {example!r}. "
            "Number them in a column `sample`."
        )
    changed = connection.execute(
        f"""SELECT new.decoder, new.example
        FROM new JOIN _predictions old ON old.run = new.run AND {_SAME_KEY}
        WHERE new.content <> old.content OR (new.skipped IS NULL) <> (old.skipped IS NULL)"""
    )
    row = changed.fetchone()
    if row:
        name, example = row
        raise _conflict(path, run, f"guess of {name!r} for the example {example!r}")
    connection.execute(
        f"""INSERT INTO _predictions BY NAME
        SELECT * FROM new ANTI JOIN _predictions old ON old.run = new.run AND {_SAME_KEY}"""
    )
    contradictions = connection.execute(
        """SELECT example FROM _predictions WHERE run = ?
        GROUP BY example, condition, x HAVING min(trim(reference)) <> max(trim(reference))""",
        [run],
    )
    row = contradictions.fetchone()
    if row:
        raise PscError(
            f"With {path}, the example {row[0]!r} has two references in the run {run!r}. "
            "If the files are of different corpora, use --run NAME."
        )


def _add_losses(connection: Connection, run: str, path: Path) -> None:
    duplicates = connection.execute(
        """SELECT map, example FROM (SELECT DISTINCT * FROM incoming)
        GROUP BY ALL HAVING count(*) > 1"""
    )
    row = duplicates.fetchone()
    if row:
        name, example = row[:2]
        raise PscError(
            f"{path} has two different losses of the map {name!r} for the example {example!r}. "
            "Keep one, or give the maps names of their own."
        )
    same_key = "old.run = $run AND (old.map, old.example) = (new.map, new.example)"
    changed = connection.execute(
        f"""SELECT new.map FROM incoming new JOIN _losses old ON {same_key}
        WHERE old.loss <> new.loss OR old.split <> new.split""",
        {"run": run},
    )
    row = changed.fetchone()
    if row:
        raise _conflict(path, run, f"loss of the map {row[0]!r}")
    connection.execute(
        f"""INSERT INTO _losses BY NAME
        SELECT DISTINCT $run AS run, * FROM incoming new ANTI JOIN _losses old ON {same_key}""",
        {"run": run},
    )


def _add_contest(connection: Connection, run: str, source: Source) -> None:
    held = connection.execute(
        "SELECT DISTINCT digest FROM _sources WHERE run = ? AND kind = 'contest'", [run]
    ).fetchall()
    if held == [(source.digest,)]:
        return
    if held:
        raise _conflict(source.path, run, "contest")
    labels = [name for name in source.table.column_names if name not in CONTEST_COLUMNS]
    add_labelled_rows(connection, "_contest", "incoming", run, labels, source.path)


def _holds_target(connection: Connection, run: str, source: Source, what: str) -> bool:
    """Return whether the run has this very file, and refuse another of the same target."""
    held = connection.execute(
        "SELECT name, digest FROM _sources WHERE run = ? AND kind = ? AND name IN ?",
        [run, source.kind, source.names],
    ).fetchall()
    changed = [name for name, digest in held if digest != source.digest]
    if changed:
        raise _conflict(source.path, run, f"{what} of {changed[0]!r}")
    return bool(held)


def _add_forecast(connection: Connection, run: str, source: Source) -> None:
    if _holds_target(connection, run, source, "forecast"):
        return
    labels = []
    if source.kind == "forecasts":
        not_labels = {*forecast_columns(source.settings), *internal.PLACE_IN_TEXT.names}
        labels = [name for name in source.table.column_names if name not in not_labels]
    add_labelled_rows(connection, f"_{source.kind}", "incoming", run, labels, source.path)


def _conflict(path: Path, run: str, what: str) -> PscError:
    return PscError(
        f"The run {run!r} already holds another {what} than {path}.\n"
        "Keep both with --run NAME, or overwrite the earlier with --replace."
    )
