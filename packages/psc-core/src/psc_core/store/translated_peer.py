"""A peer's activations in the studied model's shape, so that any decoder can learn from them."""

from collections.abc import Sequence
from dataclasses import replace
from math import ceil
from typing import Any

import numpy as np
from pydantic import BaseModel

from psc_core.base.errors import PscError
from psc_core.base.terminal import note, progress
from psc_core.io.digests import digest
from psc_core.io.files import require_space
from psc_core.model.lens import Head
from psc_core.model.loading import load_recorded_model
from psc_core.model.request import Floats
from psc_core.model.spec import ModelSpec
from psc_core.store.manifest import storage_dtype
from psc_core.store.opponent_cache import OpponentCache
from psc_core.store.opponents import Opponent, describe_opponents, open_peer, peer_model
from psc_core.store.peer_words import PeerWords
from psc_core.store.reader import Store
from psc_core.store.translator import Translator

_RECIPE = 3
"""It is raised whenever the same peer would get another translation, which outdates its fits."""
_LENS_EXAMPLES = 1024
_SITES_FOR_WORDS = 3


def describe_translation(store: Store, against: str | None, hide: str | None) -> dict[str, Any]:
    """Return all that decides a peer's translation, without loading any weights."""
    return describe_opponents(store, against, hide) | {"translation": _RECIPE}


class TranslatedPeer(BaseModel):
    """The record of a peer, by which its translation is found in a store, or made again."""

    against: str | None
    hide: str | None
    identity: dict[str, Any]
    """What `describe_translation` says of it."""
    name: str
    parameters: int | None

    @classmethod
    def of(
        cls, store: Store, against: str | None, hide: str | None, spec: ModelSpec
    ) -> "TranslatedPeer":
        """Find a store's peer, and capture its activations if the store lacks them."""
        identity = describe_translation(store, against, hide)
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
            if describe_translation(store, self.against, self.hide) != self.identity:
                raise PscError(
                    f"The peer {self.name} or its translation has changed since the fit. Fit again."
                )
            peer = _whole_peer(store, self.against, self.hide, spec)
            _write_translation(cache, peer, spec)

        rows = digest(store.rows(["example", "position"]).to_pydict())
        cache = OpponentCache(store, "translated", rows=rows, peer=self.identity)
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


class _Rows:
    """The rows of the studied store, and the activations of both models there."""

    def __init__(self, store: Store, peer: Opponent) -> None:
        self.store = store
        self.peer = peer
        table = store.rows(["shard", "row", "split", "group", "repeats"])
        self.shards = table["shard"].to_numpy()
        self.splits = table["split"].combine_chunks().to_numpy(zero_copy_only=False)
        self.groups = table["group"].combine_chunks().dictionary_encode().indices.to_numpy()
        self.repeats = np.array(table["repeats"].to_pylist(), bool)
        self._rows = table["row"].to_numpy()
        places = peer.store.rows(["shard", "row"]).take(peer.indices)
        self._peer_shards = places["shard"].to_numpy()
        self._peer_rows = places["row"].to_numpy()

    def contributions_of_peer(self, indices: np.ndarray) -> Floats:
        """Return what each site adds. In the stream itself, early layers would count many times."""
        streams = self.peer.store.read(self._peer_shards[indices], self._peer_rows[indices])
        return np.diff(streams, axis=1, prepend=np.float32(0))

    def streams(self, indices: np.ndarray, sites: Sequence[str] | None = None) -> Floats:
        return self.store.read(self.shards[indices], self._rows[indices], sites)

    def references(self, indices: np.ndarray) -> list[str]:
        """Return the units of some rows, whose `indices` are in ascending order."""
        references = []
        for shard in np.unique(self.shards[indices]).tolist():
            rows = set(self._rows[indices][self.shards[indices] == shard].tolist())
            references += [example.reference for example in self.store.examples(shard, rows)]
        return references


class _Translation:
    """Ridge's prediction of every site, with the peer's words added at the last site but one.

    In a store of all sites that is the last attention's, which no transplant reads.
    """

    def __init__(self, rows: _Rows, spec: ModelSpec) -> None:
        self._rows = rows
        train = np.flatnonzero(rows.splits == "train")
        validation = np.flatnonzero(rows.splits == "validation")
        unrepeated = train[~rows.repeats[train]]
        sample = unrepeated[:: ceil(len(unrepeated) / _LENS_EXAMPLES)]
        self._words = _peer_words(rows, sample, spec)
        self._ridge = Translator(
            lambda indices: rows.contributions_of_peer(indices).reshape(len(indices), -1),
            lambda indices: rows.streams(indices).reshape(len(indices), -1),
            train,
            validation,
        )
        note(
            f"A linear map from {rows.peer.name} explains {self._ridge.explained:.0%} of the "
            "variance of the studied model's stream, on validation examples."
        )

    def __call__(self, indices: np.ndarray) -> Floats:
        rows = self._rows
        shape = len(rows.store.sites), rows.store.model.d_model
        translated = np.empty((len(indices), shape[0] * shape[1]), np.float32)
        learnt = rows.splits[indices] == "train"
        if learnt.any():
            own = indices[learnt]
            translated[learnt] = self._ridge.predict_held_out(own, rows.groups[own])
        if not learnt.all():
            translated[~learnt] = self._ridge.predict(indices[~learnt])
        streams = translated.reshape(-1, *shape)
        if self._words:
            streams[:, -2] += self._words.carry(rows.contributions_of_peer(indices))
        return streams


def _peer_words(rows: _Rows, sample: np.ndarray, spec: ModelSpec) -> PeerWords | None:
    """Return None if no decoder could read words from the true activations either."""
    store = rows.store
    if len(store.sites) < _SITES_FOR_WORDS:
        return None
    model = load_recorded_model(store.model, spec, "The store")
    try:
        head = Head(model)
    except PscError as error:
        note(f"The peer is translated by ridge alone. {error}")
        return None
    peer_head = Head(peer_model(store, rows.peer.name, spec))
    added = np.diff(rows.streams(sample, store.sites[-3:-1]), axis=1)
    size = float((added - added.mean(0)).std())
    contributions = rows.contributions_of_peer(sample)
    return PeerWords(peer_head, head, contributions, rows.references(sample), size)


def _write_translation(cache: OpponentCache, peer: Opponent, spec: ModelSpec) -> None:
    store = cache.studied
    rows = _Rows(store, peer)
    if len(np.unique(rows.groups[rows.splits == "train"])) < 2:
        raise PscError(f"--peer needs two training groups, and {store.path} has one. Capture more.")
    output = cache.output(store.model, store.sites)
    missing = [shard for shard in store.shards if not output.has(shard)]
    rows_to_write = int(np.isin(rows.shards, missing).sum())
    row_bytes = len(store.sites) * store.model.d_model * storage_dtype(store.model).itemsize
    require_space(cache.path, rows_to_write * row_bytes)

    translate = _Translation(rows, spec)
    with progress("translating the peer", rows_to_write) as bar:
        for shard in missing:
            indices = np.flatnonzero(rows.shards == shard)
            examples = [replace(example, labels={}) for example in store.examples(shard)]
            output.write(shard, (examples, translate(indices)))
            bar.advance(len(indices))
    output.finish(len(store.shards))
