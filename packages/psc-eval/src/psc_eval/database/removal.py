"""Takes some of its files and scorers out of a run. The cached scores stay."""

from collections.abc import Collection

from psc_eval.database.connection import Connection
from psc_eval.database.methods import refresh_methods
from psc_eval.database.sources import FORECAST_TABLES
from psc_eval.database.transcripts import forget_unused

_TABLES_OF_KIND = {
    "decoder": ("decoder", ["_predictions", "_scorings", "_labels"]),
    "map": ("map", ["_losses", "_labels"]),
} | {kind: ("target", [f"_{kind}"]) for kind in FORECAST_TABLES}
"""For each kind of source: the column that holds its name, and the tables that hold its rows."""


def forget_files(connection: Connection, run: str, files: Collection[str]) -> None:
    """Remove the decoders, maps and forecasts that came from the files of these names."""
    sources = connection.execute(
        """SELECT DISTINCT kind, name FROM _sources
        WHERE run = ? AND list_contains(?::TEXT[], file)""",
        [run, list(files)],
    )
    for kind, name in sources.fetchall():
        column, tables = _TABLES_OF_KIND[kind]
        for table in tables:
            connection.execute(f"DELETE FROM {table} WHERE run = ? AND {column} = ?", [run, name])
        connection.execute(
            "DELETE FROM _sources WHERE run = ? AND kind = ? AND name = ?", [run, kind, name]
        )
    forget_unused(connection, run)
    refresh_methods(connection, run)


def forget_scorers(connection: Connection, run: str, scorers: Collection[str]) -> None:
    for table in ("_scorings", "_directions"):
        connection.execute(
            f"DELETE FROM {table} WHERE run = ? AND list_contains(?::TEXT[], scorer)",
            [run, list(scorers)],
        )
