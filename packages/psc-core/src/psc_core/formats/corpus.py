"""Prompts and corpora: their rows, their ids, and which split a document is in."""

import json
from collections import Counter
from collections.abc import Iterator
from os import PathLike
from pathlib import Path
from typing import Annotated, Any

import pyarrow as pa
from pydantic import BeforeValidator, NonNegativeInt

from psc_core.contracts.errors import PscError
from psc_core.formats.provenance import digest
from psc_core.formats.table_reader import Record, Row, Text, check_row, read_rows

SPLITS = ("train", "validation", "test")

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


def _list_in_a_cell(value: Any) -> Any:
    return json.loads(value) if isinstance(value, str) else value


_Tokens = Annotated[list[NonNegativeInt], BeforeValidator(_list_in_a_cell)]


class Document(Record):
    """A prompt and the model's response."""

    id: str = ""
    prompt: Text = ""
    completion: Text = ""
    finished: bool = True
    """False if the response was cut off, which makes its last paragraph no example."""
    templated: bool = False
    """True if `prompt` already holds the chat template."""
    prompt_ids: _Tokens | None = None
    completion_ids: _Tokens | None = None


class Item(Record):
    """A prompt, or a chunk of web text."""

    id: str = ""
    text: Text


class _Published(Record):
    """A row as the ParaScopes authors publish it: the templated prompt, then each paragraph."""

    split: Annotated[list[Text], BeforeValidator(_list_in_a_cell)]


def split_of(document: str, held_out: float = 0.1) -> str:
    """The split of a document id. `held_out` is the share of test, and again of validation."""
    place = int(digest(document.partition("~")[0]), 16) / 16**16
    return "test" if place < held_out else "validation" if place >= 1 - held_out else "train"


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
    """The documents of a corpus, ours or the authors' published `split` and `split_text` tables."""
    path, column = Path(path), column.strip().lower()
    ids = _Ids(path)
    for number, row in read_rows(path, [column, "completion"], ["split_text"], ["id", "split"]):
        if "completion" in row and column in row:
            row["prompt"] = row[column]
        else:
            row = _from_published(row, path, number)
        document = check_row(Document, row, path, number)
        name = ids.assign(document.id, number, document.prompt, document.completion)
        yield document.model_copy(update={"id": name})


def _from_published(row: Row, path: Path, number: int) -> Row:
    pieces = check_row(_Published, {"split": row.get("split_text", row.get("split"))}, path, number)
    return {
        "id": row.get("id", row.get("index")),
        "prompt": "".join(pieces.split[:1]),
        "completion": "".join(pieces.split[1:]),
        "templated": True,
    }


class _Ids:
    """Keeps given ids distinct, and names the other rows after their content."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._seen: Counter[str] = Counter()

    def assign(self, given: str, number: int, *content: str) -> str:
        name = given or digest(*content)[:12]
        self._seen[name] += 1
        if self._seen[name] == 1:
            return name
        if given:
            raise PscError(f"{self._path}, row {number}: an earlier row has the id {given!r} too.")
        # `split_of` ignores what follows the tilde, so copies cannot leak from train to test.
        return f"{name}~{self._seen[name]}"
