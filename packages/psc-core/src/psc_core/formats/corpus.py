"""Prompts and corpora: from the rows of a user's table to documents, with ids and groups."""

from collections import Counter
from collections.abc import Iterator
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import Annotated, Any

import pyarrow as pa

from psc_core.contracts.document import Document, InCell
from psc_core.contracts.errors import PscError
from psc_core.formats.groups import find_groups, prompt_key
from psc_core.formats.labels import RESULT_COLUMNS, Labels
from psc_core.formats.provenance import digest
from psc_core.formats.table_reader import Record, Row, Text, check_row, read_rows
from psc_core.text.transcripts import REASONING_FIELDS, first_prompt, last_prompt, read_messages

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
_CONVERSATION = ("messages", "conversations")
_CONTEXT = ("id", "group", "system", "templated", "template_options", "tools", "split_text")
_RESPONSE = ("completion", "finished", "server_error", "prompt_ids", "completion_ids")


class Item(Record):
    """A chunk of web text, or any other text with an id."""

    id: str = ""
    text: Text


class _Extras(Record):
    split_text: Annotated[list[Text], InCell] = []
    """As the ParaScopes authors publish a document: the templated prompt, then each paragraph."""
    tools: Annotated[list[Any], InCell] = []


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
        self.path, self._column, self._prompts = Path(path), column.strip().lower(), prompts
        own = {self._column, *_CONVERSATION, *_CONTEXT, *_RESPONSE}
        if prompts:
            self._labels = Labels(
                self.path, own - {"completion"}, {*own, "prompt", *REASONING_FIELDS}
            )
        else:
            self._labels = Labels(
                self.path, own | {"reasoning", "reasoning_content"}, RESULT_COLUMNS
            )

    @cached_property
    def _groups(self) -> list[str]:
        """The first pass, which finds any bad row and learns the labels' types too."""
        keys, given = [], []
        for row, documents in self._rows():
            self._labels.learn(row)
            last = documents[-1]
            key = prompt_key(first_prompt(last.messages))
            keys.append((last.id if row.get("id") is not None or not key else "", key))
            given.append(last.group)
        return [own or found for own, found in zip(given, find_groups(keys), strict=True)]

    @property
    def labels(self) -> Labels:
        self._groups  # noqa: B018
        return self._labels

    def __iter__(self) -> Iterator[list[Document]]:
        for group, (row, documents) in zip(self._groups, self._rows(), strict=True):
            # `psc generate` passes on only the groups that were given.
            shared = {"labels": self._labels.of(row)} | ({} if self._prompts else {"group": group})
            yield [one.model_copy(update=shared) for one in documents]

    def _rows(self) -> Iterator[tuple[Row, list[Document]]]:
        first = [self._column] if self._prompts else [self._column, "completion"]
        layouts = first, *([name] for name in (*_CONVERSATION, "split_text")), ["id", "split"]
        ids = _Ids(self.path)
        for number, row in read_rows(self.path, *layouts):
            if not any(row.keys() >= set(layout) for layout in layouts[:3]):
                row["split_text"] = row.get("split_text") or row.pop("split", None)
                row["id"] = row["id"] if "id" in row else row.pop("index", None)
            try:
                documents = self._documents(row, number)
            except ValueError as error:
                raise PscError(f"{self.path}, row {number}: {error}.") from None
            last = documents[-1]
            content = [last.prompt] + [last.completion] * (not self._prompts)
            name = ids.assign(last.id, number, *content, *[last.history] * bool(last.history))
            names = [f"{name}~t{one.turn}" for one in documents] if documents[1:] else [name]
            for own in names if documents[1:] else ():
                ids.assign(own, number)
            yield (
                row,
                [one.model_copy(update={"id": n}) for one, n in zip(documents, names, strict=True)],
            )

    def _documents(self, row: Row, number: int) -> list[Document]:
        fields = {key: row.get(key) for key in _CONTEXT + (() if self._prompts else _RESPONSE)}
        if not self._prompts:
            fields["reasoning"] = row.get("reasoning") or row.get("reasoning_content")
        prompt = row.get(self._column)
        said = next((row[key] for key in _CONVERSATION if row.get(key) is not None), None)
        if isinstance(prompt, list) and all(isinstance(one, dict) for one in prompt):
            replies = fields.pop("completion") if isinstance(fields.get("completion"), list) else []
            said, prompt = [*prompt, *(replies or [])], None
        paired = prompt is not None and (self._prompts or "completion" in row)
        extras = check_row(_Extras, fields, self.path, number)
        if extras.split_text and not paired:
            prompt, fields["templated"] = extras.split_text[0], True
            fields["completion"] = None if self._prompts else "".join(extras.split_text[1:])
        elif said is None and prompt is None and (self._prompts or "completion" not in row):
            column = next(key for key in (self._column, *_CONVERSATION, "split_text") if key in row)
            raise PscError(f"{self.path}, row {number}, column {column!r} is empty.")

        def document(**own: Any) -> Document:
            found = check_row(Document, fields | own, self.path, number)
            return found.prompted(None, {"tools": extras.tools}) if extras.tools else found

        if paired or said is None:
            return [document(prompt=prompt)]
        messages = read_messages(said)
        turns = [place for place, one in enumerate(messages) if one["role"] == "assistant"]
        answered = len(messages) - 1 in turns
        if self._prompts and (answered or not messages):
            raise ValueError("the messages of a prompt must end with one of the user or a tool")
        written = fields.get("completion") is not None or fields.get("finished") is not None
        if self._prompts or (written and "completion" in row and not answered):
            return [document(prompt=last_prompt(messages), history=messages, turn=len(turns))]
        if not turns:
            raise ValueError("the conversation has no assistant message")
        documents = []
        for turn, place in enumerate(turns):
            history, response = messages[:place], messages[place]
            # The row's columns about a response are about its last one.
            own: Row = {} if place == turns[-1] else dict.fromkeys((*_RESPONSE, "reasoning"))
            own["completion"] = response["content"]
            if "reasoning_content" in response:
                own["reasoning"] = response["reasoning_content"]
            documents.append(
                document(prompt=last_prompt(history), history=history, turn=turn, **own)
            )
        return documents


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
