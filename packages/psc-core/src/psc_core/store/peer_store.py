"""A peer that the user has captured: another model's store of the same corpus."""

from collections.abc import Iterator

import numpy as np

from psc_core.base.errors import PscError
from psc_core.io.digests import digest
from psc_core.model.protocol import ModelInfo
from psc_core.store.reader import Store


def is_same_model(first: ModelInfo, second: ModelInfo) -> bool:
    """Return whether two models have the same weights, wherever and however they were run."""
    try:
        first.require_same(second, "", "")
    except PscError:
        return False
    return True


def require_peer_store(store: Store, peer: Store) -> None:
    """Refuse a store that is of the studied model, of a probe, or of other boundaries."""
    if peer.origin == store.origin:
        raise PscError(f"--against needs another model's store, and {peer.path} is this one.")
    if is_same_model(peer.model, store.model):
        raise PscError(
            f"--against needs another model's store, and {peer.path} is of the studied model, "
            f"{peer.model.name}."
        )
    if peer.base or peer.manifest.settings.get("probe"):
        raise PscError(f"{peer.path} is a probe's store. Give --against one of `psc capture`.")
    for setting in ("unit", "section"):
        ours, theirs = getattr(store.division, setting), getattr(peer.division, setting)
        if ours != theirs:
            raise PscError(
                f"{peer.path} has the {setting} {theirs}, but {store.path} has {ours}. Capture "
                "the same corpus, with the same --unit and --section."
            )


def match_examples(store: Store, peer: Store) -> np.ndarray:
    """Return each example's index in the peer's store, or -1 if that lacks the same boundary."""
    index_of_key = {key: index for index, key in enumerate(_text_keys(peer))}
    matches = np.array([index_of_key.get(key, -1) for key in _text_keys(store)], np.int64)
    if not (matches >= 0).any():
        raise PscError(
            f"None of the {len(index_of_key):,} examples of {peer.path} is one of the "
            f"{len(matches):,} of {store.path}. Capture the same corpus, with the same --unit and "
            "--section."
        )
    return matches


def _text_keys(store: Store) -> Iterator[str]:
    """Yield a hash of each example's id and texts, which is the same for any model."""
    for shard in store.shards:
        table = store.rows(["example", "prompt", "previous", "reference"], shards=[shard])
        for row in table.to_pylist():
            yield digest(row)
