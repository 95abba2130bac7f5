"""A store's opponents: other models' activations on the same text, kept in the store's folder."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, Protocol

import numpy as np

from psc_core.base.errors import PscError, unknown
from psc_core.base.missing_package import not_installed
from psc_core.io.digests import file_digest
from psc_core.io.provenance import Provenance
from psc_core.model.spec import ModelSpec
from psc_core.registry.installed import plugins
from psc_core.store.manifest import MANIFEST
from psc_core.store.opponent_cache import RECIPE, OpponentCache
from psc_core.store.peer_store import (
    match_examples,
    require_peer_store,
    why_handicapped,
    why_selective,
)
from psc_core.store.reader import Store

OpponentRole = Literal["untrained", "peer"]
HIDDEN_TEXTS = ("system", "reasoning")
NO_PEER = "none"


class UnavailableError(PscError):
    """An opponent cannot be had here and now: a package is missing, or the hub is out of reach."""


@dataclass(frozen=True, kw_only=True)
class Opponent:
    """Another model's activations at the boundaries of the studied store."""

    name: str
    """The model's name, or for the untrained one a few words on what it is."""
    parameters: int | None
    store: Store
    """Its sites are named as in any store. It includes the boundaries of cut units."""
    indices: np.ndarray
    """For each row of the studied store, the index of that boundary in `store`, or -1."""


@dataclass(frozen=True, kw_only=True)
class Opponents:
    """All that the activations of one store are held against."""

    visible: Store
    """The store's rows in the same order, with only the text that a reader of the text may see."""
    by_role: dict[OpponentRole, Opponent]
    missing: dict[OpponentRole, str] = field(default_factory=dict)
    """Why a role has no fair opponent, in a sentence that says what to do."""

    def why_selective(self, indices: np.ndarray) -> str | None:
        """Return why the peer has only a biased part of these rows of the store, if it has."""
        peer = self.by_role.get("peer")
        if peer is None:
            return None
        is_cut = self.visible.rows(["cut_unit"])["cut_unit"].to_numpy()
        return why_selective(peer.store, peer.indices[indices] >= 0, is_cut[indices])


class OpponentCapture(Protocol):
    """Runs the opponents of one store. A `peer` is a model's name, or None for the usual one."""

    def __init__(self, store: Store | None, hide: str | None, spec: ModelSpec) -> None: ...

    def require_peer(self, peer: str | None) -> None:
        """Raise if the peer cannot be had, or is the studied model. No weights are loaded."""

    def require_unread(self, peer: Store) -> None:
        """Raise if the model of another store has read the hidden text."""

    def write_visible(self, cache: OpponentCache) -> None:
        """Write the store's examples without the hidden text."""

    def write_untrained(self, cache: OpponentCache, visible: Store) -> None:
        """Write the untrained model's activations on the visible text."""

    def write_peer(self, cache: OpponentCache, visible: Store, peer: str | None) -> None:
        """Write a peer's activations on the visible text."""


def check_opponents(against: str | None, hide: str | None) -> None:
    """Refuse a bad `hide`, and a named peer that cannot be had. It needs no store."""
    _require_known(hide)
    if is_store(against):
        Store(str(against))
    elif against and against != NO_PEER:
        _capture(None, hide).require_peer(str(against))


def describe_opponents(store: Store, against: str | None, hide: str | None) -> dict[str, Any]:
    """Return all that decides the opponents, as JSON, without loading any weights.

    `against` is a model, a store or `none`, and None stands for the usual peer. A bad `against` or
    `hide` is refused here. The result is the same whether or not the usual peer can be had.
    """
    _require_known(hide)
    if is_store(against):
        peer_store = Store(str(against))
        require_peer_store(store, peer_store)
        peer = f"the store {peer_store.id}"
    else:
        peer = _peer_identity(against)
        is_named = against and against != NO_PEER
        if is_named and not _peer_cache(store, against, hide).exists:
            _capture(store, hide).require_peer(str(against))
    return {"recipe": RECIPE, "peer": peer, "hide": hide}


def has_new_opponent(
    store: Store, against: str | None, hide: str | None, earlier: Provenance
) -> bool:
    """Return whether one of an earlier table's `missing_opponents` can be had now."""
    missing = earlier.settings.get("missing_opponents", [])
    if "untrained" in missing and (_can_capture() or _untrained_cache(store, hide).exists):
        return True
    if "peer" not in missing or against:
        return False
    try:
        if not _peer_cache(store, None, hide).exists:
            _capture(store, hide).require_peer(None)
    except UnavailableError:
        return False
    return True


