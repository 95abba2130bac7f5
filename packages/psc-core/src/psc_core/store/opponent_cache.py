"""The folders under STORE/opponents, each of which is an ordinary store that is made once."""

import shutil
from collections.abc import Callable
from typing import Any

import pyarrow as pa

from psc_core.base.errors import PscError
from psc_core.base.terminal import note
from psc_core.io.digests import digest
from psc_core.io.files import lock
from psc_core.io.tensors import is_damaged_tensors, shard_file
from psc_core.model.protocol import ModelInfo
from psc_core.store.manifest import MANIFEST, Manifest
from psc_core.store.reader import Store, read_manifest
from psc_core.store.writer import StoreOutput

RECIPE = 1
"""It is raised whenever the same store would get other opponents, which outdates the old ones."""
_MIN_SAVING = 0.25
"""Cut units are left unread only if that saves this share of the tokens."""


class OpponentCache:
    """The place of one opponent of a store, or of its visible text. It has the store's shards.

    `kind` starts the folder's name, and `settings` are all else that decides the content.
    """

    def __init__(self, studied: Store, kind: str, **settings: Any) -> None:
        self.studied = studied
        self.kind = kind
        self.has_all_sites = bool(settings.get("all_sites"))
        self._settings = {"opponent": kind, "recipe": RECIPE, "of": studied.id, **settings}
        self.path = studied.path / "opponents" / f"{kind}-{digest(self._settings)}"

    @property
    def exists(self) -> bool:
        """Whether it has been captured to the end. Only `open` looks for damage."""
        try:
            Store(self.path)
        except PscError:
            return False
        return True

    def open(self, fill: Callable[["OpponentCache"], None]) -> Store:
        """Return the store, with its cut units. `fill` is first called if any of it is lacking."""
        if not self._is_sound():
            with lock(self.path):
                self._remove_damage()
                if not self._is_sound():  # Another process may have filled it meanwhile.
                    fill(self)
        return Store(self.path).with_cut_units()

    def output(
        self,
        model: ModelInfo,
        sites: list[str],
        parameters: int | None = None,
        labels: pa.Schema | None = None,
    ) -> StoreOutput:
        """Return the output to write the shards to. Those of another model are removed."""
        studied = self.studied
        manifest = Manifest(
            settings={**vars(studied.division), "held_out": studied.held_out, **self._settings},
            model=model,
            sites=sites,
            shards=len(studied.shards),
            counts=studied.manifest.counts,
            labels=labels.names if labels else [],
            parameters=parameters,
            keeps_cut_units=studied.manifest.keeps_cut_units,
        )
        earlier = read_manifest(self.path)
        if earlier and (earlier.model, earlier.sites) != (model, sites):
            shutil.rmtree(self.path)
        return StoreOutput(self.path, manifest, labels=labels)

    def _read_manifest(self) -> Manifest | None:
        try:
            return read_manifest(self.path)
        except PscError:
            return None

    def _damaged_tensors(self) -> list[int]:
        """The shards in which any value has changed."""
        files = {
            shard: shard_file(self.path, shard, "safetensors") for shard in self.studied.shards
        }
        return [
            shard for shard, file in files.items() if file.exists() and is_damaged_tensors(file)
        ]

    def _is_sound(self) -> bool:
        manifest = self._read_manifest()
        if manifest is None:
            return False
        return StoreOutput(self.path, manifest).whole and not self._damaged_tensors()

    def _remove_damage(self) -> None:
        """Remove what `StoreOutput` would take for whole, or would refuse to write over."""
        if not self.path.exists():
            return
        if self._read_manifest() is None:
            note(f"The cache {self.path / MANIFEST} is lost or damaged. Building it again.")
            shutil.rmtree(self.path)
        for shard in self._damaged_tensors():
            file = shard_file(self.path, shard, "safetensors")
            note(f"The cache {file} is damaged. Building it again.")
            file.unlink()


class OpponentCaches:
    """The caches for the rows of one view of a store, with some text hidden or none."""

    def __init__(self, studied: Store, hide: str | None) -> None:
        self.studied = studied
        self._hide = hide
        # A shard that is captured again by a later release may have other rows under the same id.
        self._rows = digest(studied.rows(["example", "position"]).to_pydict())

    def visible(self) -> OpponentCache:
        return OpponentCache(self.studied, "visible", rows=self._rows, hide=self._hide)

    def untrained(self) -> OpponentCache:
        return OpponentCache(self.studied, "untrained", rows=self._rows, hide=self._hide)

    def peer(self, identity: str, all_sites: bool = False) -> OpponentCache:
        """The peer after each block, or at `all_sites`. One at all sites serves for both."""
        settings = {"rows": self._rows, "peer": identity, "hide": self._hide}
        at_blocks = OpponentCache(self.studied, "peer", **settings)
        everywhere = OpponentCache(self.studied, "peer", all_sites=True, **settings)
        if all_sites or (everywhere.exists and not at_blocks.exists):
            return everywhere
        return at_blocks


def caches_for(store: Store, hide: str | None) -> OpponentCaches:
    """Return the caches that serve a view of a store.

    Those with the cut units serve either view, so they are preferred. A view without cut units gets
    its own only if they spare much reading, since a later forecast must then read everything again.
    """
    with_cut_units = OpponentCaches(store.with_cut_units(), hide)
    is_worth_it = _tokens_read(store) < (1 - _MIN_SAVING) * _tokens_read(with_cut_units.studied)
    if is_worth_it and not with_cut_units.untrained().exists:
        return OpponentCaches(store, hide)
    return with_cut_units


def _tokens_read(store: Store) -> int:
    """Return how many tokens lie before the last boundaries of a view's documents."""
    rows = store.rows(["document", "position"])
    last_boundaries = rows.group_by("document").aggregate([("position", "max")])
    return sum(last_boundaries["position_max"].to_pylist())
