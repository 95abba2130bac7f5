"""Reads a store: the residual stream at every boundary of a corpus."""

import os
from collections.abc import Sequence
from pathlib import Path

import ml_dtypes  # noqa: F401  Teaches numpy bfloat16.
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from numpy.typing import ArrayLike
from pydantic import Field
from safetensors import SafetensorError, safe_open

from psc_core.contracts.errors import PscError, first_line
from psc_core.contracts.model import Floats, ModelInfo
from psc_core.contracts.sites import require_sites
from psc_core.formats.provenance import Provenance, digest

MANIFEST = "manifest.json"

ROWS_SCHEMA = pa.schema(
    {
        "example": pa.string(),
        "document": pa.string(),
        "paragraph": pa.int32(),
        "split": pa.string(),
        "position": pa.int32(),
        "end": pa.int32(),
        "reference": pa.string(),
        "repeats": pa.bool_(),
        "prompt": pa.string(),
        "previous": pa.string(),
        "tokens": pa.list_(pa.int32()),
        "finished": pa.bool_(),
        "x": pa.float64(),
        "targets": pa.list_(pa.struct({"condition": pa.string(), "reference": pa.string()})),
        "shard": pa.int32(),
        "row": pa.int32(),
    }
)


def storage_dtype(model: ModelInfo) -> np.dtype:
    """The model's own precision, except float16, whose range a residual stream can pass."""
    return np.dtype("bfloat16" if model.dtype == "bfloat16" else "float32")


class Manifest(Provenance):
    format: str = "store"
    model: ModelInfo
    sites: list[str]
    dtype: str = Field(default_factory=lambda given: storage_dtype(given["model"]).name)
    shards: int
    counts: dict[str, int] = {}
    tensors: str = "."
    """The folder of the safetensors files, from this one. Another store's, if it shares them."""


def shard_file(folder: Path, shard: int, suffix: str) -> Path:
    return folder / f"{shard:06}.{suffix}"


class Store:
    """A finished store. Opening one reads only its manifest."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path)
        if not (self.path / MANIFEST).is_file():
            fault = f"has no {MANIFEST}" if self.path.exists() else "does not exist"
            raise PscError(f"{self.path} {fault}. A store is the folder that `psc capture` writes.")
        self.manifest = Manifest.parse((self.path / MANIFEST).read_bytes(), self.path / MANIFEST)
        self._tensors = self.path / self.manifest.tensors
        held = set(os.listdir(self.path))
        missing = sum(shard_file(self.path, s, "parquet").name not in held for s in self.shards)
        if missing:
            raise PscError(
                f"{self.path} lacks {missing} of its {len(self.shards)} shards. "
                "Run the command that made it again, to finish it."
            )

    def __fspath__(self) -> str:
        return str(self.path)

    @property
    def model(self) -> ModelInfo:
        return self.manifest.model

    @property
    def sites(self) -> list[str]:
        return self.manifest.sites

    @property
    def shards(self) -> range:
        return range(self.manifest.shards)

    @property
    def id(self) -> str:
        """A hash of all that decided the store's content."""
        return digest(self.manifest.settings)

    @property
    def base(self) -> "Store | None":
        """The store whose activations this one pairs with other references, if it does."""
        return None if self.manifest.tensors == "." else Store(self._tensors)

    @property
    def origin(self) -> str:
        """The id of the store that the activations were captured into."""
        return self.manifest.settings.get("store", self.id)

    @property
    def held_out(self) -> float | None:
        """The share of test documents, and again of validation, if they were split by a hash."""
        return self.manifest.settings.get("held_out")

    def rows(
        self,
        columns: Sequence[str] | None = None,
        *,
        split: str = "all",
        shards: Sequence[int] | None = None,
    ) -> pa.Table:
        """The examples. The columns `shard` and `row` say where `read` finds their activations."""
        pieces = []
        for shard in self.shards if shards is None else shards:
            file = shard_file(self.path, shard, "parquet")
            try:
                wanted = None if columns is None else list({*columns, "split"})
                piece = pq.ParquetFile(file).read(wanted)
            except (pa.ArrowInvalid, OSError) as error:
                raise _damaged(file, error) from error
            piece = piece if split == "all" else piece.filter(pc.field("split") == split)
            pieces.append(piece if columns is None else piece.select(columns))
        return pa.concat_tables(pieces)

    def read(
        self, shards: ArrayLike, rows: ArrayLike, sites: Sequence[str] | None = None
    ) -> Floats:
        """`[examples, sites, d_model]` in float32. Only those rows of those sites are read."""
        sites = self.sites if sites is None else sites
        require_sites(sites, self.sites, "Reading")
        return gather(self._tensors, shards, rows, sites, self.model.d_model)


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
        file = shard_file(folder, int(shard), "safetensors")
        try:
            with safe_open(file, "np") as tensors:
                for index, name in enumerate(names):
                    tensor = tensors.get_slice(name)
                    for run in runs:
                        out[run, index] = tensor[int(rows[run[0]]) : int(rows[run[-1]]) + 1]
        except (SafetensorError, OSError) as error:
            raise _damaged(file, error) from error
    return out


def _damaged(file: Path, error: Exception) -> PscError:
    return PscError(
        f"{file} is damaged: {first_line(error)}\nDelete it and run the command that made it again."
    )
