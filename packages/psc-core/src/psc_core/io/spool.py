"""Keeps values on disk, so that they can be read again in flat memory."""

import pickle
import tempfile
import weakref
from array import array
from collections.abc import Iterator
from typing import Generic, TypeVar

T = TypeVar("T")


class Spool(Generic[T]):
    """A list in a temporary file. The file has no name, so only this process reads its pickles."""

    def __init__(self) -> None:
        self._file = tempfile.TemporaryFile()  # noqa: SIM115  It lives as long as the spool.
        weakref.finalize(self, self._file.close)
        self._offsets = array("q", [0])

    def append(self, value: T) -> None:
        self._file.seek(self._offsets[-1])
        pickle.dump(value, self._file)
        self._offsets.append(self._file.tell())

    def __len__(self) -> int:
        return len(self._offsets) - 1

    def __getitem__(self, index: int) -> T:
        self._file.seek(self._offsets[index])
        return pickle.load(self._file)

    def __iter__(self) -> Iterator[T]:
        return (self[index] for index in range(len(self)))
