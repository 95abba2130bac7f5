"""Reads the tables that users bring, row by row, with every value as it was written."""

import gzip
import zlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import IO, Annotated, Any, TypeVar

import pyarrow as pa
from pydantic import BaseModel, ConfigDict, StringConstraints, ValidationError

from psc_core.base.errors import PscError, first_line
from psc_core.io.file_types import csv_rows, json_rows, lines, no_column, parquet_rows

MAX_CHARACTERS = 1_000_000
Text = Annotated[str, StringConstraints(max_length=MAX_CHARACTERS)]
Row = dict[str, Any]

DELIMITED, _JSON = (".csv", ".tsv"), (".jsonl", ".ndjson", ".json")


class Record(BaseModel):
    """A row of a user's table, checked."""

    model_config = ConfigDict(coerce_numbers_to_str=True, frozen=True, allow_inf_nan=False)


R = TypeVar("R", bound=Record)


def read_rows(path: Path, *layouts: Sequence[str]) -> Iterator[tuple[int, Row]]:
    """Each row that is not empty, with its number, under lower-case column names.

    A layout is a set of required columns, and the table must have one of them. Plain text has one
    column, which takes the first layout's name. An empty cell is None, and so is NaN.
    """
    if not path.is_file():
        raise PscError(f"{path} {'is not a file' if path.exists() else 'does not exist'}.")
    seen = False
    try:
        for number, raw in _raw_rows(path, layouts):
            if not isinstance(raw, dict):
                raise PscError(f"{path}, row {number}: expected an object with named fields.")
            row = {key.strip().lower(): None if v == "" or v != v else v for key, v in raw.items()}
            if len(row) < len(raw):
                raise PscError(f"{path} has two columns of one name: {', '.join(raw)}.")
            if all(v is None or (isinstance(v, str) and v.isspace()) for v in row.values()):
                continue
            if not any(row.keys() >= set(layout) for layout in layouts):
                raise no_column(f"{path}, row {number}," if seen else path, layouts, list(raw))
            seen = True
            yield number, row
    except UnicodeError:
        raise PscError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    except (OSError, EOFError, zlib.error, pa.ArrowException, ValueError, OverflowError) as error:
        raise PscError(
            f"Could not read {path}: {first_line(error)}\nIf it is damaged, save or make it again."
        ) from None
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


def file_type(path: Path) -> str:
    return Path(path.name.lower().removesuffix(".gz")).suffix


def _raw_rows(path: Path, layouts: Sequence[Sequence[str]]) -> Iterator[tuple[int, Any]]:
    suffix = file_type(path)
    plain = suffix in (".txt", ".text", ".md", "") and len(layouts[0]) == 1
    if suffix == ".parquet":
        yield from enumerate(parquet_rows(path), 1)
    elif plain or suffix in _JSON + DELIMITED:
        with _open(path) as file:
            if plain:
                yield from enumerate(({layouts[0][0]: x.strip()} for x in lines(path, file)), 1)
            else:
                yield from (
                    json_rows(path, file) if suffix in _JSON else csv_rows(path, file, layouts)
                )
    else:
        raise PscError(
            f"Cannot read {path} as a table with the columns {', '.join(layouts[0])}. "
            "Save it as .jsonl, .json, .csv, .tsv or .parquet."
        )


def _open(path: Path) -> IO[str]:
    opener: Any = gzip.open if path.suffix.lower() == ".gz" else open
    return opener(path, "rt", encoding="utf-8-sig", newline="")
