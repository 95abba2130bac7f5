"""The labels' columns in the database, where each class has one spelling."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import duckdb

from psc_core import PscError, internal, kit
from psc_eval.database.connection import Connection, create_views

_MOST_SPELLINGS = 10 * internal.MOST_CLASSES


def add_labelled_rows(
    connection: Connection, table: str, rows: str, run: str, labels: Sequence[str], path: Path
) -> None:
    """Append the registered `rows` to a table, which gains a column for each new label."""
    earlier_columns = _columns(connection, table)
    try:
        # The union also widens the type of a label that the table has already.
        connection.execute(
            f"""CREATE OR REPLACE TABLE {table} AS
            FROM {table} UNION ALL BY NAME SELECT ? AS run, * FROM {rows}""",
            [run],
        )
    except (duckdb.ConversionException, duckdb.BinderException) as error:
        raise PscError(
            f"A label in {path} has another type than the database holds under its name: "
            f"{kit.first_line(error)}\nRename the column, or use another --db."
        ) from error
    columns = _columns(connection, table)
    for name, sql_type in columns:
        if name in labels and sql_type == "VARCHAR":
            _spell_classes_alike(connection, table, name)
    if columns != earlier_columns:
        create_views(connection)


def _columns(connection: Connection, table: str) -> list[tuple[str, str]]:
    """Return each column's name and type."""
    described = connection.execute(f"DESCRIBE {table}").fetchall()
    return [(name, sql_type) for name, sql_type, *_ in described]


def _spell_classes_alike(connection: Connection, table: str, label: str) -> None:
    """Make GROUP BY and WHERE see a label's classes. A label of free text stays as it is."""
    column = '"' + label.replace('"', '""') + '"'
    values = connection.execute(
        f"SELECT {column}, count(*) FROM {table} WHERE {column} IS NOT NULL GROUP BY 1 LIMIT ?",
        [_MOST_SPELLINGS + 1],
    ).fetchall()
    counts = Counter[str]()
    for value, count in values:
        counts[internal.label_spelling(value)] += count
    classes = internal.LabelClasses(counts, keep_words=True)
    if len(values) > _MOST_SPELLINGS or len(classes.spellings) > internal.MOST_CLASSES:
        return

    values_of_class: dict[str | None, list[str]] = {}
    for value, _ in values:
        values_of_class.setdefault(classes.name(internal.label_spelling(value)), []).append(value)
    for name, spellings in values_of_class.items():
        if name is None or len(spellings) > 1:
            connection.execute(
                f"UPDATE {table} SET {column} = ? WHERE {column} IN ?", [name, spellings]
            )
