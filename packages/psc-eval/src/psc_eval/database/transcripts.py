"""The documents' text, which tables of predictions, forecasts and boundaries bring with them."""

from typing import NamedTuple

import pyarrow as pa

from psc_core import internal
from psc_eval.database.connection import Connection


class _TextTable(NamedTuple):
    name: str
    key: str
    source_key: str
    """The SQL that gives the key in a table of predictions or of forecasts."""
    source_value: str
    """The column of such a table that has the value."""


_TABLES = (
    _TextTable("_transcripts", "document", "coalesce(document, example)", "document_text"),
    _TextTable("_boundaries", "example", "example", "seen_characters"),
)


def split_text_off(table: pa.Table) -> tuple[pa.Table, pa.Table | None]:
    """Return a table without the columns that place its examples in their text, and those."""
    names = internal.PLACE_IN_TEXT.names
    if not set(names) <= set(table.column_names):
        return table, None
    return table.drop_columns(names), table.select(["example", "document", *names])


def add_transcripts(connection: Connection, run: str, places: pa.Table) -> None:
    """Store the columns that `split_text_off` took. They replace those of an earlier file."""
    connection.register("places", places)
    for table in _TABLES:
        incoming = f"""SELECT {table.source_key} AS key, max({table.source_value}) AS value
            FROM places WHERE {table.source_value} IS NOT NULL GROUP BY ALL"""
        connection.execute(
            f"""DELETE FROM {table.name}
            WHERE run = ? AND {table.key} IN (SELECT key FROM ({incoming}))""",
            [run],
        )
        connection.execute(f"INSERT INTO {table.name} SELECT ?, * FROM ({incoming})", [run])
    connection.unregister("places")


def forget_unused(connection: Connection, run: str) -> None:
    """Remove the text for which the run has no guess, no forecast and no rollout."""
    for table in _TABLES:
        connection.execute(
            f"""DELETE FROM {table.name} WHERE run = $run AND {table.key} NOT IN (
                SELECT {table.source_key} FROM _predictions WHERE run = $run
                UNION SELECT {table.source_key} FROM _forecasts WHERE run = $run
                UNION SELECT {table.source_key} FROM _futures WHERE run = $run
            )""",
            {"run": run},
        )
