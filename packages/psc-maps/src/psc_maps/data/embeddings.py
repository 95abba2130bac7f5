"""Embeddings of a store's texts, cached in its folder shard by shard."""

from pathlib import Path

import numpy as np

from psc_core import Autoencoder, PscError, Store, kit
from psc_maps.data.context import VECTORS, Encodings


class Embeddings:
    """A map's targets, and so many vectors of `context`. `identity` says whose vectors they are."""

    def __init__(
        self, store: Store, autoencoder: Autoencoder, identity: dict[str, str], context: int
    ) -> None:
        self._store, self._autoencoder, self.vectors = store, autoencoder, VECTORS[:context]
        settings = {"store": store.id, **identity}
        self._provenance = kit.Provenance(format="embeddings", settings=settings)
        self._folder = store.path / "embeddings" / kit.digest(settings)
        self._context = f"context-{context}"
        self._base = (
            Embeddings(base, autoencoder, identity, context) if (base := store.base) else None
        )
        self.width = self.truncated = 0
        with kit.progress("embedding, in shards", len(store.shards)) as bar:
            for shard in store.shards:
                targets = self._cached("targets", shard)
                self.width = max(self.width, targets["reference"].shape[1])
                self.truncated += int(targets["truncated"].sum())
                if context and not self._base:
                    self._cached(self._context, shard)
                bar.advance(1)

    def targets(self, shards: np.ndarray, rows: np.ndarray) -> kit.Floats:
        return kit.gather(self._folder / "targets", shards, rows, ["reference"], self.width)[:, 0]

    def context(self, shards: np.ndarray, rows: np.ndarray) -> kit.Floats:
        folder = (self._base or self)._folder / self._context
        return kit.gather(folder, shards, rows, self.vectors, self.width)

    def _file(self, kind: str, shard: int) -> Path:
        return kit.shard_file(self._folder / kind, shard, "safetensors")

    def _cached(self, kind: str, shard: int) -> dict[str, np.ndarray]:
        file, names = (
            self._file(kind, shard),
            ("reference", "truncated") if kind == "targets" else self.vectors,
        )
        if file.exists():
            try:
                if (tensors := kit.read_tensors(file)[0]).keys() == set(names):
                    return tensors
            except PscError:
                kit.note(f"The cache {file} is damaged. Building it again.")
        tensors = self._embed_targets(shard) if kind == "targets" else self._embed_context(shard)
        kit.write_tensors(file, tensors, self._provenance.model_dump_json())
        return tensors

    def _known(self, shard: int) -> dict[str, np.ndarray]:
        """The vectors that a shard has already. A previous unit is some row's reference."""
        table = self._store.rows(["row", "reference"], shards=[shard]).to_pydict()
        vectors = self._cached("targets", shard)["reference"][table["row"]]
        return dict(zip(table["reference"], vectors, strict=True))

    def _embed_targets(self, shard: int) -> dict[str, np.ndarray]:
        table = self._store.rows(["row", "reference"], shards=[shard]).to_pydict()
        rows, texts = table["row"], table["reference"]
        if not rows:
            return {"reference": np.zeros((0, 0), np.float32), "truncated": np.zeros(0, bool)}
        vectors = Encodings(self._autoencoder, self._base._known(shard) if self._base else {}).of(
            texts
        )
        cut = np.array(self._autoencoder.truncated(texts), bool)
        return {"reference": _by_row(rows, vectors), "truncated": _by_row(rows, cut)}

    def _embed_context(self, shard: int) -> dict[str, np.ndarray]:
        if not (examples := self._store.examples(shard)):
            return dict.fromkeys(self.vectors, np.zeros((0, 0), np.float32))
        visible = [(row.prompt, row.previous, row.text, row.seen) for row in examples]
        encodings = Encodings(self._autoencoder, self._known(shard))
        vectors = _by_row(
            [row.row for row in examples], encodings.context(visible, len(self.vectors))
        )
        return dict(zip(self.vectors, vectors.swapaxes(0, 1), strict=True))


def _by_row(rows: list[int], values: np.ndarray) -> np.ndarray:
    """A store that shares another's activations has only some of its rows."""
    placed = np.zeros((max(rows) + 1, *values.shape[1:]), values.dtype)
    placed[rows] = values
    return placed
