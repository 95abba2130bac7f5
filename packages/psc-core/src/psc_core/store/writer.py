"""Writes a store, one shard at a time."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa

from psc_core.base.errors import PscError
from psc_core.io.damage import is_damaged_parquet
from psc_core.io.files import clear_locks, lock, write_text
from psc_core.io.tensors import is_damaged_tensors, shard_file, write_tensors
from psc_core.model.request import Floats
from psc_core.store.example import Example
from psc_core.store.manifest import MANIFEST, Manifest
from psc_core.store.old_formats import open_shards
from psc_core.store.reader import read_manifest
from psc_core.store.shards import Shards, StoredBoundaries


def require_store_or_nothing(path: Path) -> None:
    occupied = path.is_file() or any(path.glob("[!.]*"))
    if occupied and not (path / MANIFEST).is_file():
        raise PscError(f"{path} exists and is not a store. Choose another folder.")


class StoreOutput:
    """A store that is being written. Its parts are its shards, which may come in any order."""

    def __init__(
        self, path: Path, manifest: Manifest, part_size: int = 1, labels: pa.Schema | None = None
    ) -> None:
        self.path = path
        self.manifest = manifest
        self.part_size = part_size
        self._labels = pa.schema(labels or [])
        self._intact_shards: set[int] = set()
        require_store_or_nothing(path)
        self.earlier = self._read_earlier_manifest()
        """The manifest that the folder has already, whose format the store keeps."""

    @property
    def version(self) -> int:
        return (self.earlier or self.manifest).version

    @property
    def whole(self) -> bool:
        return all(self.has(shard) for shard in range(self.manifest.shards))

    def has(self, part: int) -> bool:
        """Whether all the files of a shard are there, and none of them is damaged."""
        tensors = shard_file(self.path / self.manifest.tensors, part, "safetensors")
        tables = self._tables.files(part)
        if not all(file.exists() for file in (*tables, tensors)):
            return False
        if part not in self._intact_shards:
            if any(map(is_damaged_parquet, tables)) or is_damaged_tensors(tensors, thorough=False):
                return False
            self._intact_shards.add(part)
        return True

    def boundaries(self, part: int) -> Iterator[StoredBoundaries]:
        """Where the documents of a shard that exists were divided."""
        return self._tables.boundaries(part)

    def write(self, part: int, result: tuple[Sequence[Example], Floats]) -> None:
        """Write examples and their `[examples, sites, d_model]` activations as one shard."""
        examples, activations = result
        not_finite = np.flatnonzero(~np.isfinite(activations).all(axis=(1, 2)))
        if len(not_finite):
            raise PscError(
                f"The activations of example {examples[not_finite[0]].id} are not finite. "
                "If the model runs in float16, use --dtype bfloat16 or float32."
            )
        self._claim_folder()
        # Cut units come last, so that the tensors' first rows are those of the table of examples.
        order = np.argsort([example.cut_unit for example in examples], kind="stable")
        tensors = {
            site: np.ascontiguousarray(activations[order, index], dtype=self.manifest.dtype)
            for index, site in enumerate(self.manifest.sites)
        }
        # The tables are written after the tensors, so that they mark the shard as whole.
        write_tensors(shard_file(self.path, part, "safetensors"), tensors)
        rows = np.argsort(order).tolist()
        placed = [
            replace(example, shard=part, row=row)
            for example, row in zip(examples, rows, strict=True)
        ]
        self.write_examples(part, placed)

    def write_examples(self, part: int, examples: Sequence[Example]) -> None:
        """Write examples whose `shard` and `row` point to tensors that exist already."""
        self._claim_folder()
        self._tables.write(part, examples, self._labels)

    def finish(self, parts: int) -> None:
        """Remove the lock files. The shards are the store, so there is nothing to join."""
        for folder in (self.path, self.path / "documents", *self.path.glob("embeddings/*/*")):
            clear_locks(folder)

    @property
    def _tables(self) -> Shards:
        return open_shards(self.path, self.earlier or self.manifest)

    def _read_earlier_manifest(self) -> Manifest | None:
        earlier = read_manifest(self.path)
        if earlier:
            earlier.require_same(self.manifest, self.path)
        return earlier

    def _claim_folder(self) -> None:
        """Write the manifest, unless this or another process has written the same one."""
        with lock(self.path / MANIFEST):
            self.earlier = self._read_earlier_manifest()
            if self.earlier is None:
                write_text(self.path / MANIFEST, self.manifest.model_dump_json(indent=2))
