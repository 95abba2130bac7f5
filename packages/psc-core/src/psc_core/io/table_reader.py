"""Reads the tables that users bring, row by row, with every value as it was written."""

import gzip
import zlib
from collections.abc import Collection, Generator, Iterable, Iterator, Sequence
from contextlib import closing
from pathlib import Path
from typing import IO, Annotated, Any, TypeVar

import pyarrow as pa
from pydantic import BaseModel, ConfigDict, StringConstraints, ValidationError

from psc_core.base.errors import PscError, first_line
from psc_core.io.csv_rows import csv_rows
from psc_core.io.json_rows import json_rows
from psc_core.io.parquet import parquet_rows
from psc_core.io.text_rows import Layouts, bounded_lines, missing_columns

MAX_CHARACTERS = 1_000_000
Text = Annotated[str, StringConstraints(max_length=MAX_CHARACTERS)]
Row = dict[str, Any]
"""A row of a table whose columns are known only when it is read."""

_CSV_SUFFIXES = (".csv", ".tsv")
_JSON_SUFFIXES = (".jsonl", ".ndjson", ".json")
_PLAIN_TEXT_SUFFIXES = (".txt", ".text", ".md", "")


class Record(BaseModel):
    """A row of a user's table, checked."""

    model_config = ConfigDict(coerce_numbers_to_str=True, frozen=True, allow_inf_nan=False)


R = TypeVar("R", bound=Record)


def read_rows(
    path: Path, *layouts: Sequence[str], unpadded: Collection[str] = ()
) -> Generator[tuple[int, Row]]:
    """Each row that is not empty, with its number, under lower-case column names.

    A layout is a set of required columns, and the table must have one of them. Plain text has one
    column, which takes the first layout's name. An empty cell is None, and so is NaN. The objects
    in the `unpadded` columns lose the nulls that Parquet pads them with.
    """
    if not path.is_file():
        fault = "is not a file" if path.exists() else "does not exist"
        raise PscError(f"{path} {fault}.")
    try:
        yield from checked_rows(_raw_rows(path, layouts, unpadded), path, layouts)
    except UnicodeError:
        raise PscError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    except (OSError, EOFError, zlib.error, pa.ArrowException, ValueError, OverflowError) as error:
        raise PscError(
            f"Could not read {path}: {first_line(error)}\nIf it is damaged, save or make it again."
        ) from None


def checked_rows(
    numbered: Iterable[tuple[int, Any]], table: Path | str, layouts: Layouts
) -> Iterator[tuple[int, Row]]:
    """Tidy a table's rows as `read_rows` describes, and refuse one that has none of the layouts."""
    has_rows = False
    for number, cells in numbered:
        row = _tidied(cells, table, number)
        if all(map(_is_blank, row.values())):
            continue
        if not any(row.keys() >= set(layout) for layout in layouts):
            where = f"{table}, row {number}," if has_rows else table
            raise missing_columns(where, layouts, list(cells), row)
        has_rows = True
        yield number, row
    if not has_rows:
        raise PscError(f"{table} has no rows.")


def first_row(path: Path) -> Row:
    """The first row of a table, to tell its layout by. It is empty if there is none to be read."""
    try:
        with closing(read_rows(path, [])) as rows:
            return next(rows)[1]
    except PscError:
        return {}


def check_row(record: type[R], row: Row, path: Path, number: int) -> R:
    """A row as a record, or an error that names the row and the column."""
    return check_fields(record, row, f"{path}, row {number}")


def check_fields(record: type[R], row: Row, where: str) -> R:
    """A row as a record, or an error that starts with `where` and names the column."""
    filled = {name: value for name, value in row.items() if value is not None}
    try:
        return record.model_validate(filled)
    except ValidationError as error:
        fault = error.errors()[0]
        where = f"{where}, column {fault['loc'][0]!r}"
        if fault["type"] == "missing":
            raise PscError(f"{where} is empty.") from None
        raise PscError(f"{where}: {fault['msg']}, got {repr(fault['input'])[:60]}.") from None


def is_csv(path: Path) -> bool:
    """Whether a table is CSV or TSV, in which every value is text."""
    return _suffix(path) in _CSV_SUFFIXES


def _suffix(path: Path) -> str:
    return Path(path.name.lower().removesuffix(".gz")).suffix


def _raw_rows(path: Path, layouts: Layouts, unpadded: Collection[str]) -> Iterator[tuple[int, Any]]:
    suffix = _suffix(path)
    if suffix == ".parquet":
        yield from enumerate(parquet_rows(path, unpadded), 1)
    elif suffix in _JSON_SUFFIXES:
        with _open_text(path) as file:
            yield from json_rows(path, file)
    elif suffix in _CSV_SUFFIXES:
        with _open_text(path) as file:
            yield from csv_rows(path, file, layouts)
    elif suffix in _PLAIN_TEXT_SUFFIXES and len(layouts[0]) == 1:
        [column] = layouts[0]
        with _open_text(path) as file:
            for number, line in enumerate(bounded_lines(path, file), 1):
                yield number, {column: line.strip()}
    else:
        raise PscError(
            f"Cannot read {path} as a table with the columns {', '.join(layouts[0])}. "
            "Save it as .jsonl, .json, .csv, .tsv or .parquet."
        )


def _open_text(path: Path) -> IO[str]:
    opener: Any = gzip.open if path.suffix.lower() == ".gz" else open
    return opener(path, "rt", encoding="utf-8-sig", newline="")


def _tidied(cells: Any, path: Path | str, number: int) -> Row:
    """A row under lower-case names, with None for each empty cell."""
    if not isinstance(cells, dict):
        raise PscError(f"{path}, row {number}: expected an object with named fields.")
    row = {}
    for name, value in cells.items():
        is_nan = value != value
        row[name.strip().lower()] = None if value == "" or is_nan else value
    if len(row) < len(cells):
        raise PscError(f"{path} has two columns of one name: {', '.join(cells)}.")
    return row


def _is_blank(value: Any) -> bool:
    return value is None or (isinstance(value, str) and value.isspace())
