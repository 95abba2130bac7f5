"""A user's labels: found by their names, and joined from her table to a store's examples."""

from collections.abc import Collection
from pathlib import Path

import pyarrow as pa

from psc_core import Example, PscError, Store, kit

_KEYS = {"example": "example", "id": "document", "group": "group"}
"""The columns that a table may be keyed by, the first that it has, with the store's names."""


class _Key(kit.Record):
    key: str


def find_label(name: str, labels: Collection[str]) -> str | None:
    """The label that a user means by a name, with or without the `label_` that psc may add."""
    by_spelling = {kit.label_spelling(label): label for label in labels}
    name = kit.label_spelling(name).lower()
    for spelling in (name, f"label_{name}", name.removeprefix("label_")):
        if spelling in by_spelling:
            return by_spelling[spelling]
    return None


def require_label(name: str, labels: Collection[str], other_choices: Collection[str] = ()) -> str:
    label = find_label(name, labels)
    if label is None:
        raise kit.unknown("label", name.lower(), [*labels, *other_choices])
    return label


def read_label_rows(path: Path) -> tuple[str, pa.Schema, dict[str, kit.Row]]:
    """The file of `--labels`: the column that names its rows, its labels, and its rows by name."""
    rows = list(kit.read_rows(path, *([name] for name in _KEYS)))
    key = next(name for name in _KEYS if name in rows[0][1])
    types = kit.Labels(path, _KEYS, ())
    for _, row in rows:
        types.learn(row)
    labels_by_name: dict[str, kit.Row] = {}
    for number, row in rows:
        if row.get(key) is None:
            raise PscError(f"{path}, row {number}, column {key!r} is empty.")
        name = kit.check_row(_Key, {"key": row[key]}, path, number).key
        labels = types.of(row)
        earlier = labels_by_name.setdefault(name, labels)
        if earlier is not labels and _classes_of(earlier) != _classes_of(labels):
            raise PscError(f"{path}, row {number}: the {key} {name!r} has other labels above.")
    return key, types.schema, labels_by_name


def _classes_of(labels: kit.Row) -> list[str]:
    return [kit.label_key(value) for value in labels.values()]


class LabelTable:
    """The file of `--labels`, joined to a store."""

    def __init__(self, path: Path, store: Store) -> None:
        self.key, self.schema, self._rows = read_label_rows(path)
        column = _KEYS[self.key]
        self._held = set(store.rows([column])[column].to_pylist())
        matched = len(self._rows.keys() & set(map(self._name, self._held)))
        if not matched:
            raise PscError(
                f"None of the {len(self._rows):,} rows of {path} matches one of the "
                f"{len(self._held):,} {column}s of {store.path}. Its {self.key} is such as "
                f"{next(iter(self._rows))!r}, and the store's such as {min(self._held)!r}."
            )
        self.remarks = []
        if unmatched := len(self._rows) - matched:
            self.remarks.append(
                f"{unmatched:,} of the {len(self._rows):,} rows of {path.name} match no example."
            )

    def _name(self, held: str) -> str:
        """A conversation's id stands for all its turns. That of a response is its alone."""
        name = held
        while self.key == "id" and name not in self._rows and "~" in name:
            name = name.rpartition("~")[0]
        return held if name in self._held else name

    def of(self, example: Example) -> kit.Row:
        name = self._name(example[_KEYS[self.key]])
        return self._rows.get(name) or dict.fromkeys(self.schema.names)
