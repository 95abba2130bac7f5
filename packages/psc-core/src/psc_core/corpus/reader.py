"""Prompts and corpora: from the rows of a user's table to documents, with ids and groups."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from functools import cached_property
from itertools import repeat
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa

from psc_core.base.errors import PscError
from psc_core.corpus.document import Document
from psc_core.corpus.finish_reasons import FINISH_FIELDS
from psc_core.corpus.grouping import GroupColumn, Membership, RowKeys, group_rows
from psc_core.corpus.labels import RESULT_COLUMNS, Labels
from psc_core.corpus.messages import REASONING_FIELDS
from psc_core.corpus.rows import PSC_COLUMNS, RowReader
from psc_core.corpus.shots import Outline
from psc_core.io.digests import digest
from psc_core.io.table_reader import Record, Row, Text, check_row, read_rows

CORPUS_SCHEMA = pa.schema(
    {
        "id": pa.string(),
        "prompt": pa.string(),
        "completion": pa.string(),
        "finished": pa.bool_(),
        "prompt_ids": pa.list_(pa.int32()),
        "completion_ids": pa.list_(pa.int32()),
    }
)


class Item(Record):
    """A chunk of web text, or any other text with an id."""

    id: str = ""
    text: Text


def read_items(path: str | PathLike[str], column: str) -> Iterator[Item]:
    """The texts in one column of a table, with their ids."""
    path = Path(path)
    column = column.strip().lower()
    ids = _Ids(path)
    for number, row in read_rows(path, [column]):
        if row[column] is None:
            raise PscError(f"{path}, row {number}, column {column!r} is empty.")
        item = check_row(Item, {"id": row.get("id"), "text": row[column]}, path, number)
        yield Item(id=ids.assign(item.id, number, item.text), text=item.text)


def read_corpus(path: str | PathLike[str], column: str = "prompt") -> Iterator[Document]:
    """The documents of a corpus: each completion, or each assistant message of a conversation."""
    for documents in Corpus(path, column):
        yield from documents


class _ParsedRow(NamedTuple):
    number: int
    cells: Row
    documents: list[Document]
    ids: list[str]
    """The id that each of the documents is to have."""


class Corpus:
    """A user's table, as a list of documents for each row. It is read anew on every pass.

    With `prompts`, a row is one document whose response has yet to be written. `group` names a
    column that says which rows belong together. A few-shot example's response is no document.
    The `stored_labels` of a store that exists keep their names, even if psc has since taken one.
    """

    def __init__(
        self,
        path: str | PathLike[str],
        column: str = "prompt",
        prompts: bool = False,
        group: str | None = None,
        stored_labels: Collection[str] = (),
    ) -> None:
        self.path = Path(path)
        self._group_column = GroupColumn(group, self.path) if group else None
        self._prompts = prompts
        self._reader = RowReader(self.path, column.strip().lower(), prompts)
        columns = {self._reader.column, *PSC_COLUMNS}
        if prompts:
            # Under its own name, such a label would pass for a fact about the new response.
            taken = {*columns, "prompt", *REASONING_FIELDS, *FINISH_FIELDS}
            self._labels = Labels(self.path, columns - {"completion"}, taken)
        else:
            columns |= {"reasoning", "reasoning_content"}
            self._labels = Labels(self.path, columns, RESULT_COLUMNS - set(stored_labels))

    @cached_property
    def _memberships(self) -> list[Membership]:
        """Where each row belongs. This first pass also finds any bad row, and the labels' types."""
        rows = []
        for row in self._parsed_rows(shots=repeat(0)):
            self._labels.learn(row.cells)
            if self._group_column:
                self._group_column.read(row.cells, row.number)
            last = row.documents[-1]
            messages = last.messages
            system = [message["content"] for message in messages if message["role"] == "system"]
            keys = RowKeys(
                id=row.ids[-1],
                id_is_given=row.cells.get("id") is not None,
                system=digest(system) if self._group_column else "",
                outline=Outline.of(messages),
                group=last.group,
            )
            rows.append(keys)
        return group_rows(rows, self._group_column)

    @property
    def labels(self) -> Labels:
        _ = self._memberships  # The first pass learns them.
        return self._labels

    def remarks(self) -> list[str]:
        """What the user should know of how the rows were grouped."""
        remarks = []
        with_shots = sum(membership.shots > 0 for membership in self._memberships)
        if with_shots:
            remarks.append(
                f"{with_shots:,} conversations open with exchanges that many of them share. Those "
                "are taken for few-shot examples, which the model reads, but which are no "
                "examples and decide no group."
            )
        if self._group_column:
            values = len(set(self._group_column.values()))
            groups = len({membership.group for membership in self._memberships})
            if groups < values:
                remarks.append(
                    f"The {values:,} values of {self._group_column.name!r} make {groups:,} groups, "
                    "since the samples and turns of one prompt stay together."
                )
        return remarks

    def __iter__(self) -> Iterator[list[Document]]:
        shots = (0 if self._prompts else membership.shots for membership in self._memberships)
        for membership, row in zip(self._memberships, self._parsed_rows(shots), strict=True):
            shared: Row = {"labels": self._labels.of(row.cells)}
            if not self._prompts:  # `psc generate` passes on only the groups that were given.
                shared["group"] = membership.group
            yield [
                document.model_copy(update=shared | {"id": document_id})
                for document, document_id in zip(row.documents, row.ids, strict=True)
            ]

    def _parsed_rows(self, shots: Iterable[int]) -> Iterator[_ParsedRow]:
        """Each row's documents, without as many of its first responses as it has `shots`."""
        ids = _Ids(self.path)
        rows = read_rows(self.path, *self._reader.layouts)
        for (number, raw_cells), shot_count in zip(rows, shots, strict=False):
            cells = self._reader.with_psc_names(raw_cells)
            try:
                documents = self._reader.documents(cells, number)
            except ValueError as error:
                raise PscError(f"{self.path}, row {number}: {error}.") from None
            if shot_count:
                documents = [
                    document.model_copy(update={"turn": document.turn - shot_count})
                    for document in documents
                    if document.turn >= shot_count
                ]
            last = documents[-1]
            row_id = ids.assign(last.id, number, *self._naming_content(last))
            if len(documents) == 1:
                yield _ParsedRow(number, cells, documents, [row_id])
            else:
                turn_ids = [f"{row_id}~t{document.turn}" for document in documents]
                turn_ids = [ids.assign(name, number) for name in turn_ids]
                yield _ParsedRow(number, cells, documents, turn_ids)

    def _naming_content(self, document: Document) -> list[Any]:
        """What a row without an id is named after, given its last document."""
        content: list[Any] = [document.prompt]
        if not self._prompts:
            content.append(document.completion)
        if document.history:
            content.append(document.history)
        return content


class _Ids:
    """Keeps given ids distinct, and names the other rows after their content."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._seen: Counter[str] = Counter()

    def assign(self, given: str, number: int, *content: Any) -> str:
        name = given or digest(*content)[:12]
        self._seen[name] += 1
        if self._seen[name] == 1:
            return name
        if given:
            raise PscError(f"{self._path}, row {number}: an earlier row has the id {given!r} too.")
        return f"{name}~{self._seen[name]}"
