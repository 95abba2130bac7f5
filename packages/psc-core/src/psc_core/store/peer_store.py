"""A peer that the user has captured: another model's store of the same corpus."""

import re
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from psc_core.base.errors import PscError
from psc_core.io.digests import digest
from psc_core.model.protocol import ModelInfo
from psc_core.store.example import Example
from psc_core.store.reader import Store

_NEGLIGIBLE_SHARE = 0.05
_MARKUP = re.compile(r"<[^<>\s]*>|\[/?[A-Z_]+\]")
_CALL = "\0"
"""It stands before the name of each call in a unit that is compared."""
_ROLES = {"system", "developer", "user", "assistant", "model", "tool"}


def is_same_model(first: ModelInfo, second: ModelInfo) -> bool:
    """Return whether two models have the same weights, wherever and however they were run."""
    try:
        first.require_same(replace(second, chat_template=first.chat_template), "", "")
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
    if peer.is_of_probe:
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
    peer_boundaries = list(_boundaries(peer))
    index_of_past = {boundary.past: index for index, boundary in enumerate(peer_boundaries)}

    def match(boundary: _Boundary) -> int:
        index = index_of_past.get(boundary.past)
        if index is None or not boundary.has_same_unit(peer_boundaries[index]):
            return -1
        return index

    matches = np.array([match(boundary) for boundary in _boundaries(store)], np.int64)
    if not (matches >= 0).any():
        raise PscError(
            f"None of the {len(peer_boundaries):,} examples of {peer.path} is one of the "
            f"{len(matches):,} of {store.path}. Capture the same corpus, with the same --unit and "
            "--section."
        )
    return matches


class _Boundary(NamedTuple):
    """What is the same at a boundary for any model."""

    past: str
    """A hash of the example's id and of the texts before it."""
    unit: str
    is_cut: bool

    def has_same_unit(self, other: "_Boundary") -> bool:
        """Return whether the units agree as far as both go, since contexts differ in length."""
        if self.is_cut and other.unit.startswith(self.unit):
            return True
        if other.is_cut and self.unit.startswith(other.unit):
            return True
        return self.unit == other.unit


def _boundaries(store: Store) -> Iterator[_Boundary]:
    for shard in store.shards:
        unit = ""
        for example in store.examples(shard):
            follows_call = example.paragraph > 0 and _CALL in unit
            previous = unit if follows_call else example.previous
            unit = _unit_in_any_template(example)
            yield _Boundary(digest(example.id, example.prompt, previous), unit, example.cut_unit)


def _unit_in_any_template(example: Example) -> str:
    """Return an example's unit with only the names of its calls, whose markup is the template's."""
    start, end = example.reference_start, example.reference_end
    calls = [call for call in example.calls if start <= call.start < end]
    if not calls:
        return example.reference
    words = example.text[start : calls[0].start].rstrip()
    return words + "".join(_CALL + call.name for call in calls)


def why_handicapped(visible: Store, studied: Store, peer: Store) -> str | None:
    """Return why a peer's store is no fair opponent, if it lacks layers or has read less text."""
    if _share_of_layers(peer) < _share_of_layers(studied) / 2:
        return (
            f"{peer.path} holds far fewer of its model's layers than {studied.path} does. "
            "Capture it without --layers, or give --against the model itself."
        )
    unread = _unread_words(visible, peer)
    # What the peer lacks in every document, such as a template's own words, tells nothing.
    lacked_everywhere = set.intersection(*unread.values()) if unread else set()
    telling = {
        document: words - lacked_everywhere
        for document, words in unread.items()
        if words - lacked_everywhere
    }
    if len(telling) <= _NEGLIGIBLE_SHARE * len(unread):
        return None
    document, words = next(iter(telling.items()))
    return (
        f"The model of {peer.path} has not read all the text, such as {min(words)!r} in "
        f"{document}. Capture the same corpus with it, or give --against the model itself."
    )


def why_selective(peer: Store, is_matched: np.ndarray, is_cut: np.ndarray) -> str | None:
    """Return why a peer's store has chosen among some examples by what follows them, if it has.

    For each example, the arrays say whether the peer has it, and whether its unit was cut off.
    """
    lacks_cut_units = is_cut.any() and not is_matched[is_cut].any()
    manifest = peer.manifest
    lost_long_units = manifest.counts.get("too_long") and not manifest.keeps_cut_units
    if not (lacks_cut_units or (lost_long_units and not is_matched.all())):
        return None
    return (
        "The peer's store has no boundary before a unit that was cut off, so which examples are "
        "used depends on what follows them. Capture that store again."
    )


def _share_of_layers(store: Store) -> float:
    return sum(site.startswith("mlp.") for site in store.sites) / store.model.layers


def _unread_words(visible: Store, peer: Store) -> dict[str, set[str]]:
    """Return, for each document of both stores, the words before it that the peer has not read."""
    read_by_peer = dict(_openings(peer))
    return {
        document: _words(opening) - _words(read_by_peer[document])
        for document, opening in _openings(visible)
        if document in read_by_peer
    }


def _openings(store: Store) -> Iterator[tuple[str, str]]:
    """Yield each document's id, and its text before its first boundary."""
    for shard in store.shards:
        for example in store.examples(shard):
            if example.paragraph == 0:
                yield example.document, example.text[: example.seen]


def _words(text: str) -> set[str]:
    return set(re.findall(r"\w+", _MARKUP.sub(" ", text))) - _ROLES
