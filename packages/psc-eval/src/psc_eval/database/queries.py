"""Read-only SQL on the results, with DuckDB's errors put briefly."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import duckdb

from psc_core import PscError
from psc_core.internal import Row
from psc_eval.database.connection import Connection, is_damage, reading
from psc_eval.database.interruption import is_interruption

Parameters = Sequence[Any] | Mapping[str, Any]


def fetch(db: Path, sql: str, parameters: Parameters = ()) -> list[Row]:
    """Return the result of a query as plain rows, where NULL is None."""
    with executed(db, sql, parameters) as result:
        columns = [column[0] for column in result.description]
        return [dict(zip(columns, row, strict=True)) for row in result.fetchall()]


@contextmanager
def executed(db: Path, sql: str, parameters: Parameters = ()) -> Iterator[Connection]:
    """Run a query, and keep the database open while its result is fetched."""
    with reading(db) as connection:
        try:
            if not connection.extract_statements(sql):
                raise PscError("The query is empty.")
            yield connection.execute(sql, parameters)
        except duckdb.Error as error:
            # These quote the query, which may have a word such as `checksum` in it.
            is_of_the_query = isinstance(error, duckdb.ProgrammingError | duckdb.DataError)
            if is_interruption(error) or (is_damage(error) and not is_of_the_query):
                raise
            first_paragraph = str(error).partition("\n\n")[0]
            raise PscError("\n".join(first_paragraph.splitlines()[:2])) from error
