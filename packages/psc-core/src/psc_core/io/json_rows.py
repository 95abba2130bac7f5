"""Reads JSON: a value that is spelt in a cell, and the rows of a file in flat memory.

The standard library's `json` does all the parsing, and is handed a file a row at a time. The
streaming libraries do not read what Python's tools write: ijson refuses NaN, and json-stream takes
`[1 200]` for two numbers.
"""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

from psc_core.base.errors import PscError
from psc_core.io.text_rows import MAX_ROW

_MAX_DEPTH = 64
_TOO_DEEP = "it is nested too deeply"
_MIN_READ = 2**16
_NOT_SPACE = re.compile(r"\S")
_ESCAPED_SURROGATE = re.compile(r"\\u[dD][89a-fA-F]")
_SURROGATE = re.compile("[\ud800-\udfff]")


def _read_constant(name: str) -> float | None:
    """NaN is how pandas writes an empty cell. The other constants are the two infinities."""
    return None if name == "NaN" else float(name)


_DECODER = json.JSONDecoder(parse_constant=_read_constant)


def parse_json(text: str) -> Any:
    """The value that a cell spells as JSON. A fault is a `ValueError`."""
    try:
        value = _DECODER.decode(text)
    except RecursionError:
        raise ValueError(_TOO_DEEP) from None
    _require_storable(value, text)
    return value


def json_rows(path: Path, file: IO[str]) -> Iterator[tuple[int, Any]]:
    """The rows of a file: an array's items by their number, or a series of values by their line."""
    window = _Window(path, file)
    if not window.skip("["):
        while not window.at_end():
            yield window.line, window.read_value()
        return
    number = 0
    while not window.skip("]"):
        if number > 0 and not window.skip(","):
            raise window.fault("expected , or ]")
        number += 1
        yield number, window.read_value()
    if not window.at_end():
        raise window.fault("more follows the array. Each row must be an object with named fields")


class _Window:
    """The stretch of a file that has been read and not yet decoded."""

    def __init__(self, path: Path, file: IO[str]) -> None:
        self._path = path
        self._file = file
        self._text = ""
        self._position = 0
        self.line = 1
        """The line of the file that the position is in."""

    def at_end(self) -> bool:
        """Pass over white space, and return whether that was the end of the file."""
        while True:
            visible = _NOT_SPACE.search(self._text, self._position)
            if visible:
                self._move_to(visible.start())
                return False
            self._move_to(len(self._text))
            if not self._read_more():
                return True

    def skip(self, character: str) -> bool:
        """Pass over a character if it comes next, and return whether it did."""
        if self.at_end() or self._text[self._position] != character:
            return False
        self._position += 1
        return True

    def read_value(self) -> Any:
        try:
            value, end = self._decode()
            _require_storable(value, self._text[self._position : end])
        except json.JSONDecodeError as error:
            lines_on = self._text[self._position : error.pos].rstrip().count("\n")
            raise self.fault(error.msg.removesuffix(" at"), lines_on) from None
        except RecursionError:
            raise self.fault(_TOO_DEEP) from None
        except UnicodeError:
            raise  # The fault is the whole file's.
        except ValueError as error:
            raise self.fault(str(error)) from None
        self._move_to(end)
        return value

    def fault(self, reason: str, lines_on: int = 0) -> PscError:
        return PscError(f"Could not read {self._path}, line {self.line + lines_on}: {reason}.")

    def _decode(self) -> tuple[Any, int]:
        """The next value and its end. More is read while a fault may only be the window's edge."""
        self.at_end()
        while True:
            try:
                return _DECODER.raw_decode(self._text, self._position)
            except json.JSONDecodeError as error:
                # JSON has no line break inside a string, so more text cannot mend such a fault.
                if "\n" in self._text[error.pos :]:
                    raise
                if len(self._text) - self._position > MAX_ROW:
                    raise self.fault(f"a row is longer than {MAX_ROW:,} characters") from None
                if not self._read_more():
                    raise

    def _read_more(self) -> bool:
        """Double the window, so that a long row is tried only a few times."""
        more = self._file.read(max(_MIN_READ, len(self._text) - self._position))
        if more:
            self._text = self._text[self._position :] + more
            self._position = 0
        return bool(more)

    def _move_to(self, position: int) -> None:
        self.line += self._text.count("\n", self._position, position)
        self._position = position


def _require_storable(value: Any, spelling: str) -> None:
    """Refuse what JSON can spell, and nothing could then store or print.

    A look at the value's `spelling` spares most values both checks.
    """
    brackets = spelling.count("[") + spelling.count("{")
    if brackets > _MAX_DEPTH and _is_deeper_than(value, _MAX_DEPTH):
        raise ValueError(_TOO_DEEP)
    if _ESCAPED_SURROGATE.search(spelling):
        surrogate = _SURROGATE.search(json.dumps(value, ensure_ascii=False))
        if surrogate:
            raise ValueError(f"{surrogate[0]!a} is half of a character. Mend or remove it")


def _is_deeper_than(value: Any, depth: int) -> bool:
    if not isinstance(value, dict | list):
        return False
    if depth == 0:
        return True
    members = value.values() if isinstance(value, dict) else value
    return any(
        _is_deeper_than(member, depth - 1) for member in members if isinstance(member, dict | list)
    )
