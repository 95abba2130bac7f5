"""A peer's activations in the studied model's shape, so that any decoder can learn from them."""

from dataclasses import replace
from typing import Any

import numpy as np
from pydantic import BaseModel

from psc_core.base.errors import PscError
from psc_core.base.terminal import note, progress
from psc_core.io.digests import digest
from psc_core.io.files import require_space
from psc_core.model.loading import load_recorded_model
from psc_core.model.request import Floats
from psc_core.model.spec import ModelSpec
from psc_core.store.manifest import storage_dtype
from psc_core.store.opponent_cache import OpponentCache
from psc_core.store.opponents import Opponent, describe_opponents, open_peer, peer_model
from psc_core.store.reader import Store
from psc_core.store.translator import Translator
from psc_core.store.word_bridge import head_of, word_bridge

_RECIPE = 2
"""It is raised whenever the same peer would get another translation."""


class TranslatedPeer(BaseModel):
    """The record of a peer, by which its translation is found in a store, or made again."""

    against: str | None
    hide: str | None
    identity: dict[str, Any]
    """What `describe_opponents` says of it."""
    name: str
    parameters: int | None

    @classmethod
    def of(
        cls, store: Store, against: str | None, hide: str | None, spec: ModelSpec
    ) -> "TranslatedPeer":
        """Find a store's peer, and capture its activations if the store lacks them."""
        identity = describe_opponents(store, against, hide)
        peer = _whole_peer(store, against, hide, spec)
        return cls(
            against=against,
            hide=hide,
            identity=identity,
            name=peer.name,
            parameters=peer.parameters,
        )

    def open(self, store: Store, spec: ModelSpec) -> Store:
        """Return a store with the same shards, rows and sites, and the translated activations."""

        def fill(cache: OpponentCache) -> None:
            if describe_opponents(store, self.against, self.hide) != self.identity:
                raise PscError(f"The peer {self.name} has changed since the fit. Fit again.")
            peer = _whole_peer(store, self.against, self.hide, spec)
            _write_translation(cache, peer, _bridge(store, peer, spec))

        rows = digest(store.rows(["example", "position"]).to_pydict())
        cache = OpponentCache(store, "translated", rows=rows, peer=self.identity, version=_RECIPE)
        return cache.open(fill)


def _whole_peer(store: Store, against: str | None, hide: str | None, spec: ModelSpec) -> Opponent:
    if store.is_of_probe:
        raise PscError(f"{store.path} is a probe's. --peer needs a store of `psc capture`.")
    peer = open_peer(store, against, hide, spec)
    lacking = int((peer.indices < 0).sum())
    if lacking:
        raise PscError(
            f"The peer's store lacks {lacking:,} of the {len(peer.indices):,} examples, and a "
            "control must learn from the same ones. Give --against the model itself."
        )
    return peer


def _bridge(store: Store, peer: Opponent, spec: ModelSpec) -> Floats:
    model = load_recorded_model(store.model, spec, "The store")
    try:
        head = head_of(model)
    except PscError as error:  # Then no decoder can read words from the true activations either.
        note(f"The peer is translated by ridge alone. {error}")
        return np.zeros((peer.store.model.d_model, store.model.d_model), np.float32)
    return word_bridge(head_of(peer_model(store, peer.name, spec)), head)


def _write_translation(cache: OpponentCache, peer: Opponent, bridge: Floats) -> None:
    store = cache.studied
    table = store.rows(["shard", "row", "split", "group"])
    shards, rows = table["shard"].to_numpy(), table["row"].to_numpy()
    splits = table["split"].combine_chunks().to_numpy(zero_copy_only=False)
    groups = table["group"].combine_chunks().dictionary_encode().indices.to_numpy()
    is_training = splits == "train"
    if len(np.unique(groups[is_training])) < 2:
        raise PscError(f"--peer needs two training groups, and {store.path} has one. Capture more.")
    places = peer.store.rows(["shard", "row"]).take(peer.indices)
    peer_shards, peer_rows = places["shard"].to_numpy(), places["row"].to_numpy()

    def read_peer(indices: np.ndarray) -> Floats:
        streams = peer.store.read(peer_shards[indices], peer_rows[indices])
        # What each site adds. In the stream itself, the early layers would count many times.
        return np.diff(streams, axis=1, prepend=np.float32(0))

    def read_studied(indices: np.ndarray) -> Floats:
        return store.read(shards[indices], rows[indices])

    shape = len(store.sites), store.model.d_model
    output = cache.output(store.model, store.sites)
    missing = [shard for shard in store.shards if not output.has(shard)]
    rows_to_write = int(np.isin(shards, missing).sum())
    row_bytes = shape[0] * shape[1] * storage_dtype(store.model).itemsize
    require_space(cache.path, rows_to_write * row_bytes)

    validation = np.flatnonzero(splits == "validation")
    train = np.flatnonzero(is_training)
    translator = Translator(read_peer, read_studied, bridge, train, validation)
    note(
        f"A linear map from {peer.name} explains {translator.explained:.0%} of the variance of "
        "the studied model's stream, on validation examples."
    )
    with progress("translating the peer", rows_to_write) as bar:
        for shard in missing:
            indices = np.flatnonzero(shards == shard)
            learnt = is_training[indices]
            translated = np.empty((len(indices), *shape), np.float32)
            if learnt.any():
                own = indices[learnt]
                translated[learnt] = translator.predict_held_out(own, groups[own])
            if not learnt.all():
                translated[~learnt] = translator.predict(indices[~learnt])
            examples = [replace(example, labels={}) for example in store.examples(shard)]
            output.write(shard, (examples, translated))
            bar.advance(len(indices))
    output.finish(len(store.shards))
