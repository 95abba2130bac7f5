"""Writes a store, one shard at a time."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa

from psc_core.base.errors import PscError
from psc_core.corpus.document import Document
from psc_core.io.damage import is_damaged_parquet
from psc_core.io.files import clear_locks, lock, write_text
from psc_core.io.table_reader import Row
from psc_core.io.table_writer import write_parquet
from psc_core.io.tensors import is_damaged_tensors, shard_file, write_tensors
from psc_core.model.protocol import Floats, TokenizedDocument
from psc_core.store.reader import MANIFEST, Manifest, read_manifest
from psc_core.store.shards import FORMAT_1, documents_file, read_boundaries, write_shard


def example_rows(document: Document, tokenized: TokenizedDocument, split: str) -> Iterator[Row]:
    """A row for each boundary of a document, as `Store.examples` gives them back."""
    previous, earlier = document.prompt, set()
    finished = document.finished and not tokenized.too_long and not tokenized.ends_in_reasoning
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
            "finished": finished,
            "section": boundary.section,
            "turn": document.turn,
            "group": document.group or document.id,
            "text": tokenized.text,
            "sections": tokenized.sections,
            "seen": boundary.seen,
            "labels": document.labels,
        }
        previous = boundary.reference
        earlier.add(previous)


def require_store_or_nothing(path: Path) -> None:
    occupied = path.is_file() or any(path.glob("[!.]*"))
    if occupied and not (path / MANIFEST).is_file():
        raise PscError(f"{path} exists and is not a store. Choose another folder.")


class StoreOutput:
    """A shard's rows are written after its tensors, so their file marks the shard as whole."""

    def __init__(
        self, path: Path, manifest: Manifest, part_size: int = 1, labels: pa.Schema | None = None
    ) -> None:
        self.path, self.manifest, self.part_size = path, manifest, part_size
        self._labels = pa.schema(labels or [])
        self._intact: set[int] = set()
        self.earlier: Manifest | None = None
        """The manifest that the folder has already. A store is finished in the format of that."""
        require_store_or_nothing(path)
        self._require_same()

    def _require_same(self) -> bool:
        if earlier := read_manifest(self.path):
            earlier.require_same(self.manifest, self.path)
        self.earlier = earlier
        return earlier is not None

    @property
    def version(self) -> int:
        return (self.earlier or self.manifest).version

    @property
    def whole(self) -> bool:
        return all(map(self.has, range(self.manifest.shards)))

    def has(self, part: int) -> bool:
        tensors = shard_file(self.path / self.manifest.tensors, part, "safetensors")
        tables = [shard_file(self.path, part, "parquet")]
        if self.version > 1:
            tables.append(documents_file(self.path, part))
        if not all(file.exists() for file in (*tables, tensors)):
            return False
        if part not in self._intact:
            if any(map(is_damaged_parquet, tables)) or is_damaged_tensors(tensors, thorough=False):
                return False
            self._intact.add(part)
        return True

    def boundaries(self, part: int) -> list[Row]:
        """Where the examples of a shard that exists stand in their documents' tokens."""
        return read_boundaries(self.path, part, self.version)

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
        write_tensors(shard_file(self.path, part, "safetensors"), tensors)
        self.write_rows(part, [row | {"shard": part, "row": i} for i, row in enumerate(rows)])

    def write_rows(self, part: int, rows: list[Row]) -> None:
        """Write rows that point to tensors which exist already."""
        self._claim()
        if self.version == 1:
            table = pa.Table.from_pylist(rows, FORMAT_1)
            write_parquet(shard_file(self.path, part, "parquet"), table)
        else:
            write_shard(self.path, part, rows, self._labels)

    def _claim(self) -> None:
        with lock(self.path / MANIFEST):
            if not self._require_same():
                write_text(self.path / MANIFEST, self.manifest.model_dump_json(indent=2))

    def finish(self, parts: int) -> None:
        """The shards are the store: there is nothing to join."""
        for folder in (self.path, self.path / "documents", *self.path.glob("embeddings/*/*")):
            clear_locks(folder)
