"""SQL on the results, into a data frame or onto the screen."""

import csv
import io
import json
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from decimal import Decimal
from pathlib import Path
from typing import TYPE_CHECKING, Any

import duckdb

from psc_core import PscError
from psc_core.kit import note, print_table, printable
from psc_eval.database.connection import Connection, is_damage, reading
from psc_eval.database.interruption import is_interruption
from psc_eval.statistics.summary import catch_up

if TYPE_CHECKING:
    import pandas

_SHOWN = 200
Parameters = Sequence[Any] | Mapping[str, Any]


def query(db: str | Path, sql: str, parameters: Parameters = ()) -> "pandas.DataFrame":
    """The result of a read-only query. The database is closed again when this returns."""
    catch_up(Path(db))
    with _executed(Path(db), sql, parameters) as result:
        return result.df()


def fetch(db: Path, sql: str, parameters: Parameters = ()) -> list[dict[str, Any]]:
    """The same as plain rows, where NULL is None."""
    with _executed(db, sql, parameters) as result:
        columns = [column[0] for column in result.description]
        return [dict(zip(columns, row, strict=True)) for row in result.fetchall()]


@contextmanager
def _executed(db: Path, sql: str, parameters: Parameters) -> Iterator[Connection]:
    with reading(db) as connection:
        try:
            if not connection.extract_statements(sql):
                raise PscError("The query is empty.")
            yield connection.execute(sql, parameters)
        except duckdb.Error as error:
            if is_damage(error) or is_interruption(error):
                raise
            raise PscError("\n".join(str(error).partition("\n\n")[0].splitlines()[:2])) from error


def print_query(db: Path, sql: str, form: str) -> None:
    catch_up(db)
    for row in fetch(db, "SELECT run FROM _unfinished"):
        note(f"The evaluation of the run {row['run']!r} has not finished, so it has no statistics.")
    with _executed(db, sql, ()) as result:
        columns = [column[0] for column in result.description]
        rows = result.fetchmany(_SHOWN + 1) if form == "table" else result.fetchall()
        count = len(rows)
        while more := result.fetchmany(2**16):
            count += len(more)
    if form == "table":
        print_table(columns, rows[:_SHOWN])
        if count > _SHOWN:
            print(
                f"The first {_SHOWN} of {count:,} rows. For all of them, use --format csv or json."
            )
    elif form == "csv":
        print(as_csv(columns, rows), end="")
    else:
        # A join may name two columns alike, and an object would keep only one of them.
        names = [f"{c}_{i}" if c in columns[:i] else c for i, c in enumerate(columns)]
        objects = [dict(zip(names, map(_json_value, row), strict=True)) for row in rows]
        print(json.dumps(objects, indent=2, default=str))


def as_csv(columns: Sequence[str], rows: Iterable[Sequence[Any]]) -> str:
    """Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerows(map(_spreadsheet_cell, row) for row in (columns, *rows))
    return text.getvalue()


def _spreadsheet_cell(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    return "'" * value.lstrip().startswith(("=", "+", "-", "@")) + printable(value)


def _json_value(value: Any) -> Any:
    if isinstance(value, Decimal):
        return float(value)
    return None if isinstance(value, float) and not math.isfinite(value) else value
