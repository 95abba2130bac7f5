"""Reads the rows of a CSV or TSV file, whose header may follow a title.

DuckDB's reader would not do. It guesses the delimiter from the values, takes prose with semicolons
for two columns, and refuses mixed line ends.
"""

import csv
import re
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from pathlib import Path
from typing import IO, NamedTuple

from psc_core.base.errors import PscError
from psc_core.io.text_rows import MAX_ROW, Layouts, bounded_lines, missing_columns

_DELIMITERS = ",;\t|"
_NO_DELIMITER = "\x1f"
"""A control character, which keeps the lines of a table with one column whole."""
_HEADER_WITHIN_LINES = 20
_MAX_HEADER = 2**16
_WORD_CHARACTER = re.compile(r"\w")


class _Header(NamedTuple):
    line_index: int
    cells: list[str]
    delimiter: str

    @property
    def given_names(self) -> set[str]:
        return {cell.strip().lower() for cell in self.cells} - {""}

    @property
    def column_names(self) -> list[str]:
        numbered = enumerate(self.cells, 1)
        return [cell.strip().lower() or f"column {number}" for number, cell in numbered]


def csv_rows(path: Path, file: IO[str], layouts: Layouts) -> Iterator[tuple[int, dict[str, str]]]:
    """The rows after the header, each with its number."""
    csv.field_size_limit(max(csv.field_size_limit(), MAX_ROW))
    lines = bounded_lines(path, file)
    first_lines = list(islice(lines, _HEADER_WITHIN_LINES))
    header = _find_header(path, first_lines, layouts)
    names = header.column_names
    if len(set(names)) < len(names):
        raise PscError(f"{path} has two columns of one name: {', '.join(header.cells)}.")
    has_delimiter = len(names) > 1
    is_tsv = (header.delimiter == "\t") if has_delimiter else (".tsv" in path.name.lower())

    lines_of_row: list[str] = []
    reader = csv.reader(
        _recorded(chain(first_lines[header.line_index + 1 :], lines), into=lines_of_row),
        delimiter=header.delimiter if has_delimiter else _NO_DELIMITER,
        skipinitialspace=has_delimiter and all(cell.startswith(" ") for cell in header.cells[1:]),
        strict=True,
    )
    number = 0
    try:
        for number, cells in enumerate(reader, 1):
            if is_tsv and len(lines_of_row) > 1:
                _refuse_swallowed_rows(f"{path}, row {number}", lines_of_row, len(names))
            lines_of_row.clear()
            if len(cells) != len(names) and "".join(cells).strip():
                raise PscError(
                    f"{path}, row {number} has {len(cells)} values for {len(names)} columns. "
                    f"A value that holds {header.delimiter!r} or a line break needs quotes."
                )
            yield number, dict(zip(names, cells, strict=False))
    except csv.Error as error:
        raise PscError(
            f"{path}, row {number + 1}: {error}. Check its quotes: a value that starts with one "
            "must stand in quotes, with its own doubled."
        ) from None


def _recorded(lines: Iterable[str], into: list[str]) -> Iterator[str]:
    for line in lines:
        into.append(line)
        yield line


def _refuse_swallowed_rows(where: str, lines_of_row: list[str], columns: int) -> None:
    """Refuse a row whose lines could each be a row: some programs never quote a TSV's values."""
    if all(line.count("\t") == columns - 1 for line in lines_of_row if line.strip()):
        raise PscError(
            f"{where} is ambiguous: a quote opens there and closes {len(lines_of_row) - 1} lines "
            "on, so those lines are either one value or rows of their own.\n"
            "Save the table as .csv, .jsonl or .parquet."
        )


def _find_header(path: Path, first_lines: list[str], layouts: Layouts) -> _Header:
    """The first line that names the columns which are needed.

    A line with one name alone may be a title, such as "Prompt", so a line with several goes first.
    """
    lone_name: _Header | None = None
    for index, line in enumerate(first_lines):
        header = _as_header(index, line, layouts)
        if header is None:
            continue
        if len(header.given_names) == 1:
            lone_name = lone_name or header
            continue
        if lone_name:
            between = "".join(first_lines[lone_name.line_index + 1 : index])
            if _WORD_CHARACTER.search(between):
                raise PscError(
                    f"{path} is ambiguous: line {lone_name.line_index + 1} and line {index + 1} "
                    "could each be its header. Remove the title, or put that value in quotes."
                )
        return header
    if lone_name:
        return lone_name
    texts = [line.strip() for line in first_lines if line.strip()]
    if not texts:
        raise PscError(f"{path} has no rows.")
    names = [name.strip('" ').lower() for name in re.split(f"[{_DELIMITERS}]", texts[0])]
    raise missing_columns(path, layouts, [texts[0][:200]], dict.fromkeys(names))


def _as_header(index: int, line: str, layouts: Layouts) -> _Header | None:
    """A line cut at the first delimiter that gives the columns of a layout, if any does."""
    for delimiter in _DELIMITERS:
        cells = next(csv.reader([line[:_MAX_HEADER]], delimiter=delimiter), [])
        header = _Header(index, cells, delimiter)
        if any(header.given_names >= set(layout) for layout in layouts):
            return header
    return None
