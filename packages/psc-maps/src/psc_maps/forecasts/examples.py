"""A store's boundaries as a reader is handed them: what it declared, and nothing else."""

from collections.abc import Collection, Iterator

import numpy as np

from psc_core import Context, PscError, Store, block_sites, kit
from psc_maps.data.context import VECTORS
from psc_maps.data.embeddings import Embeddings
from psc_maps.map.checkpoint import encoder_identity


class StoreExamples:
    """The rows of a store at the places `kept`."""

    def __init__(
        self,
        store: Store,
        kept: np.ndarray,
        training: np.ndarray,
        reads: Collection[str],
        layers: str | None,
        device: str,
    ) -> None:
        self._store, self._kept, self._reads, self._device = store, kept, reads, device
        table = store.rows(["shard", "row"]).take(kept)
        self._at = table["shard"].to_numpy(), table["row"].to_numpy()
        self.training = training
        if layers:
            self.sites = [f"mlp.{layer}" for layer in kit.parse_layers(layers, store.model.layers)]
            kit.require_sites(self.sites, store.sites, "--layers")
        else:
            # Not `embed`, which is only the last visible token.
            self.sites = [one for one in block_sites(store.model.layers)[1:] if one in store.sites]

    def _require(self, read: str) -> None:
        if read not in self._reads:
            raise PscError(f"A reader asked for the {read}, which is not in its `reads`.")

    def activations(self, site: str) -> kit.Floats:
        self._require("activations")
        return self._store.read(*self._at, [site])[:, 0]

    def contexts(self) -> Iterator[Context]:
        self._require("context")
        shards, rows = self._at
        for shard in np.unique(shards):
            examples = self._store.examples(int(shard), set(rows[shards == shard].tolist()))
            yield from map(Context.of, examples)

    def embeddings(self, encoder: str) -> kit.Floats:
        """The vectors of a map's context control, from the same cache."""
        self._require("context")
        recipe = kit.Recipe.of("autoencoder", "nearest-paragraph", {"encoder": encoder})
        codec = recipe.build_on(self._device)
        cache = Embeddings(self._store, codec, encoder_identity(codec, recipe), len(VECTORS))
        return cache.context(*self._at).reshape(len(self._kept), -1)

    def places(self) -> dict[str, np.ndarray]:
        self._require("context")
        table = self._store.rows(["paragraph", "position", "turn", "section"])
        units, position = table["paragraph"].to_numpy(), table["position"].to_numpy()
        index = np.arange(len(table))
        start = position[np.maximum.accumulate(np.where(units == 0, index, 0))]
        found = {
            "units": units,
            "tokens": position,
            "prompt_tokens": start,
            "written_tokens": position - start,
            "previous_tokens": np.where(units > 0, position - np.roll(position, 1), 0),
            "turn": table["turn"].to_numpy(),
            "in_reasoning": table["section"].to_numpy() == "reasoning",
        }
        return {name: values[self._kept].astype(np.int64) for name, values in found.items()}
