"""Safetensors files with a checksum for each row, so that damage is found by a partial read too."""

from base64 import b64decode, b64encode
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import ml_dtypes  # noqa: F401  Teaches numpy bfloat16.
import numpy as np
from numpy.typing import ArrayLike, NDArray
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save_file

from psc_core.base.errors import PscError, damaged
from psc_core.io.damage import set_aside
from psc_core.io.files import atomic

_CHECKSUMS = "sums."
"""A file's metadata holds a tensor's checksums under this prefix and the tensor's name."""
_CHECKSUM_BYTES = 2


def shard_file(folder: Path, shard: int, suffix: str) -> Path:
    return folder / f"{shard:06}.{suffix}"


def write_tensors(path: Path, tensors: Mapping[str, np.ndarray], header: str | None = None) -> None:
    arrays = {name: np.asarray(tensor, order="C") for name, tensor in tensors.items()}
    metadata = {
        _CHECKSUMS + name: b64encode(_checksums(array)).decode() for name, array in arrays.items()
    }
    if header:
        metadata["psc"] = header
    with atomic(path) as scratch:
        # safetensors cannot read its own file if that has no tensors and empty metadata.
        save_file(arrays, scratch, metadata or None)


def read_tensors(
    path: Path, wanted: Callable[[str], bool] | None = None
) -> tuple[dict[str, np.ndarray], str | None]:
    """The tensors of a file, or those whose names are `wanted`, and its header."""
    with _opened(path) as (file, metadata):
        tensors = {name: file.get_tensor(name) for name in filter(wanted, file.keys())}
        # Going by the checksums finds a tensor that is missing, too.
        checked = [key.removeprefix(_CHECKSUMS) for key in metadata if key.startswith(_CHECKSUMS)]
        for name in filter(wanted, checked):
            _verify(metadata, name, 0, tensors[name])
        return tensors, metadata.get("psc")


def read_header(path: Path) -> str | None:
    with _opened(path) as (_, metadata):
        return metadata.get("psc")


def is_damaged_tensors(path: Path, thorough: bool = True) -> bool:
    """Return whether a file is cut short, or its values are not those that were written.

    Unless `thorough`, only the last row of each tensor is read, which is quick at any size.
    """
    path.open("rb").close()  # A file that may not be read is not damaged.
    try:
        with _opened(path) as (file, metadata):
            for name in file.keys():  # noqa: SIM118
                tensor = file.get_slice(name)
                shape = tensor.get_shape()
                if thorough or len(shape) < 2 or 0 in shape:
                    _verify(metadata, name, 0, file.get_tensor(name))
                else:
                    last_row = shape[0] - 1
                    _verify(metadata, name, last_row, tensor[last_row:])
    except PscError:
        return True
    return False


def clear_damaged_tensors(path: Path) -> None:
    """Set a damaged file aside, so that the fit which writes it starts again."""
    if path.is_file() and is_damaged_tensors(path):
        set_aside(path)


def gather(
    folder: Path, shards: ArrayLike, rows: ArrayLike, names: Sequence[str], width: int
) -> NDArray[np.float32]:
    """`[rows, names, width]`: the named tensors at each pair of a shard and a row in it."""
    shards, rows = np.asarray(shards), np.asarray(rows)
    gathered = np.empty((len(rows), len(names), width), np.float32)
    for shard in np.unique(shards):
        runs = _consecutive_runs(np.flatnonzero(shards == shard), rows)
        with _opened(shard_file(folder, int(shard), "safetensors")) as (file, metadata):
            for column, name in enumerate(names):
                tensor = file.get_slice(name)
                for run in runs:
                    first_row = int(rows[run[0]])
                    values = tensor[first_row : first_row + len(run)]
                    _verify(metadata, name, first_row, values)
                    gathered[run, column] = values
    return gathered


def _consecutive_runs(indices: np.ndarray, rows: np.ndarray) -> list[np.ndarray]:
    """Some indices of `rows`, in runs whose rows follow each other and can be read at once."""
    by_row = indices[np.argsort(rows[indices], kind="stable")]
    run_starts = np.flatnonzero(np.diff(rows[by_row]) != 1) + 1
    return np.split(by_row, run_starts)


@contextmanager
def _opened(path: Path) -> Iterator[tuple[Any, dict[str, str]]]:
    try:
        with safe_open(path, "np") as file:
            yield file, file.metadata() or {}
    except (SafetensorError, OSError, ValueError, LookupError, TypeError) as error:
        raise damaged(path, error) from error


def _checksums(tensor: np.ndarray) -> bytes:
    """A checksum of two bytes for each row, which any one changed byte changes."""
    rows = np.atleast_1d(tensor)
    words = rows.view(np.uint16 if rows.itemsize > 1 else np.uint8)
    if rows.ndim == 1:
        words = words.reshape(1, -1)
    return words.sum(tuple(range(1, words.ndim)), dtype=np.uint16).astype("<u2").tobytes()


def _verify(metadata: dict[str, str], name: str, first_row: int, rows: np.ndarray) -> None:
    """Raise `ValueError` if some rows of a tensor do not have their recorded checksums."""
    recorded = metadata.get(_CHECKSUMS + name)
    if recorded is None:  # A file of format 1, or one that another tool has saved.
        return
    checksums = _checksums(rows)
    start = _CHECKSUM_BYTES * first_row
    if b64decode(recorded)[start : start + len(checksums)] != checksums:
        raise ValueError(f"the values of {name} have changed since they were written")
