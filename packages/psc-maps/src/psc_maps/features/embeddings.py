"""Embeddings of a store's texts, cached in its folder shard by shard."""

from collections.abc import Callable, Collection
from pathlib import Path

import numpy as np

from psc_core import Autoencoder, PscError, Store, internal, kit
from psc_maps.autoencoders.loading import EncoderIdentity
from psc_maps.features.context import CONTEXT_VECTORS, TextEmbedder, VisibleText

_Arrays = dict[str, np.ndarray]


class Embeddings:
    """The vector of each example's reference, and `context_vectors` vectors of its context.

    Whatever the cache lacks is embedded when the object is made.
    """

    def __init__(
        self, store: Store, autoencoder: Autoencoder, encoder: EncoderIdentity, context_vectors: int
    ) -> None:
        # The cache covers the boundaries of cut units too, so that it serves either view.
        self._store = store.with_cut_units()
        self._autoencoder = autoencoder
        self.context_names = CONTEXT_VECTORS[:context_vectors]
        settings = {"store": store.id, "encoder": encoder.name}
        if encoder.revision:
            settings["revision"] = encoder.revision
        self._provenance = kit.Provenance(format="embeddings", settings=settings)
        folder = store.path / "embeddings" / kit.digest(settings)
        self._target_folder: Path = folder / "targets"
        self._context_folder: Path = folder / f"context-{context_vectors}"

        # A store that borrows another's activations has that store's contexts too.
        self._base = None
        if store.base:
            self._base = Embeddings(store.base, autoencoder, encoder, context_vectors)
            self._context_folder = self._base._context_folder

        self.width = 0
        self.truncated = 0
        """How many references the encoder has cut short."""
        with kit.progress("embedding, in shards", len(store.shards)) as bar:
            for shard in store.shards:
                targets = self._targets_of_shard(shard)
                self.width = max(self.width, targets["reference"].shape[1])
                rows = store.rows(["row"], shards=[shard])["row"].to_numpy()
                self.truncated += int(targets["truncated"][rows].sum())
                if context_vectors and not self._base:
                    self._cached(
                        self._context_folder, shard, self.context_names, self._embed_contexts
                    )
                bar.advance(1)

    def targets(self, shards: np.ndarray, rows: np.ndarray) -> kit.Floats:
        """Return the references' vectors, `[examples, width]`."""
        return internal.gather(self._target_folder, shards, rows, ["reference"], self.width)[:, 0]

    def context(self, shards: np.ndarray, rows: np.ndarray) -> kit.Floats:
        """Return the contexts' vectors, `[examples, context_vectors, width]`."""
        return internal.gather(self._context_folder, shards, rows, self.context_names, self.width)

    def _targets_of_shard(self, shard: int) -> _Arrays:
        names = ("reference", "truncated")
        return self._cached(self._target_folder, shard, names, self._embed_references)

    def _cached(
        self, folder: Path, shard: int, names: Collection[str], embed: Callable[[int], _Arrays]
    ) -> _Arrays:
        """Return a shard's tensors from the cache, or else `embed` the shard and keep those."""
        file = internal.shard_file(folder, shard, "safetensors")
        if file.exists():
            try:
                tensors, _ = kit.read_tensors(file)
                if tensors.keys() == set(names):
                    return tensors
            except PscError:
                kit.note(f"The cache {file} is damaged. Building it again.")
        tensors = embed(shard)
        kit.write_tensors(file, tensors, self._provenance.model_dump_json())
        return tensors

    def _vectors_by_reference(self, shard: int) -> _Arrays:
        table = self._store.rows(["row", "reference"], shards=[shard]).to_pydict()
        vectors = self._targets_of_shard(shard)["reference"][table["row"]]
        return dict(zip(table["reference"], vectors, strict=True))

    def _embed_references(self, shard: int) -> _Arrays:
        table = self._store.rows(["row", "reference"], shards=[shard]).to_pydict()
        rows, references = table["row"], table["reference"]
        if not rows:
            return {"reference": np.zeros((0, 0), np.float32), "truncated": np.zeros(0, bool)}
        known = self._base._vectors_by_reference(shard) if self._base else {}
        vectors = TextEmbedder(self._autoencoder, known).embed(references)
        truncated = np.array(self._autoencoder.truncated(references), bool)
        return {"reference": _place_at(rows, vectors), "truncated": _place_at(rows, truncated)}

    def _embed_contexts(self, shard: int) -> _Arrays:
        examples = self._store.examples(shard)
        if not examples:
            return dict.fromkeys(self.context_names, np.zeros((0, 0), np.float32))
        contexts = [
            VisibleText(example.prompt, example.previous, example.text, example.seen)
            for example in examples
        ]
        # A previous unit is some example's reference, which is embedded already.
        embedder = TextEmbedder(self._autoencoder, self._vectors_by_reference(shard))
        vectors = embedder.embed_contexts(contexts, len(self.context_names))
        vectors = _place_at([example.row for example in examples], vectors)
        return dict(zip(self.context_names, vectors.swapaxes(0, 1), strict=True))


def _place_at(rows: list[int], values: np.ndarray) -> np.ndarray:
    """Put each value at its row. A store that borrows activations has only some of the rows."""
    placed = np.zeros((max(rows) + 1, *values.shape[1:]), values.dtype)
    placed[rows] = values
    return placed
