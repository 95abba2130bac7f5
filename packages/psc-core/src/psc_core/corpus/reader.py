"""Prompts and corpora: from the rows of a user's table to documents, with ids and groups."""

from collections import Counter
from collections.abc import Iterator
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa

from psc_core.base.errors import PscError
from psc_core.corpus.document import Document
from psc_core.corpus.finish_reasons import FINISH_FIELDS
from psc_core.corpus.groups import find_groups, prompt_key
from psc_core.corpus.labels import RESULT_COLUMNS, Labels
from psc_core.corpus.messages import REASONING_FIELDS
from psc_core.corpus.rows import PSC_COLUMNS, RowReader
from psc_core.corpus.transcripts import first_prompt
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
    cells: Row
    documents: list[Document]
    ids: list[str]
    """The id that each of the documents is to have."""


class Corpus:
    """A user's table, as a list of documents for each row. It is read anew on every pass.

    With `prompts`, a row is one document whose response has yet to be written.
    """

    def __init__(self, path: str | PathLike[str], column: str = "prompt", prompts: bool = False):
        self.path = Path(path)
        self._prompts = prompts
        self._reader = RowReader(self.path, column.strip().lower(), prompts)
        columns = {self._reader.column, *PSC_COLUMNS}
        if prompts:
            # Under its own name, such a label would pass for a fact about the new response.
            taken = {*columns, "prompt", *REASONING_FIELDS, *FINISH_FIELDS}
            self._labels = Labels(self.path, columns - {"completion"}, taken)
        else:
            columns |= {"reasoning", "reasoning_content"}
            self._labels = Labels(self.path, columns, RESULT_COLUMNS)

    @cached_property
    def _groups(self) -> list[str]:
        """The group of each row. This first pass also finds any bad row, and the labels' types."""
        keys = []
        given_groups = []
        for row in self._parsed_rows():
            self._labels.learn(row.cells)
            last = row.documents[-1]
            prompt = prompt_key(first_prompt(last.messages))
            joins_by_id = row.cells.get("id") is not None or not prompt
            keys.append((row.ids[-1] if joins_by_id else "", prompt))
            given_groups.append(last.group)
        groups = zip(given_groups, find_groups(keys), strict=True)
        return [given or derived for given, derived in groups]

    @property
    def labels(self) -> Labels:
        _ = self._groups  # The first pass learns them.
        return self._labels

    def __iter__(self) -> Iterator[list[Document]]:
        for group, row in zip(self._groups, self._parsed_rows(), strict=True):
            shared: Row = {"labels": self._labels.of(row.cells)}
            if not self._prompts:  # `psc generate` passes on only the groups that were given.
                shared["group"] = group
            yield [
                document.model_copy(update=shared | {"id": document_id})
                for document, document_id in zip(row.documents, row.ids, strict=True)
            ]

    def _parsed_rows(self) -> Iterator[_ParsedRow]:
        ids = _Ids(self.path)
        for number, raw_cells in read_rows(self.path, *self._reader.layouts):
            cells = self._reader.with_psc_names(raw_cells)
            try:
                documents = self._reader.documents(cells, number)
            except ValueError as error:
                raise PscError(f"{self.path}, row {number}: {error}.") from None
            last = documents[-1]
            row_id = ids.assign(last.id, number, *self._naming_content(last))
            if len(documents) == 1:
                yield _ParsedRow(cells, documents, [row_id])
            else:
                turn_ids = [f"{row_id}~t{document.turn}" for document in documents]
                yield _ParsedRow(cells, documents, [ids.assign(name, number) for name in turn_ids])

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
