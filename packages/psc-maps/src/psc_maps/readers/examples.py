"""A store's boundaries as a reader is handed them: what it declared, and nothing else."""

from collections.abc import Collection, Iterator
from copy import copy

import numpy as np

from psc_core import Context, PscError, Store, block_sites, kit
from psc_maps.autoencoders.loading import encoder_identity, encoder_recipe
from psc_maps.features.context import CONTEXT_VECTORS
from psc_maps.features.embeddings import Embeddings
from psc_maps.features.locations import shards_and_rows


class StoreExamples:
    """The `Examples` of a store at the given `indices`. All their text comes from `visible`."""

    def __init__(
        self,
        store: Store,
        visible: Store,
        indices: np.ndarray,
        training: np.ndarray,
        layers: str | None,
        device: str,
    ) -> None:
        self._store = store
        self._visible = visible
        self._indices = indices
        self._reads: Collection[str] = ()
        self._device = device
        self._stream_locations = shards_and_rows(store, indices)
        self.training = training
        self.sites = sites_to_try(store, layers)

    def limited_to(self, reads: Collection[str]) -> "StoreExamples":
        """Return the examples as a reader gets them that has declared `reads`."""
        examples = copy(self)
        examples._reads = reads
        return examples

    def at(self, site: str) -> "StoreExamples":
        """Return the examples with only one site to choose from."""
        examples = copy(self)
        examples.sites = [site]
        return examples

    def _require_declared(self, source: str) -> None:
        if source not in self._reads:
            raise PscError(f"A reader asked for the {source}, which is not in its `reads`.")

    def activations(self, site: str) -> kit.Floats:
        self._require_declared("activations")
        return self._store.read(*self._stream_locations, [site])[:, 0]

    def contexts(self) -> Iterator[Context]:
        self._require_declared("context")
        shards, rows = shards_and_rows(self._visible, self._indices)
        for shard in np.unique(shards):
            rows_of_shard = set(rows[shards == shard].tolist())
            for example in self._visible.examples(int(shard), rows_of_shard):
                yield Context.of(example)

    def embeddings(self, encoder: str) -> kit.Floats:
        """Return the vectors that a map's context control reads, from the same cache."""
        self._require_declared("context")
        recipe = encoder_recipe(encoder)
        autoencoder = recipe.build_on(self._device)
        identity = encoder_identity(autoencoder, recipe)
        embeddings = Embeddings(self._visible, autoencoder, identity, len(CONTEXT_VECTORS))
        vectors = embeddings.context(*shards_and_rows(self._visible, self._indices))
        return vectors.reshape(len(self._indices), -1)

    def places(self) -> dict[str, np.ndarray]:
        self._require_declared("context")
        table = self._visible.rows(["document", "paragraph", "position", "turn", "section"])
        units = table["paragraph"].to_numpy()
        positions = table["position"].to_numpy()
        documents = table["document"].to_numpy()
        is_first = np.append(True, documents[1:] != documents[:-1])
        first_rows = np.flatnonzero(is_first)
        first_of_document = first_rows[np.cumsum(is_first) - 1]
        response_starts = positions[first_of_document]
        measures = {
            "units": units,
            "tokens": positions,
            "prompt_tokens": response_starts,
            "written_tokens": positions - response_starts,
            "previous_tokens": np.where(is_first, 0, positions - np.roll(positions, 1)),
            "turn": table["turn"].to_numpy(),
            "in_reasoning": table["section"].to_numpy() == "reasoning",
        }
        return {name: values[self._indices].astype(np.int64) for name, values in measures.items()}


def sites_to_try(store: Store, layers: str | None) -> list[str]:
    """Return the sites among which a reader of the activations chooses."""
    if layers:
        sites = [f"mlp.{layer}" for layer in kit.parse_layers(layers, store.model.layers)]
        kit.require_sites(sites, store.sites, "--layers")
        return sites
    # `embed` is left out, since it is only the last visible token.
    after_each_layer = block_sites(store.model.layers)[1:]
    return [site for site in after_each_layer if site in store.sites]
