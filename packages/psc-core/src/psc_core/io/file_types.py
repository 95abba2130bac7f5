"""The rows of each type of file: JSON, CSV and Parquet. None reads far past a row's limit."""

import csv
import json
import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice
from pathlib import Path
from typing import IO, Any

import pyarrow as pa
import pyarrow.parquet as pq

from psc_core.base.errors import PscError

MAX_ROW = 32_000_000
"""Characters."""
_MAX_DEPTH = 64
_DELIMITERS = ",;\t|"
_HEADER_WITHIN = 20
_DECODER = json.JSONDecoder(parse_constant=lambda name: None if name == "NaN" else float(name))
_WORD = re.compile(r"\w")
_SPACE, _SURROGATE = re.compile(r"\s*"), re.compile(r"\\u[dD][89a-fA-F]")


def lines(path: Path, file: IO[str]) -> Iterator[str]:
    for number, line in enumerate(iter(lambda: file.readline(MAX_ROW), ""), 1):
        if len(line) == MAX_ROW:
            raise PscError(f"{path}, line {number} is longer than {MAX_ROW:,} characters.")
        yield line


def no_column(where: object, layouts: Sequence[Sequence[str]], found: list[str]) -> PscError:
    needed = ", ".join(map(repr, layouts[0]))
    noun = "column" if len(layouts[0]) == 1 else "columns"
    return PscError(f"{where} needs the {noun} {needed}, but has: {', '.join(found)[:300]}.")


def parquet_rows(path: Path) -> Iterator[dict[str, Any]]:
    with pq.ParquetFile(path, page_checksum_verification=True) as file:
        count = 0
        for batch in file.iter_batches(256, use_threads=False):
            count += len(batch)
            yield from python_rows(batch)
        if count != file.metadata.num_rows:
            raise ValueError(f"it holds {count} of its {file.metadata.num_rows} rows.")


def python_rows(table: pa.Table | pa.RecordBatch) -> list[dict[str, Any]]:
    """With the cells of JSON columns as the values that they spell."""
    rows = table.to_pylist(maps_as_pydicts="strict")
    for name in (field.name for field in table.schema if isinstance(field.type, pa.JsonType)):
        for row in rows:
            row[name] = row[name] and parse_json(row[name])
    return rows


def parse_json(text: str) -> Any:
    """A value that is spelt as JSON in a cell. A fault is a `ValueError`."""
    try:
        return _sound(_DECODER.decode(text), text)
    except RecursionError:
        raise ValueError("it is nested too deeply") from None


def _sound(value: Any, text: str) -> Any:
    """JSON can spell what nothing else could then store or print."""
    if isinstance(value, dict | list) and text.count("[") + text.count("{") > _MAX_DEPTH:
        level = [value]
        for _ in range(_MAX_DEPTH):
            inner = (one.values() if isinstance(one, dict) else one for one in level)
            level = [one for one in chain(*inner) if isinstance(one, dict | list)]
        if level:
            raise RecursionError
    spelt = json.dumps(value, ensure_ascii=False) if _SURROGATE.search(text) else ""
    if half := re.search("[\ud800-\udfff]", spelt):
        raise ValueError(f"{half[0]!a} is half of a character. Mend or remove it")
    return value


def json_rows(path: Path, file: IO[str]) -> Iterator[tuple[int, Any]]:
    """The items of an array by their place, or a series of values by their lines."""
    reader = _JsonReader(path, file)
    if not reader.take("["):
        while reader.peek():
            yield reader.line, reader.value()
        return
    number = 0
    while not reader.take("]"):
        if number and not reader.take(","):
            raise reader.fault("expected , or ]")
        number += 1
        yield number, reader.value()
    if reader.peek():
        raise reader.fault("more follows the array. Each row must be an object with named fields")


