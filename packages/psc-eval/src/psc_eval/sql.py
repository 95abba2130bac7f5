"""A user's own SQL on the results, into a data frame or onto the screen."""

import json
import math
from decimal import Decimal
from pathlib import Path
from typing import TYPE_CHECKING, Any

from psc_core.kit import note, print_table
from psc_eval.database.connection import Connection
from psc_eval.database.queries import Parameters, executed, fetch
from psc_eval.findings.stored import caught_up
from psc_eval.report.csv_export import as_csv

if TYPE_CHECKING:
    import pandas

_ROWS_ON_SCREEN = 200


def query(db: str | Path, sql: str, parameters: Parameters = ()) -> "pandas.DataFrame":
    """The result of a read-only query. The database is closed again when this returns."""
    with caught_up(Path(db)), executed(Path(db), sql, parameters) as result:
        return result.df()


def print_query(db: Path, sql: str, form: str) -> None:
    """Print the result of a query as a `table`, as `csv` or as `json`."""
    with caught_up(db):
        for row in fetch(db, "SELECT run FROM _unfinished"):
            run = row["run"]
            note(f"The evaluation of the run {run!r} has not finished, so it has no statistics.")
        with executed(db, sql) as result:
            columns = [column[0] for column in result.description]
            rows = result.fetchmany(_ROWS_ON_SCREEN) if form == "table" else result.fetchall()
            total = len(rows) + _count_rest(result)
    if form == "csv":
        print(as_csv(columns, rows), end="")
    elif form == "json":
        print(_as_json(columns, rows))
    else:
        print_table(columns, rows)
        if total > len(rows):
            print(
                f"The first {len(rows)} of {total:,} rows. "
                "For all of them, use --format csv or json."
            )


def _count_rest(result: Connection) -> int:
    count = 0
    while rows := result.fetchmany(2**16):
        count += len(rows)
    return count


def _as_json(columns: list[str], rows: list[tuple]) -> str:
    # A join may name two columns alike, and an object would keep only one of them.
    keys = [
        f"{column}_{place}" if column in columns[:place] else column
        for place, column in enumerate(columns)
    ]
    objects = [dict(zip(keys, map(_json_value, row), strict=True)) for row in rows]
    return json.dumps(objects, indent=2, default=str)


def _json_value(value: Any) -> Any:
    if isinstance(value, Decimal):
        return float(value)
    if isinstance(value, float) and not math.isfinite(value):
        return None
    return value
