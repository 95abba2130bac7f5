"""The rollouts that a folder holds so far: those of its finished tables, and of unjoined parts."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa

from psc_core import Futures, PscError, internal, kit

PLAIN = "plain"
PERTURBED = "perturbed"
SCREENING = "screening"
REPLACEMENT = "replacement"
"""A rollout of one unit, which may be put in the place of the true one."""
REPORTED = (PLAIN, PERTURBED)
"""The conditions of rollouts.parquet. The others only served to choose, and are kept apart."""

IDENTITY = (
    *("imported", "outcome", "store", "examples", "sampling", "budget", "max_new_tokens"),
    *("seed", "screen", "screen_share", "dtype", "meaning"),
)
"""The settings that all the rollouts of one folder share."""
_KNOWN_LATER = ("dtype", "meaning")


class RolloutKey(NamedTuple):
    """Names a rollout."""

    example: str
    condition: str
    sample: int


@dataclass(frozen=True, kw_only=True)
class SavedRollout:
    """A row of rollouts.parquet."""

    example: str
    document: str
    condition: str
    sample: int
    tokens: list[int] | None
    text: str | None
    finished: bool
    outcome: str | None
    inserted: str | None = None

    @property
    def key(self) -> RolloutKey:
        return RolloutKey(self.example, self.condition, self.sample)


RolloutsByKey = dict[RolloutKey, SavedRollout]


def rollouts_table(rollouts: Iterable[SavedRollout]) -> pa.Table:
    return pa.Table.from_pylist([vars(rollout) for rollout in rollouts], internal.ROLLOUTS_SCHEMA)


class RolloutFolder:
    """The output of `psc resample`, which several processes may add parts to at once."""

    def __init__(self, path: kit.Location) -> None:
        self.futures = Futures(path)
        self.path = self.futures.path
        self.choices_file = self.path / "choices.parquet"
        """The rollouts that screened the prompts, or gave the units to perturb with."""
        self.parts_folder = self.path / "rollouts.parts"

    def parts(self) -> list[Path]:
        return sorted(self.parts_folder.glob("*.parquet"))

    def files(self) -> list[Path]:
        """Return the tables and the parts that exist."""
        choices = [self.choices_file] if self.choices_file.exists() else []
        return [*self.futures.tables(), *choices, *self.parts()]

    def provenances(self) -> Iterator[kit.Provenance]:
        """Yield what made each file, leaving out those that are damaged or have just gone."""
        for file in self.files():
            try:
                provenance = internal.read_provenance(file)
            except PscError:
                if _is_damaged(file) or not file.exists():
                    continue
                provenance = None
            if provenance is None or "outcome" not in provenance.settings:
                raise PscError(f"{file} exists, and psc did not write it. Choose another folder.")
            yield provenance

    def require_own(self) -> None:
        """Raise if the folder holds something, and nothing that `psc resample` wrote."""
        list(self.provenances())  # It raises on a table that psc did not write.
        if self.files() or self.parts_folder.is_dir():
            return
        entries = [
            entry for entry in self.path.glob("[!.]*") if entry.name != internal.COMMANDS_FILE
        ]
        # Another process of the same job may have saved its first part in this very moment.
        if self.path.is_file() or (entries and not self.parts_folder.is_dir()):
            raise PscError(f"{self.path} exists and holds no rollouts. Choose another folder.")

    def require_same(self, wanted: kit.Provenance) -> None:
        """Raise unless rollouts of this provenance may join those that are there."""
        self.require_own()
        for earlier in self.provenances():
            _identity(earlier).require_same(_identity(wanted), self.path)

    def add(self, rollouts: list[SavedRollout], provenance: kit.Provenance) -> None:
        """Save rollouts as a part. It is named after them, so a repeated one replaces itself."""
        name = kit.digest([rollout.key for rollout in rollouts])
        file = self.parts_folder / f"{name}.parquet"
        with internal.lock(self.futures.rollouts_file):
            earlier = next(self.provenances(), None)
            if earlier:
                _identity(earlier).require_same(_identity(provenance), self.path)
            kit.write_table(file, [rollouts_table(rollouts)], internal.ROLLOUTS_SCHEMA, provenance)

    def damaged_files(self) -> list[Path]:
        return [file for file in self.files() if _is_damaged(file)]

    def set_damaged_aside(self) -> None:
        """Move away the files that are cut short or damaged, so that they are made again."""
        if self.damaged_files():
            with internal.lock(self.futures.rollouts_file):
                for file in self.damaged_files():
                    internal.set_aside(file)

    def drop_joined(self) -> None:
        """Remove from the parts the rollouts that the finished tables hold."""
        joined: set[RolloutKey] = set()
        for file in (self.futures.rollouts_file, self.choices_file):
            if file.exists() and self.parts():
                joined.update(_keys_of(internal.read_parquet(file, RolloutKey._fields)))
        for file in self.parts():
            table = internal.read_parquet(file)
            is_new = [key not in joined for key in _keys_of(table)]
            if not any(is_new):
                file.unlink()
            elif not all(is_new):
                provenance = internal.read_provenance(file)
                assert provenance
                kit.write_table(file, [table.filter(is_new)], internal.ROLLOUTS_SCHEMA, provenance)
        if self.parts_folder.is_dir() and not self.parts():
            internal.remove_paths([self.parts_folder])


def _is_damaged(file: Path) -> bool:
    try:
        return internal.is_damaged_parquet(file) and file.exists()
    except FileNotFoundError:  # Another process has just joined this part to the tables.
        return False


def _keys_of(table: pa.Table) -> list[RolloutKey]:
    return [RolloutKey(**row) for row in table.select(RolloutKey._fields).to_pylist()]


def _identity(provenance: kit.Provenance) -> kit.Provenance:
    settings = {name: provenance.settings.get(name) for name in IDENTITY}
    return kit.Provenance(format="rollouts", settings=settings, observed=_KNOWN_LATER)


class FolderContents:
    """What a folder held at one moment, by document."""

    def __init__(self, folder: RolloutFolder) -> None:
        self._tables: dict[str, list[pa.Table]] = defaultdict(list)
        self._parts: dict[str, list[pa.Table]] = defaultdict(list)
        self.reported_documents: set[str] = set()
        """The documents of rollouts.parquet."""
        if not folder.files():
            return
        with internal.lock(folder.futures.rollouts_file):
            if folder.futures.rollouts_file.exists():
                _read_by_document(folder.futures.rollouts_file, self._tables)
            self.reported_documents = set(self._tables)
            if folder.choices_file.exists():
                _read_by_document(folder.choices_file, self._tables)
            for part in folder.parts():
                _read_by_document(part, self._parts)

    @property
    def documents(self) -> set[str]:
        return {*self._tables, *self._parts}

    def in_tables(self, document: str) -> RolloutsByKey:
        """Return a document's rollouts in the finished tables."""
        return _rollouts_of(self._tables.get(document, []))

    def in_parts(self, document: str) -> RolloutsByKey:
        """Return a document's rollouts that have yet to join those tables."""
        return _rollouts_of(self._parts.get(document, []))


def _read_by_document(file: Path, tables: dict[str, list[pa.Table]]) -> None:
    """Add a file's rows to `tables`. They stay in Arrow, where a token takes four bytes."""
    table = internal.read_parquet(file)
    start = 0
    for document, rows in groupby(table["document"].to_pylist()):
        length = len(list(rows))
        tables[document].append(table.slice(start, length))
        start += length


def _rollouts_of(tables: list[pa.Table]) -> RolloutsByKey:
    rollouts = [SavedRollout(**row) for table in tables for row in table.to_pylist()]
    return {rollout.key: rollout for rollout in rollouts}