class _JsonReader:
    """Feeds the standard decoder, which reads only whole strings, a value at a time."""

    def __init__(self, path: Path, file: IO[str]) -> None:
        self._path, self._file = path, file
        self._text, self._at, self.line = "", 0, 1

    def fault(self, reason: str, lines_on: int = 0) -> PscError:
        return PscError(f"Could not read {self._path}, line {self.line + lines_on}: {reason}.")

    def _read(self) -> bool:
        self._text, self._at = self._text[self._at :], 0
        more = self._file.read(max(2**16, len(self._text)))
        self._text += more
        return bool(more)

    def _move(self, to: int) -> None:
        self.line += self._text.count("\n", self._at, to)
        self._at = to

    def peek(self) -> str:
        """The next character that is no white space, or none at the end."""
        while True:
            self._move(_SPACE.match(self._text, self._at).end())  # type: ignore[union-attr]
            if self._at < len(self._text) or not self._read():
                return self._text[self._at : self._at + 1]

    def take(self, character: str) -> bool:
        found = self.peek() == character
        self._at += found
        return found

    def value(self) -> Any:
        self.peek()
        while True:
            try:
                value, end = _DECODER.raw_decode(self._text, self._at)
                _sound(value, self._text[self._at : end])
            except json.JSONDecodeError as error:
                before = self._text[self._at : error.pos].rstrip().count("\n")
                # JSON has no line break inside a string, so more text cannot mend such a fault.
                if "\n" in self._text[error.pos :]:
                    raise self.fault(error.msg.removesuffix(" at"), before) from None
                if len(self._text) - self._at > MAX_ROW:
                    raise self.fault(f"a row is longer than {MAX_ROW:,} characters") from None
                if not self._read():
                    raise self.fault(error.msg.removesuffix(" at"), before) from None
            except RecursionError:
                raise self.fault("it is nested too deeply") from None
            except ValueError as error:
                raise self.fault(str(error)) from None
            else:
                self._move(end)
                return value


def csv_rows(
    path: Path, file: IO[str], layouts: Sequence[Sequence[str]]
) -> Iterator[tuple[int, dict[str, str]]]:
    # Not DuckDB's reader, which has to guess the delimiter from the values, takes prose with
    # semicolons for two columns, and refuses mixed line ends.
    csv.field_size_limit(max(csv.field_size_limit(), MAX_ROW))
    rest = lines(path, file)
    start = list(islice(rest, _HEADER_WITHIN))
    place, header, delimiter = _find_header(path, start, layouts)
    names = [name.strip().lower() or f"column {n}" for n, name in enumerate(header, 1)]
    if len(set(names)) < len(names):
        raise PscError(f"{path} has two columns of one name: {', '.join(header)}.")
    tabs = delimiter == "\t" if len(names) > 1 else ".tsv" in path.name.lower()
    spelling: list[str] = []

    def watched(source: Iterable[str]) -> Iterator[str]:
        for line in source:
            spelling.append(line)
            yield line

    rows = csv.reader(
        watched(chain(start[place + 1 :], rest)),
        delimiter=delimiter if len(names) > 1 else "\x1f",
        skipinitialspace={name[:1] for name in header[1:]} == {" "},
        strict=True,
    )
    number = 0
    try:
        for number, cells in enumerate(rows, 1):
            if tabs and len(spelling) > 1:
                _refuse_swallowed_rows(f"{path}, row {number}", spelling, len(names))
            spelling.clear()
            if len(cells) != len(names) and "".join(cells).strip():
                raise PscError(
                    f"{path}, row {number} has {len(cells)} values for {len(names)} columns. "
                    f"A value that holds {delimiter!r} or a line break needs quotes."
                )
            yield number, dict(zip(names, cells, strict=False))
    except csv.Error as error:
        raise PscError(
            f"{path}, row {number + 1}: {error}. Check its quotes: a value that starts with one "
            "must stand in quotes, with its own doubled."
        ) from None


def _refuse_swallowed_rows(where: str, spelling: list[str], columns: int) -> None:
    """Some programs quote the values of a TSV file, and others never do."""
    if all(line.count("\t") == columns - 1 for line in spelling if line.strip()):
        raise PscError(
            f"{where} is ambiguous: a quote opens there and closes {len(spelling) - 1} lines on, "
            "so those lines are either one value or rows of their own.\n"
            "Save the table as .csv, .jsonl or .parquet."
        )


def _find_header(
    path: Path, start: list[str], layouts: Sequence[Sequence[str]]
) -> tuple[int, list[str], str]:
    """The line, its cells and the delimiter that give the columns which are needed."""
    found: list[tuple[int, list[str], str]] = []
    for place, line in enumerate(start):
        for delimiter in _DELIMITERS:
            header = next(csv.reader([line[: 2**16]], delimiter=delimiter), [])
            names = {name.strip().lower() for name in header} - {""}
            if any(names >= set(one) for one in layouts):
                # A title may be the very name of a column, but it stands alone on its line.
                if (
                    len(names) > 1
                    and found
                    and any(_WORD.search(x) for x in start[found[0][0] + 1 : place])
                ):
                    raise PscError(
                        f"{path} is ambiguous: line {found[0][0] + 1} and line {place + 1} could "
                        "each be its header. Remove the title, or put that value in quotes."
                    )
                if len(names) > 1:
                    return place, header, delimiter
                found.append((place, header, delimiter))
                break
    if found:
        return found[0]
    first = next((line.strip() for line in start if line.strip()), "")
    raise no_column(path, layouts, [first[:200]]) if first else PscError(f"{path} has no rows.")
