"""Writes a store, one shard at a time."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from safetensors.numpy import save_file

from psc_core.contracts.errors import PscError
from psc_core.contracts.model import Floats, TokenizedDocument
from psc_core.formats.corpus import Document
from psc_core.formats.store import MANIFEST, ROWS_SCHEMA, Manifest, shard_file
from psc_core.formats.table_reader import Row
from psc_core.jobs.files import atomic, clear_locks, lock, write_text


def example_rows(document: Document, tokenized: TokenizedDocument, split: str) -> Iterator[Row]:
    """A row of `ROWS_SCHEMA` for each boundary of a document."""
    previous, earlier = document.prompt, set()
    for paragraph, boundary in enumerate(tokenized.boundaries):
        yield {
            "example": f"{document.id}:{paragraph}",
            "document": document.id,
            "paragraph": paragraph,
            "split": split,
            "position": boundary.position,
            "end": boundary.end,
            "reference": boundary.reference,
            "repeats": boundary.reference in earlier,
            "prompt": document.prompt,
            "previous": previous,
            "tokens": tokenized.tokens,
            "finished": document.finished and not tokenized.too_long,
        }
        previous = boundary.reference
        earlier.add(previous)


class StoreOutput:
    """A shard's rows are written after its tensors, so their file marks the shard as whole."""

    def __init__(self, path: Path, manifest: Manifest, part_size: int = 1) -> None:
        self.path, self.manifest, self.part_size = path, manifest, part_size
        occupied = path.is_file() or any(path.glob("[!.]*"))
        if not self._require_same() and occupied:
            raise PscError(f"{path} exists and is not a store. Choose another folder.")

    def _require_same(self) -> bool:
        file = self.path / MANIFEST
        if not file.exists():
            return False
        Manifest.parse(file.read_bytes(), file).require_same(self.manifest, self.path)
        return True

    def has(self, part: int) -> bool:
        tensors = shard_file(self.path / self.manifest.tensors, part, "safetensors")
        return shard_file(self.path, part, "parquet").exists() and tensors.exists()

    def write(self, part: int, result: tuple[list[Row], Floats]) -> None:
        """Write rows and their `[examples, sites, d_model]` activations as one shard."""
        rows, streams = result
        faulty = np.flatnonzero(~np.isfinite(streams).all(axis=(1, 2)))
        if len(faulty):
            raise PscError(
                f"The activations of example {rows[faulty[0]]['example']} are not finite. "
                "If the model runs in float16, use --dtype bfloat16 or float32."
            )
        self._claim()
        tensors = {
            site: np.ascontiguousarray(streams[:, index], dtype=self.manifest.dtype)
            for index, site in enumerate(self.manifest.sites)
        }
        with atomic(shard_file(self.path, part, "safetensors")) as scratch:
            save_file(tensors, scratch)
        self.write_rows(part, [row | {"shard": part, "row": i} for i, row in enumerate(rows)])

    def write_rows(self, part: int, rows: list[Row]) -> None:
        """Write rows that point to tensors which exist already."""
        self._claim()
        with atomic(shard_file(self.path, part, "parquet")) as scratch:
            pq.write_table(pa.Table.from_pylist(rows, ROWS_SCHEMA), scratch, compression="zstd")

    def _claim(self) -> None:
        with lock(self.path / MANIFEST):
            if not self._require_same():
                write_text(self.path / MANIFEST, self.manifest.model_dump_json(indent=2))

    def finish(self, parts: int) -> None:
        """The shards are the store: there is nothing to join."""
        for folder in (self.path, *self.path.glob("embeddings/*/*")):
            clear_locks(folder)
