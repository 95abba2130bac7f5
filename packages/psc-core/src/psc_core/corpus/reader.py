"""Prompts and corpora: from the rows of a user's table to documents, with ids and groups."""

from collections import Counter
from collections.abc import Iterator
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import Any

import pyarrow as pa

from psc_core.base.errors import PscError
from psc_core.corpus.document import Document
from psc_core.corpus.finish_reasons import FINISH_FIELDS
from psc_core.corpus.groups import find_groups, prompt_key
from psc_core.corpus.labels import RESULT_COLUMNS, Labels
from psc_core.corpus.messages import REASONING_FIELDS
from psc_core.corpus.rows import OWN_COLUMNS, RowReader
from psc_core.corpus.transcripts import first_prompt
from psc_core.io.provenance import digest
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
    path, column = Path(path), column.strip().lower()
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


class Corpus:
    """A user's table, as a list of documents for each row. It is read anew on every pass.

    With `prompts`, a row is one document whose response has yet to be written.
    """

    def __init__(self, path: str | PathLike[str], column: str = "prompt", prompts: bool = False):
        self.path, self._prompts = Path(path), prompts
        self._reader = RowReader(self.path, column.strip().lower(), prompts)
        columns = {self._reader.column, *OWN_COLUMNS}
        if prompts:
            # Under its own name, such a label would pass for a fact about the new response.
            taken = {*columns, "prompt", *REASONING_FIELDS, *FINISH_FIELDS}
            self._labels = Labels(self.path, columns - {"completion"}, taken)
        else:
            columns |= {"reasoning", "reasoning_content"}
            self._labels = Labels(self.path, columns, RESULT_COLUMNS)

    @cached_property
    def _groups(self) -> list[str]:
        """The first pass, which finds any bad row and learns the labels' types too."""
        keys, given_groups = [], []
        for row, documents, ids in self._rows():
            self._labels.learn(row)
            key = prompt_key(first_prompt(documents[-1].messages))
            joins_by_id = row.get("id") is not None or not key
            keys.append((ids[-1] if joins_by_id else "", key))
            given_groups.append(documents[-1].group)
        groups = zip(given_groups, find_groups(keys), strict=True)
        return [given or derived for given, derived in groups]

    @property
    def labels(self) -> Labels:
        self._groups  # noqa: B018
        return self._labels

    def __iter__(self) -> Iterator[list[Document]]:
        for group, (row, documents, ids) in zip(self._groups, self._rows(), strict=True):
            shared: Row = {"labels": self._labels.of(row)}
            if not self._prompts:  # `psc generate` passes on only the groups that were given.
                shared["group"] = group
            yield [
                document.model_copy(update=shared | {"id": name})
                for document, name in zip(documents, ids, strict=True)
            ]

    def _rows(self) -> Iterator[tuple[Row, list[Document], list[str]]]:
        """Each row, with its documents and the ids that they are to have."""
        ids = _Ids(self.path)
        for number, cells in read_rows(self.path, *self._reader.layouts):
            row = self._reader.with_own_names(cells)
            try:
                documents = self._reader.documents(row, number)
            except ValueError as error:
                raise PscError(f"{self.path}, row {number}: {error}.") from None
            last = documents[-1]
            content: list[Any] = [last.prompt]
            if not self._prompts:
                content.append(last.completion)
            if last.history:
                content.append(last.history)
            name = ids.assign(last.id, number, *content)
            if len(documents) == 1:
                yield row, documents, [name]
            else:
                turns = [ids.assign(f"{name}~t{document.turn}", number) for document in documents]
                yield row, documents, turns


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
