"""Keeps values on disk, so that they can be read again in flat memory."""

import os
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
        index = range(len(self))[index]
        start, end = self._offsets[index : index + 2]
        return pickle.loads(self._read(start, end - start))

    def _read(self, start: int, size: int) -> bytes:
        self._file.flush()
        if hasattr(os, "pread"):  # Threads and forked workers share the file's position.
            return os.pread(self._file.fileno(), size, start)
        self._file.seek(start)
        return self._file.read(size)

    def __iter__(self) -> Iterator[T]:
        return (self[index] for index in range(len(self)))
