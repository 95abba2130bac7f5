"""Short hashes of values and files, and the seeds that are derived from them."""

import hashlib
import json
from collections.abc import Iterable
from functools import cache
from pathlib import Path
from typing import Any

from psc_core.base.dependencies import depends_on

_DIGEST_LENGTH = 16
_LARGE_FILE_BYTES = 2**24


def digest(*values: Any) -> str:
    """Return a short hash of JSON values that is the same in every process and release."""
    return digest_all([values])


def digest_all(values: Iterable[Any]) -> str:
    """Return a short hash of a stream of JSON values, without holding them all in memory."""
    state = hashlib.sha256()
    for value in values:
        state.update(json.dumps(value, sort_keys=True, default=str).encode())
    return state.hexdigest()[:_DIGEST_LENGTH]


def file_digest(path: Path) -> str:
    """Return a hash of a file's content, or of the names and content in a folder, unless hidden."""
    depends_on("path", str(path))
    if path.is_dir():
        children = sorted(path.glob("[!.]*"))
        return digest_all((child.name, file_digest(child)) for child in children)
    stat = path.stat()
    # A small file may be rewritten within one tick of the clock, and costs nothing to read.
    if stat.st_size <= _LARGE_FILE_BYTES:
        return _hash_file(path)
    return _hash_large_file(path.resolve(), (stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns))


def _hash_file(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:_DIGEST_LENGTH]


@cache
def _hash_large_file(path: Path, stamp: tuple[int, int, int]) -> str:
    """Hash a file once for each `stamp` of its size and times."""
    return _hash_file(path)


def derive_seed(*values: Any) -> int:
    """Return a seed for one row, so that its sample does not depend on the batch that it is in."""
    return int(digest(*values), 16) >> 1  # 63 bits fit a signed integer.
