"""Reads the tables that users bring, row by row, with every value as it was written."""

import csv
import gzip
import json
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import IO, Annotated, Any, TypeVar

import duckdb
from pydantic import BaseModel, ConfigDict, StringConstraints, ValidationError

from psc_core.contracts.errors import PscError, first_line

MAX_CHARACTERS = 1_000_000
Text = Annotated[str, StringConstraints(max_length=MAX_CHARACTERS)]
Row = dict[str, Any]

_DELIMITERS = ",;\t|"
_HEADER_WITHIN = 20
_DELIMITED, _JSON = (".csv", ".tsv"), (".jsonl", ".ndjson", ".json")


class Record(BaseModel):
    """A row of a user's table, checked."""

    model_config = ConfigDict(coerce_numbers_to_str=True, frozen=True, allow_inf_nan=False)


R = TypeVar("R", bound=Record)


def read_rows(path: Path, *layouts: Sequence[str]) -> Iterator[tuple[int, Row]]:
    """Each row that is not empty, with its number, under lower-case column names.

    A layout is a set of required columns, and the table must have one of them. Plain text has one
    column, which takes the first layout's name. An empty cell is None.
    """
    if not path.is_file():
        raise PscError(f"{path} {'is not a file' if path.exists() else 'does not exist'}.")
    seen = False
    try:
        for number, raw in enumerate(_raw_rows(path, layouts), 1):
            if not isinstance(raw, dict):
                raise PscError(f"{path}, row {number}: expected an object with named fields.")
            row = {key.strip().lower(): None if v == "" else v for key, v in raw.items()}
            if len(row) < len(raw):
                raise PscError(f"{path} has two columns of one name: {', '.join(raw)}.")
            if all(v is None or (isinstance(v, str) and v.isspace()) for v in row.values()):
                continue
            if not any(row.keys() >= set(layout) for layout in layouts):
                raise _no_column(f"{path}, row {number}," if seen else path, layouts, list(raw))
            seen = True
            yield number, row
    except UnicodeError:
        raise PscError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    except (duckdb.Error, csv.Error, gzip.BadGzipFile, EOFError, json.JSONDecodeError) as error:
        raise PscError(f"Could not read {path}: {first_line(error)}") from None
    if not seen:
        raise PscError(f"{path} has no rows.")


def check_row(record: type[R], row: Row, path: Path, number: int) -> R:
    """A row as a record, or an error that names the row and the column."""
    try:
        return record.model_validate({key: v for key, v in row.items() if v is not None})
    except ValidationError as error:
        fault = error.errors()[0]
        where = f"{path}, row {number}, column {fault['loc'][0]!r}"
        if fault["type"] == "missing":
            raise PscError(f"{where} is empty.") from None
        raise PscError(f"{where}: {fault['msg']}, got {repr(fault['input'])[:60]}.") from None


def _raw_rows(path: Path, layouts: Sequence[Sequence[str]]) -> Iterator[Any]:
    suffix = Path(path.name.lower().removesuffix(".gz")).suffix
    if suffix == ".parquet":
        yield from _query(path, "read_parquet($path, hive_partitioning=false)")
    elif suffix in _JSON:
        # Raw objects, because DuckDB's typed JSON reader turns text like 2024-01-02 into dates.
        source = "read_json_objects($path, format='auto', hive_partitioning=false)"
        yield from (json.loads(row["json"]) for row in _query(path, source))
    elif suffix in _DELIMITED:
        yield from _delimited_rows(path, layouts)
    elif suffix in (".txt", ".text", ".md", "") and len(layouts[0]) == 1:
        with _open(path) as file:
            yield from ({layouts[0][0]: line.strip()} for line in file)
    else:
        raise PscError(
            f"Cannot read {path} as a table with the columns {', '.join(layouts[0])}. "
            "Save it as .jsonl, .json, .csv, .tsv or .parquet."
        )


def _delimited_rows(path: Path, layouts: Sequence[Sequence[str]]) -> Iterator[Row]:
    # Not DuckDB's reader, which has to guess the delimiter from the values, takes prose with
    # semicolons for two columns, and refuses mixed line ends.
    csv.field_size_limit(max(csv.field_size_limit(), 16 * MAX_CHARACTERS))
    with _open(path) as file:
        header, delimiter = _find_header(path, file, layouts)
        names = [name.strip().lower() or f"column {n}" for n, name in enumerate(header, 1)]
        if len(set(names)) < len(names):
            raise PscError(f"{path} has two columns of one name: {', '.join(header)}.")
        rows = csv.reader(
            file,
            delimiter=delimiter if len(names) > 1 else "\x1f",
            skipinitialspace={name[:1] for name in header[1:]} == {" "},
            strict=True,
        )
        number = 0
        try:
            for number, cells in enumerate(rows, 1):
                if len(cells) != len(names) and "".join(cells).strip():
                    raise PscError(
                        f"{path}, row {number} has {len(cells)} values for {len(names)} columns. "
                        f"A value that holds {delimiter!r} or a line break needs quotes."
                    )
                yield dict(zip(names, cells, strict=False))
        except csv.Error as error:
            raise PscError(f"{path}, row {number + 1}: {error}. Check its quotes.") from None


def _find_header(
    path: Path, file: IO[str], layouts: Sequence[Sequence[str]]
) -> tuple[list[str], str]:
    """Reads up to the line, and finds the delimiter, that give the columns which are needed."""
    first = ""
    for line in islice(file, _HEADER_WITHIN):
        first = first or line.strip()
        for delimiter in _DELIMITERS:
            header = next(csv.reader([line], delimiter=delimiter), [])
            if any({name.strip().lower() for name in header} >= set(one) for one in layouts):
                return header, delimiter
    raise _no_column(path, layouts, [first[:200]]) if first else PscError(f"{path} has no rows.")


def _query(path: Path, source: str) -> Iterator[Row]:
    # DuckDB takes every path for a pattern.
    literal = "".join(f"[{char}]" if char in "*?[" else char for char in str(path.resolve()))
    with duckdb.connect(config={"threads": 1}) as connection:
        connection.execute("SET enable_progress_bar = false")
        cursor = connection.execute(f"FROM {source}", {"path": literal})
        columns = [column[0] for column in cursor.description]
        while rows := cursor.fetchmany(256):
            yield from (dict(zip(columns, row, strict=True)) for row in rows)


def _open(path: Path) -> IO[str]:
    opener: Any = gzip.open if path.suffix.lower() == ".gz" else open
    return opener(path, "rt", encoding="utf-8-sig", newline="")


def _no_column(where: object, layouts: Sequence[Sequence[str]], found: list[str]) -> PscError:
    needed = ", ".join(map(repr, layouts[0]))
    noun = "column" if len(layouts[0]) == 1 else "columns"
    return PscError(f"{where} needs the {noun} {needed}, but has: {', '.join(found)}.")
