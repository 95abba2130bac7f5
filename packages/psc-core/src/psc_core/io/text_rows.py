"""What the readers of text files share: the limit on a row, and the error for missing columns."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import IO, Any

from psc_core.base.errors import PscError

MAX_ROW = 32_000_000
"""The most characters that a row may have. No reader reads far past it."""

Layouts = Sequence[Sequence[str]]
"""Sets of column names, of which a table needs one in full. Errors name the first."""


def bounded_lines(path: Path, file: IO[str]) -> Iterator[str]:
    """The lines of a file. One that is too long is refused before all of it is read."""
    number = 0
    while line := file.readline(MAX_ROW):
        number += 1
        if len(line) == MAX_ROW:
            raise PscError(f"{path}, line {number} is longer than {MAX_ROW:,} characters.")
        yield line


class MissingColumnsError(PscError):
    """A table lacks a column. A caller that has a flag for it can add which one to give."""

    row: dict[str, Any]
    """The row that lacks it, under lower-case names. In CSV, it has None for each name."""


def missing_columns(
    where: object, layouts: Layouts, present: list[str], row: dict[str, Any]
) -> MissingColumnsError:
    needed = ", ".join(map(repr, layouts[0]))
    noun = "column" if len(layouts[0]) == 1 else "columns"
    names = ", ".join(present)[:300]
    error = MissingColumnsError(f"{where} needs the {noun} {needed}, but has: {names}.")
    error.row = row
    return error
