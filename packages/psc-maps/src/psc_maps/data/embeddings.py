"""Embeddings of a store's texts, cached in its folder shard by shard."""

from pathlib import Path

import numpy as np
from safetensors import safe_open
from safetensors.numpy import load_file, save_file

from psc_core import Autoencoder, PscError, Store
from psc_core.kit import Floats, Provenance, atomic, digest, gather, progress, shard_file

_COLUMNS = {"targets": ["reference"], "context": ["prompt", "previous"]}


class Embeddings:
    """`reference` is a map's target. `prompt` and `previous` are the context control's input."""

    def __init__(self, store: Store, autoencoder: Autoencoder, encoder: str, context: bool) -> None:
        self._store, self._autoencoder = store, autoencoder
        self._provenance = Provenance(
            format="embeddings", settings={"store": store.id, "encoder": encoder}
        )
        self._folder = store.path / "embeddings" / digest(self._provenance.settings)
        base = store.base
        self._base = Embeddings(base, autoencoder, encoder, context) if base else None
        for kind in ("targets", "context")[: 1 + context]:
            self._fill(kind)
        self.width, self.truncated = 0, 0
        for shard in store.shards:
            with safe_open(self._file("targets", shard), "np") as file:
                self.width = max(self.width, file.get_slice("reference").get_shape()[1])
                self.truncated += int(file.get_tensor("truncated").sum())

    def targets(self, shards: np.ndarray, rows: np.ndarray) -> Floats:
        return gather(self._folder / "targets", shards, rows, ["reference"], self.width)[:, 0]

    def context(self, shards: np.ndarray, rows: np.ndarray) -> Floats:
        return gather(self._folder / "context", shards, rows, ["prompt", "previous"], self.width)

    def _file(self, kind: str, shard: int) -> Path:
        return shard_file(self._folder / kind, shard, "safetensors")

    def _fill(self, kind: str) -> None:
        missing = [shard for shard in self._store.shards if not self._file(kind, shard).exists()]
        with progress(f"embedding {kind}, in shards", len(missing)) as bar:
            for shard in missing:
                tensors = self._embed(shard, _COLUMNS[kind])
                with atomic(self._file(kind, shard)) as scratch:
                    save_file(tensors, scratch, {"psc": self._provenance.model_dump_json()})
                bar.advance(1)

    def _known(self, shard: int) -> dict[str, np.ndarray]:
        """The vectors that a shard has already. A previous paragraph is some row's reference."""
        known = self._base._known(shard) if self._base else {}
        for kind, columns in _COLUMNS.items():
            if self._file(kind, shard).exists():
                table = self._store.rows(["row", *columns], shards=[shard]).to_pydict()
                tensors = load_file(self._file(kind, shard))
                for column in columns:
                    known |= zip(table[column], tensors[column][table["row"]], strict=True)
        return known

    def _embed(self, shard: int, columns: list[str]) -> dict[str, np.ndarray]:
        table = self._store.rows(["row", *columns], shards=[shard]).to_pydict()
        rows, known = table["row"], self._known(shard)
        new = sorted({text for column in columns for text in table[column]} - known.keys())
        if new:
            vectors = np.asarray(self._autoencoder.encode(new), np.float32)
            if vectors.ndim != 2 or len(vectors) != len(new):
                raise PscError(
                    f"The autoencoder gave the shape {vectors.shape} for {len(new)} texts."
                )
            known |= zip(new, vectors, strict=True)
        size, width = max(rows, default=-1) + 1, len(next(iter(known.values()), ()))
        tensors = {column: np.zeros((size, width), np.float32) for column in columns}
        tensors["truncated"] = np.zeros(size, bool)
        for column in columns if rows else ():
            tensors[column][rows] = [known[text] for text in table[column]]
            tensors["truncated"][rows] |= self._autoencoder.truncated(table[column])
        return tensors
