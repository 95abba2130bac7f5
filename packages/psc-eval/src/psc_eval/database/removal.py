"""Takes a run, or some of its files and scorers, out of the database. Cached scores stay."""

from collections.abc import Collection

from psc_eval.database.connection import Connection
from psc_eval.database.futures import forget_futures
from psc_eval.database.methods import refresh_methods
from psc_eval.database.next_units import CEILING
from psc_eval.database.source_files import FORECAST_TABLES, FUTURES_TABLES, Source
from psc_eval.database.transcripts import forget_unused

_TABLES_OF_KIND = {
    "decoder": ("decoder", ["_predictions", "_scorings", "_labels"]),
    "map": ("map", ["_losses", "_labels"]),
    "contest": ("reader", ["_contest"]),
    "scan": ("target", ["_scan", "_scan_pieces"]),
} | {kind: ("target", [f"_{kind}"]) for kind in FORECAST_TABLES}
"""For each kind of source: the column that holds its name, and the tables that hold its rows."""


def forget_run(connection: Connection, run: str) -> None:
    tables = connection.execute(
        """SELECT table_name FROM duckdb_columns() SEMI JOIN duckdb_tables() USING (table_oid)
        WHERE column_name = 'run' AND regexp_full_match(table_name, '_[a-z_]+')"""
    )
    for (table,) in tables.fetchall():
        connection.execute(f"DELETE FROM {table} WHERE run = ?", [run])
    connection.execute("DELETE FROM _estimates WHERE other_run = ?", [run])


def forget_files(connection: Connection, run: str, files: Collection[str]) -> None:
    """Remove the decoders, maps, forecasts and rollouts that came from the files of these names."""
    sources = connection.execute(
        """SELECT DISTINCT kind, name FROM _sources
        WHERE run = ? AND list_contains(?::TEXT[], file) AND name <> ?""",
        [run, list(files), CEILING],
    )
    for kind, name in sources.fetchall():
        _forget_source(connection, run, kind, name)
    forget_unused(connection, run)
    refresh_methods(connection, run)


def forget_changed(connection: Connection, run: str, sources: list[Source]) -> None:
    """Remove what the run holds under these sources' names, if it came from other files."""
    digests = [source.digest for source in sources]
    for source in sources:
        if source.kind == "contest":
            _forget_other_contest(connection, run, source)
        changed = connection.execute(
            """SELECT DISTINCT name FROM _sources WHERE run = ? AND kind = ? AND name IN ?
            AND NOT list_contains(?, coalesce(digest, ''))""",
            [run, source.kind, source.names, digests],
        )
        # A forecast's other tables go with it.
        kinds = FORECAST_TABLES if source.kind == "forecasts" else (source.kind,)
        for (name,) in changed.fetchall():
            for kind in kinds:
                _forget_source(connection, run, kind, name)
    forget_unused(connection, run)
    refresh_methods(connection, run)


def _forget_other_contest(connection: Connection, run: str, source: Source) -> None:
    """Remove another contest whole, so that no reader of it is left beside the new ones."""
    readers = connection.execute(
        "SELECT name FROM _sources WHERE run = ? AND kind = 'contest' AND digest <> ?",
        [run, source.digest],
    )
    for (reader,) in readers.fetchall():
        _forget_source(connection, run, "contest", reader)


def forget_scorers(connection: Connection, run: str, scorers: Collection[str]) -> None:
    for table in ("_scorings", "_directions"):
        connection.execute(
            f"DELETE FROM {table} WHERE run = ? AND list_contains(?::TEXT[], scorer)",
            [run, list(scorers)],
        )


def _forget_source(connection: Connection, run: str, kind: str, name: str) -> None:
    if kind in FUTURES_TABLES:
        forget_futures(connection, run)
        return
    column, tables = _TABLES_OF_KIND[kind]
    for table in tables:
        connection.execute(f"DELETE FROM {table} WHERE run = ? AND {column} = ?", [run, name])
    connection.execute(
        "DELETE FROM _sources WHERE run = ? AND kind = ? AND name = ?", [run, kind, name]
    )
