"""Safetensors files with a checksum for each row, so that damage is found by a partial read too."""

from base64 import b64decode, b64encode
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import ml_dtypes  # noqa: F401  Teaches numpy bfloat16.
import numpy as np
from numpy.typing import ArrayLike
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save_file

from psc_core.base.errors import PscError, damaged
from psc_core.io.damage import set_aside
from psc_core.io.files import atomic
from psc_core.model.protocol import Floats


def shard_file(folder: Path, shard: int, suffix: str) -> Path:
    return folder / f"{shard:06}.{suffix}"


def write_tensors(path: Path, tensors: Mapping[str, np.ndarray], header: str | None = None) -> None:
    arrays = {name: np.asarray(one, order="C") for name, one in tensors.items()}
    metadata = {f"sums.{name}": b64encode(_sums(one)).decode() for name, one in arrays.items()}
    with atomic(path) as scratch:
        save_file(arrays, scratch, metadata | ({"psc": header} if header else {}))


def read_tensors(path: Path) -> tuple[dict[str, np.ndarray], str | None]:
    """All the tensors of a file, and its header."""
    with _opened(path) as (file, metadata):
        tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        for name in {key.removeprefix("sums.") for key in metadata if key.startswith("sums.")}:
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
                    _verify(metadata, name, shape[0] - 1, tensor[shape[0] - 1 :])
    except PscError:
        return True
    return False


def clear_damaged_tensors(path: Path) -> None:
    """Set a damaged file aside, so that the fit which writes it starts again."""
    if path.is_file() and is_damaged_tensors(path):
        set_aside(path)


def gather(
    folder: Path, shards: ArrayLike, rows: ArrayLike, names: Sequence[str], width: int
) -> Floats:
    """`[rows, names, width]` from a folder of safetensors shards."""
    shards, rows = np.asarray(shards), np.asarray(rows)
    out = np.empty((len(rows), len(names), width), np.float32)
    for shard in np.unique(shards):
        places = np.flatnonzero(shards == shard)
        places = places[np.argsort(rows[places], kind="stable")]
        runs = np.split(places, np.flatnonzero(np.diff(rows[places]) != 1) + 1)
        with _opened(shard_file(folder, int(shard), "safetensors")) as (file, metadata):
            for index, name in enumerate(names):
                tensor = file.get_slice(name)
                for run in runs:
                    start = int(rows[run[0]])
                    out[run, index] = _verify(
                        metadata, name, start, tensor[start : start + len(run)]
                    )
    return out


@contextmanager
def _opened(path: Path) -> Iterator[tuple[Any, dict[str, str]]]:
    try:
        with safe_open(path, "np") as file:
            yield file, file.metadata() or {}
    except (SafetensorError, OSError, ValueError, LookupError, TypeError) as error:
        raise damaged(path, error) from error


def _sums(tensor: np.ndarray) -> bytes:
    """Two bytes for each row. Any one changed byte changes them."""
    rows = np.atleast_1d(tensor)
    words = rows.view(np.uint16 if rows.itemsize > 1 else np.uint8)
    if rows.ndim == 1:
        words = words.reshape(1, -1)
    return words.sum(tuple(range(1, words.ndim)), dtype=np.uint16).astype("<u2").tobytes()


def _verify(metadata: dict[str, str], name: str, start: int, rows: np.ndarray) -> np.ndarray:
    """A file of format 1, or one that another tool has saved, has no sums."""
    if (recorded := metadata.get(f"sums.{name}")) is not None:
        found = _sums(rows)
        if b64decode(recorded)[2 * start :][: len(found)] != found:
            raise ValueError(f"the values of {name} have changed since they were written")
    return rows
