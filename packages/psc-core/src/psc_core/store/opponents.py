"""A store's opponents: other models' activations on the same text, kept in the store's folder."""

from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, Literal, Protocol

import numpy as np

from psc_core.base.errors import PscError, unknown
from psc_core.base.missing_package import not_installed
from psc_core.io.digests import file_digest
from psc_core.io.provenance import Provenance
from psc_core.model.protocol import LanguageModel
from psc_core.model.spec import ModelSpec
from psc_core.registry.installed import plugins
from psc_core.store.manifest import MANIFEST
from psc_core.store.opponent_cache import RECIPE, OpponentCache, caches_for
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
_ROLES: tuple[OpponentRole, ...] = ("untrained", "peer")
_PEER_LEFT_OUT = "--against none left the peer out. Run it without that to get an answer."


class UnavailableError(PscError):
    """An opponent cannot be had here and now: a package is missing, or the hub is out of reach."""


@dataclass(frozen=True, kw_only=True)
class Opponent:
    """Another model's activations at the boundaries of the studied store."""

    name: str
    """The model's name, or for the untrained one a few words on what it is."""
    parameters: int | None
    store: Store
    """Its sites are named as in any store. It may include the boundaries of cut units."""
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

    def peer_model(self, peer: str) -> LanguageModel:
        """Open a peer's model."""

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
        if is_named and not caches_for(store, hide).peer(peer).exists:
            _capture(store, hide).require_peer(str(against))
    return {"recipe": RECIPE, "peer": peer, "hide": hide}


def has_new_opponent(
    store: Store, against: str | None, hide: str | None, earlier: Provenance
) -> bool:
    """Return whether one of an earlier table's `missing_opponents` can be had now."""
    missing = earlier.settings.get("missing_opponents", [])
    lacks_usual_peer = "peer" in missing and not against
    if "untrained" not in missing and not lacks_usual_peer:
        return False
    caches = caches_for(store, hide)
    if "untrained" in missing and (_can_capture() or caches.untrained().exists):
        return True
    if not lacks_usual_peer:
        return False
    try:
        if not caches.peer(_peer_identity(None)).exists:
            _capture(store, hide).require_peer(None)
    except UnavailableError:
        return False
    return True


def open_opponents(
    store: Store, against: str | None, hide: str | None, spec: ModelSpec
) -> Opponents:
    """Return a store's opponents, and capture those that its folder lacks.

    The settings must have passed `describe_opponents`. `spec` says where to run the opponents, and
    where the studied model is if it has moved.
    """
    opener = _Opener(store, hide, spec)
    # The peer comes first, since the user may have named one that is refused.
    opener.open_peer(against)
    opener.open_untrained()
    by_role = {role: opener.by_role[role] for role in _ROLES if role in opener.by_role}
    return Opponents(visible=opener.visible, by_role=by_role, missing=opener.missing)


def open_peer(store: Store, against: str | None, hide: str | None, spec: ModelSpec) -> Opponent:
    """Return the peer alone, with attention and MLP apart. Without a fair one, it raises."""
    opener = _Opener(store, hide, spec)
    opener.open_peer(against, all_sites=True)
    if "peer" in opener.missing:
        raise PscError(opener.missing["peer"])
    return opener.by_role["peer"]


def peer_model(store: Store, name: str, spec: ModelSpec) -> LanguageModel:
    """Open a peer's model itself, on the device that `spec` has for the studied one."""
    return _capture(store, None, spec).peer_model(name)


class _Opener:
    """Opens one opponent after another, and gathers them or the reasons why they are missing."""

    def __init__(self, store: Store, hide: str | None, spec: ModelSpec) -> None:
        self.by_role: dict[OpponentRole, Opponent] = {}
        self.missing: dict[OpponentRole, str] = {}
        self._store = store
        self._hide = hide
        self._new_capture = partial(_capture, store, hide, spec)
        self._caches = caches_for(store, hide)
        self._indices = _indices_among(self._caches.studied, store)
        self._text = self._caches.studied
        """The visible text at the rows that the opponents read."""
        self.visible = store
        """The visible text at the rows of the store."""
        if hide:
            cache = self._caches.visible()
            self._text = cache.open(lambda cache: self._new_capture().write_visible(cache))
            reads_more_rows = len(self._indices) < len(self._text.rows(["row"]))
            self.visible = Store(self._text.path) if reads_more_rows else self._text

    def open_peer(self, against: str | None, all_sites: bool = False) -> None:
        if against == NO_PEER:
            self.missing["peer"] = _PEER_LEFT_OUT
        elif is_store(against):
            self._open_peer_store(Store(str(against)))
        else:
            self._open_peer_model(against, all_sites)

    def _open_peer_store(self, peer: Store) -> None:
        peer = peer.with_cut_units()
        self.by_role["peer"] = _opponent(peer, match_examples(self._store, peer))
        if self._hide:
            self._new_capture().require_unread(peer)
        handicap = why_handicapped(self._text, self._store, peer)
        if handicap:
            self.missing["peer"] = handicap

    def _open_peer_model(self, name: str | None, all_sites: bool) -> None:
        """Open a model's activations. Only the usual peer, which has no name, may be missing."""
        cache = self._caches.peer(_peer_identity(name), all_sites)
        try:
            peer = cache.open(lambda cache: self._new_capture().write_peer(cache, self._text, name))
        except UnavailableError as error:
            if name:
                raise
            self.missing["peer"] = _in_one_line(error)
        else:
            self.by_role["peer"] = _opponent(peer, self._indices)

    def open_untrained(self) -> None:
        cache = self._caches.untrained()
        try:
            model = cache.open(lambda cache: self._new_capture().write_untrained(cache, self._text))
        except UnavailableError as error:
            self.missing["untrained"] = _in_one_line(error)
        else:
            self.by_role["untrained"] = _opponent(model, self._indices)


def _opponent(captured: Store, indices: np.ndarray) -> Opponent:
    parameters = captured.manifest.parameters
    return Opponent(
        name=captured.model.name, parameters=parameters, store=captured, indices=indices
    )


def _indices_among(wider: Store, store: Store) -> np.ndarray:
    """Return the index of each of a view's rows among those of a wider view of the same store."""

    def places(view: Store) -> np.ndarray:
        table = view.rows(["shard", "row"])
        return (table["shard"].to_numpy().astype(np.int64) << 32) + table["row"].to_numpy()

    return np.flatnonzero(np.isin(places(wider), places(store)))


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
