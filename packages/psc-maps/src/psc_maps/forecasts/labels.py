"""A user's labels, joined from their table to a store's examples."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from itertools import groupby
from pathlib import Path
from typing import Any

import pyarrow as pa

from psc_core import Example, PscError, Store, internal, kit

_KEY_COLUMNS = {"example": "example", "id": "document", "group": "group"}
"""The columns that may name a table's rows, in order of preference, with the store's names."""


class _Key(internal.Record):
    key: str


def read_label_rows(path: Path) -> tuple[str, pa.Schema, dict[str, internal.Row]]:
    """Read the file of `--labels`: the column that names its rows, its schema, its rows by name."""
    rows = list(kit.read_rows(path, *([name] for name in _KEY_COLUMNS)))
    _, first_row = rows[0]
    key = next(name for name in _KEY_COLUMNS if name in first_row)
    types = internal.Labels(path, _KEY_COLUMNS, ())
    for _, row in rows:
        types.learn(row)
    labels_by_name: dict[str, internal.Row] = {}
    for number, row in rows:
        if row.get(key) is None:
            raise PscError(f"{path}, row {number}, column {key!r} is empty.")
        name = internal.check_row(_Key, {"key": row[key]}, path, number).key
        labels = types.of(row)
        earlier = labels_by_name.setdefault(name, labels)
        if earlier is not labels and _classes_of(earlier) != _classes_of(labels):
            raise PscError(f"{path}, row {number}: the {key} {name!r} has other labels above.")
    return key, types.schema, labels_by_name


def _classes_of(labels: internal.Row) -> list[str]:
    return [internal.label_key(value) for value in labels.values()]


class LabelTable:
    """The file of `--labels`, joined to a store or a corpus at `source`.

    `ids_of` gives the ids that the source has in the column `example`, `document` or `group`.
    """

    def __init__(self, path: Path, ids_of: Callable[[str], set[str]], source: kit.Location) -> None:
        self.key, self.schema, self._rows = read_label_rows(path)
        self._column = _KEY_COLUMNS[self.key]
        self._stored_ids = ids_of(self._column)
        matched = len(self._rows.keys() & set(map(self._row_name, self._stored_ids)))
        if not matched:
            raise PscError(
                f"None of the {len(self._rows):,} rows of {path} matches one of the "
                f"{len(self._stored_ids):,} {self._column}s of {source}. Its {self.key} is "
                f"such as {next(iter(self._rows))!r}, and theirs such as "
                f"{min(self._stored_ids)!r}."
            )
        self.remarks = []
        unmatched = len(self._rows) - matched
        if unmatched:
            self.remarks.append(
                f"{unmatched:,} of the {len(self._rows):,} rows of {path.name} match no example."
            )

    def _row_name(self, stored_id: str) -> str:
        """Return the name of the table's row for an id of the store.

        A conversation's id stands for all its turns, whose ids add `~` and a suffix to it. The id
        of a response that the store holds stands for that response alone.
        """
        if self.key != "id":
            return stored_id
        name = stored_id
        while name not in self._rows and "~" in name:
            name, _, _ = name.rpartition("~")
        return stored_id if name in self._stored_ids else name

    def labels_of(self, example: Mapping[str, Any]) -> internal.Row:
        """Return the example's labels, which are all None if the table has no row for it."""
        name = self._row_name(example[self._column])
        return self._rows.get(name) or dict.fromkeys(self.schema.names)


def stored_ids(store: Store, column: str) -> set[str]:
    return set(store.rows([column])[column].to_pylist())


class LabelledStore:
    """A store whose examples also have the labels of `--labels`, in place of any namesakes."""

    def __init__(self, store: Store, labels_file: kit.Location | None) -> None:
        self.store = store
        self._table = None
        if labels_file:
            self._table = LabelTable(Path(labels_file), partial(stored_ids, store), store.path)
        fields = {field.name: field for field in store.labels}
        self.remarks: list[str] = []
        if self._table:
            fields |= {field.name: field for field in self._table.schema}
            self.remarks = self._table.remarks
        self.schema = pa.schema(fields.values())
        """The names and types of all the labels."""

    def is_by_example(self, label: str) -> bool:
        """Return whether a label is of single boundaries, and not of whole responses."""
        return self._key_of(label) == "example"

    def is_by_group(self, label: str) -> bool:
        return self._key_of(label) == "group"

    def _key_of(self, label: str) -> str | None:
        """Return the column that names the label's rows in `--labels`, if it comes from there."""
        table = self._table
        return table.key if table and label in table.schema.names else None

    def documents(self) -> Iterator[list[Example]]:
        """Yield the examples of each document, in the store's order."""
        for shard in self.store.shards:
            examples = map(self._with_labels, self.store.examples(shard))
            for _, of_document in groupby(examples, lambda example: example.document):
                yield list(of_document)

    def _with_labels(self, example: Example) -> Example:
        if not self._table:
            return example
        return replace(example, labels={**example.labels, **self._table.labels_of(example)})
