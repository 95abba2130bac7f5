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
from psc_core.corpus.column_advice import column_advice, text_advice
from psc_core.corpus.columns import MODEL_COLUMN, PSC_COLUMNS, REASONING_COLUMNS, TextColumns
from psc_core.corpus.document import Document
from psc_core.corpus.finish_reasons import FINISH_FIELDS
from psc_core.corpus.grouping import GroupColumn, Membership, RowKeys, group_rows
from psc_core.corpus.labels import RESULT_COLUMNS, Labels
from psc_core.corpus.messages import REASONING_FIELDS
from psc_core.corpus.rows import row_documents
from psc_core.corpus.shots import Outline
from psc_core.corpus.sources import SourceReader
from psc_core.corpus.turn_ids import turn_id
from psc_core.corpus.writers import other_writer_remarks
from psc_core.io.digests import digest
from psc_core.io.table_reader import Record, Row, Text, check_fields
from psc_core.io.table_writer import read_provenance
from psc_core.io.text_rows import MissingColumnsError, missing_columns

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
    column = column.strip().lower()
    ids = _Ids()
    try:
        for _, where, row in SourceReader(path, column, prompts=True).rows([[column]]):
            if row[column] is None:
                raise PscError(f"{where}, column {column!r} is empty.")
            item = check_fields(Item, {"id": row.get("id"), "text": row[column]}, where)
            yield Item(id=ids.assign(item.id, where, item.text), text=item.text)
    except MissingColumnsError as error:
        raise PscError(f"{error}\n{text_advice(error.row)}") from None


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
    """A user's table, logs or data set, as a list of documents for each row, in flat memory.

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
        self._columns = TextColumns.named(column, prompts)
        self._source = SourceReader(path, self._columns.prompt, prompts)
        self.name = self._source.name
        """The file, folder or address, as the user spelt it."""
        self.path = Path(path)
        self._group_column = GroupColumn(group, self.name) if group else None
        self._prompts = prompts
        self._rows_by_writer = Counter[str]()
        columns = {self._columns.prompt, *PSC_COLUMNS}
        if prompts:
            # Under its own name, such a label would pass for a fact about the new response.
            taken = {*columns, "prompt", *REASONING_FIELDS, *FINISH_FIELDS}
            self._labels = Labels(self.path, columns - {"completion", "tool_calls"}, taken)
        else:
            columns.update(REASONING_COLUMNS)
            self._labels = Labels(self.path, columns, RESULT_COLUMNS - set(stored_labels))

    @cached_property
    def _memberships(self) -> list[Membership]:
        """Where each row belongs. This first pass also finds any bad row, and the labels' types."""
        rows = []
        for row in self._parsed_rows(shots=repeat(0)):
            self._labels.learn(row.cells)
            if isinstance(row.cells.get(MODEL_COLUMN), str):
                self._rows_by_writer[row.cells[MODEL_COLUMN]] += 1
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

    def cautions(self, reader: str) -> list[str]:
        """What bears on every result when the model `reader` reads these rows.

        That is whether another model wrote them, and what their importer has left out.
        """
        total = len(self._memberships)
        writer = self._recorded_writer()
        writers = {writer: total} if writer else self._rows_by_writer
        return [*other_writer_remarks(writers, total, reader), *self._source.source.remarks]

    def _recorded_writer(self) -> str | None:
        """The model with which `psc generate` wrote the table. A label may be of its prompts."""
        provenance = read_provenance(self.path) if self.path.is_file() else None
        model = provenance.settings.get("model") if provenance else None
        return model.get("name") if isinstance(model, dict) else None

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
        ids = _Ids()
        layouts = [*self._columns.layouts, *self._source.imported_layouts]
        try:
            rows = self._source.repeatable_rows(layouts)
            for row, shot_count in zip(rows, shots, strict=False):
                try:
                    cells = self._in_psc_layout(row.cells)
                    documents = row_documents(cells, self._columns, row.where, shot_count)
                except ValueError as error:
                    raise PscError(f"{row.where}: {error}.") from None
                names = ids.of_row(documents, row.where, self._prompts)
                yield _ParsedRow(row.number, cells, documents, names)
        except MissingColumnsError as error:
            raise PscError(f"{error}\n{column_advice(error.row, self._columns)}") from None

    def _in_psc_layout(self, cells: Row) -> Row:
        row = self._columns.with_psc_names(self._source.converted(cells))
        has_plain_text = self._columns.prompt in row and (self._prompts or "completion" in row)
        # A row whose cell of messages is empty has the right column, and gets another error.
        names = {self._columns.prompt, "messages", "conversations"}
        has_empty_cell = any(cells[name] is None for name in names & cells.keys())
        if row["messages"] is None and not has_plain_text and not has_empty_cell:
            raise missing_columns(self.name, self._columns.layouts, list(cells), cells)
        return row


def documents_of_row(row: Row) -> list[Document]:
    """The documents of one row in psc's layout, with their ids, but without group or labels."""
    columns = TextColumns.named("prompt", prompts=False)
    where = f"The row {row.get('id', '')}".strip()
    try:
        documents = row_documents(columns.with_psc_names(row), columns, where)
    except ValueError as error:
        raise PscError(f"{where}: {error}.") from None
    ids = _Ids().of_row(documents, where, prompts=False)
    return [
        document.model_copy(update={"id": document_id})
        for document, document_id in zip(documents, ids, strict=True)
    ]


class _Ids:
    """Keeps given ids distinct, and names the other rows after their content."""

    def __init__(self) -> None:
        self._seen: Counter[str] = Counter()

    def of_row(self, documents: list[Document], where: str, prompts: bool) -> list[str]:
        """The id of each of a row's documents. If there are several, each has its turn."""
        last = documents[-1]
        content: list[Any] = [last.prompt]
        if not prompts:
            content.append(last.completion)
        if last.history:
            content.append(last.history)
        row_id = self.assign(last.id, where, *content)
        if len(documents) == 1:
            return [row_id]
        return [self.assign(turn_id(row_id, document.turn), where) for document in documents]

    def assign(self, given: str, where: str, *content: Any) -> str:
        name = given or digest(*content)[:12]
        self._seen[name] += 1
        if self._seen[name] == 1:
            return name
        if given:
            raise PscError(f"{where}: an earlier row has the id {given!r} too.")
        return f"{name}~{self._seen[name]}"