def open_opponents(
    store: Store, against: str | None, hide: str | None, spec: ModelSpec
) -> Opponents:
    """Return a store's opponents, and capture those that its folder lacks.

    `spec` says where to run them, and where the studied model is if it has moved.
    """
    describe_opponents(store, against, hide)  # It refuses bad settings before any capture.
    visible = store.with_cut_units()
    if hide:
        cache = OpponentCache(store, "visible", hide=hide)
        visible = cache.open(lambda cache: _capture(store, hide, spec).write_visible(cache))

    def write_untrained(cache: OpponentCache) -> None:
        _capture(store, hide, spec).write_untrained(cache, visible)

    def write_peer(cache: OpponentCache) -> None:
        _capture(store, hide, spec).write_peer(cache, visible, str(against) if against else None)

    by_role: dict[OpponentRole, Opponent] = {}
    missing: dict[OpponentRole, str] = {}
    indices = _indices_among_all(store)
    # The peer comes first, since the user may have named one that is refused.
    if against == NO_PEER:
        missing["peer"] = "--against none left the peer out. Run it without that to get an answer."
    elif is_store(against):
        by_role["peer"] = _open_peer_store(store, Store(str(against)), hide, spec)
        handicap = why_handicapped(visible, store, by_role["peer"].store)
        if handicap:
            missing["peer"] = handicap
    else:
        try:
            captured = _peer_cache(store, against, hide).open(write_peer)
            by_role["peer"] = _opponent(captured, indices)
        except UnavailableError as error:
            if against:
                raise
            missing["peer"] = _in_one_line(error)
    try:
        captured = _untrained_cache(store, hide).open(write_untrained)
        by_role = {"untrained": _opponent(captured, indices), **by_role}
    except UnavailableError as error:
        missing["untrained"] = _in_one_line(error)

    if not hide:
        visible = store
    elif len(indices) < len(visible.rows(["row"])):  # The caller's view has no cut units.
        visible = Store(visible.path)
    return Opponents(visible=visible, by_role=by_role, missing=missing)


def _open_peer_store(store: Store, peer: Store, hide: str | None, spec: ModelSpec) -> Opponent:
    peer = peer.with_cut_units()
    indices = match_examples(store, peer)
    if hide:
        _capture(store, hide, spec).require_unread(peer)
    return _opponent(peer, indices)


def _opponent(captured: Store, indices: np.ndarray) -> Opponent:
    parameters = captured.manifest.parameters
    return Opponent(
        name=captured.model.name, parameters=parameters, store=captured, indices=indices
    )


def _indices_among_all(store: Store) -> np.ndarray:
    """Return the index of each of a view's rows among the rows that include the cut units."""

    def places(view: Store) -> np.ndarray:
        table = view.rows(["shard", "row"])
        return (table["shard"].to_numpy().astype(np.int64) << 32) + table["row"].to_numpy()

    return np.flatnonzero(np.isin(places(store.with_cut_units()), places(store)))


def _require_known(hide: str | None) -> None:
    if hide and hide not in HIDDEN_TEXTS:
        raise unknown("text to hide", hide, HIDDEN_TEXTS)


def is_store(against: str | None) -> bool:
    """Return whether `--against` names a store, and not a model."""
    if not against or against == NO_PEER:
        return False
    folder = Path(against)
    return (folder / MANIFEST).is_file() and not (folder / "config.json").is_file()


def _peer_identity(against: str | None) -> str:
    """Return what a peer's cache is keyed by. A hub's model goes by its name, even offline."""
    if not against:
        return "the usual one"
    if against != NO_PEER and Path(against).is_dir():
        return f"the folder {file_digest(Path(against))}"
    return str(against)


def _peer_cache(store: Store, against: str | None, hide: str | None) -> OpponentCache:
    return OpponentCache(store, "peer", peer=_peer_identity(against), hide=hide)


def _untrained_cache(store: Store, hide: str | None) -> OpponentCache:
    return OpponentCache(store, "untrained", hide=hide)


def _can_capture() -> bool:
    return bool(plugins().of_kind("opponent"))


def _capture(
    store: Store | None, hide: str | None, spec: ModelSpec | None = None
) -> OpponentCapture:
    if not _can_capture():
        raise UnavailableError(str(not_installed("Capturing an opponent", "psc-capture")))
    factory = plugins().find("opponent", "transformers").load()
    return factory(store, hide, spec or ModelSpec(name=""))


def _in_one_line(error: PscError) -> str:
    return " ".join(str(error).splitlines())
