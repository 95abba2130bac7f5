"""The two tables of each shard of a store: its examples, and its documents.

A document's prompt, tokens and text are stored once, however many examples it has. The column
`source` of an example is the row of its document.
"""

from collections.abc import Collection, Iterator, Sequence
from itertools import groupby
from operator import attrgetter, itemgetter
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from psc_core.base.errors import damaged
from psc_core.corpus.groups import prompt_key
from psc_core.io.parquet import read_parquet, reading_parquet, write_parquet
from psc_core.io.table_reader import Row
from psc_core.io.tensors import shard_file
from psc_core.model.boundaries import Boundary
from psc_core.store.example import Example
from psc_core.text.sections import Section

PLACE_IN_CORPUS = pa.schema({"section": pa.string(), "turn": pa.int32(), "group": pa.string()})
COLUMNS = pa.schema(
    [
        ("example", pa.string()),
        ("document", pa.string()),
        ("paragraph", pa.int32()),
        ("split", pa.string()),
        ("position", pa.int32()),
        ("end", pa.int32()),
        ("reference", pa.string()),
        ("repeats", pa.bool_()),
        ("prompt", pa.string()),
        ("previous", pa.string()),
        ("tokens", pa.list_(pa.int32())),
        ("finished", pa.bool_()),
        ("x", pa.float64()),
        ("targets", pa.list_(pa.struct({"condition": pa.string(), "reference": pa.string()}))),
        ("shard", pa.int32()),
        ("row", pa.int32()),
        *PLACE_IN_CORPUS,
    ]
)
"""The columns that `Store.rows` can give, besides the labels."""

_EXAMPLE_COLUMNS = [column for column in COLUMNS if column.name not in ("prompt", "tokens")]
_EXAMPLES = pa.schema([*_EXAMPLE_COLUMNS, ("seen", pa.int32()), ("source", pa.int32())])
_DOCUMENTS = pa.schema([*map(COLUMNS.field, ("document", "prompt", "tokens")), ("text", "string")])
_SECTIONS = pa.field(
    "section_spans",
    pa.list_(pa.struct({"name": pa.string(), "start": pa.int32(), "end": pa.int32()})),
)


class StoredBoundaries(NamedTuple):
    """Where a stored document was divided."""

    document: str
    tokens: Sequence[int]
    boundaries: list[Boundary]


class Shards:
    """Reads and writes the tables of one store's shards, in the current format."""

    def __init__(self, folder: Path, count: int, labels: Sequence[str]) -> None:
        self.folder = folder
        self.count = count
        self.labels = labels

    def examples_file(self, shard: int) -> Path:
        return shard_file(self.folder, shard, "parquet")

    def documents_file(self, shard: int) -> Path:
        return shard_file(self.folder / "documents", shard, "parquet")

    def files(self, shard: int) -> list[Path]:
        return [self.examples_file(shard), self.documents_file(shard)]

    def label_schema(self) -> pa.Schema:
        if not self.labels:
            return pa.schema([])
        with reading_parquet(self.documents_file(0)) as file:
            return pa.schema([file.schema_arrow.field(name) for name in self.labels])

    def columns(self, shard: int, names: Collection[str], split: str) -> pa.Table:
        """A table with a row for each example of a split, and at least the named columns."""
        of_examples = {name for name in names if name in _EXAMPLES.names}
        of_documents = sorted(set(names) - of_examples)
        of_examples |= {"split", "source"}
        if "previous" in of_examples:
            of_examples.add("reference")
        table = self._read_examples(shard, sorted(of_examples))
        table = rows_of_split(table, split)
        if of_documents:
            documents = read_columns(self.documents_file(shard), of_documents)
            for name in of_documents:
                table = table.append_column(name, documents[name].take(table["source"]))
        return table

    def documents(self, shard: int, rows: Collection[int] | None) -> Iterator[list[Example]]:
        """The examples of each document, or only of the documents that have one of the `rows`."""
        records = self._read_examples(shard, _EXAMPLES.names).to_pylist()
        documents = self._read_documents(shard)
        for source, members in groupby(records, itemgetter("source")):
            document_records = list(members)
            if rows is None or any(record["row"] in rows for record in document_records):
                [document] = documents.slice(source, 1).to_pylist()
                yield self._join(document_records, document)

    def boundaries(self, shard: int) -> Iterator[StoredBoundaries]:
        """The boundaries of each document. The store's other shards need not exist yet."""
        names = ["position", "end", "reference", "section", "source"]
        records = self._read_examples(shard, names).to_pylist()
        documents = read_columns(self.documents_file(shard), ["document", "tokens"]).to_pylist()
        for source, members in groupby(records, itemgetter("source")):
            boundaries = [
                Boundary(record["position"], record["end"], record["reference"], record["section"])
                for record in members
            ]
            document = documents[source]
            yield StoredBoundaries(document["document"], document["tokens"], boundaries)

    def prompt_keys(self) -> dict[str, str]:
        """By document, a hash of its prompt. Later turns have none: anyone may say "Go on"."""
        keys: dict[str, str] = {}
        for shard in range(self.count):
            documents = read_columns(self.documents_file(shard), ["document", "prompt"])
            for document in documents.to_pylist():
                keys[document["document"]] = prompt_key(document["prompt"])
            turns = self._read_examples(shard, ["document", "turn"])
            for document_id in turns.filter(pc.field("turn") > 0)["document"].to_pylist():
                keys[document_id] = ""
        return keys

    def write(self, shard: int, examples: Sequence[Example], labels: pa.Schema) -> None:
        """Write a shard's tables. The examples come last, so their file marks it as whole."""
        records: list[Row] = []
        documents: list[Row] = []
        # A probe's document has other tokens at each point of its curve.
        for _, members in groupby(examples, attrgetter("document", "prompt", "tokens")):
            document_examples = list(members)
            records += _example_records(document_examples, source=len(documents))
            documents.append(_document_record(document_examples[0]))
        columns = list(_DOCUMENTS)
        if _SECTIONS.name not in labels.names:
            columns.append(_SECTIONS)
        schema = pa.schema([*columns, *labels])
        write_parquet(self.documents_file(shard), pa.Table.from_pylist(documents, schema))
        write_parquet(self.examples_file(shard), pa.Table.from_pylist(records, _EXAMPLES))

    def _read_examples(self, shard: int, names: Sequence[str]) -> pa.Table:
        table = read_columns(self.examples_file(shard), names)
        if "previous" not in names:
            return table
        prompts = read_columns(self.documents_file(shard), ["prompt"])["prompt"].to_pylist()
        previous = pa.array(_previous_units(table, prompts), pa.string())
        return table.drop_columns("previous").append_column("previous", previous)

    def _read_documents(self, shard: int) -> pa.Table:
        file = self.documents_file(shard)
        names = [*_DOCUMENTS.names, *self.labels]
        # The sections are optional: a store may lack the column, or have a label of its name.
        with reading_parquet(file) as opened:
            if _SECTIONS.name in opened.schema_arrow.names and _SECTIONS.name not in names:
                names.append(_SECTIONS.name)
        return read_columns(file, names)

    def _join(self, records: list[Row], document: Row) -> list[Example]:
        """The examples of one document, from their rows and the document's row."""
        labels = {name: document[name] for name in self.labels}
        sections = []
        if _SECTIONS.name not in labels:
            sections = [Section(**span) for span in document.get(_SECTIONS.name) or ()]
        examples = []
        for record in records:
            del record["source"]
            example_id = record.pop("example")
            example = Example(
                id=example_id,
                prompt=document["prompt"],
                tokens=document["tokens"],
                text=document["text"] or "",
                sections=sections,
                labels=labels,
                **record,
            )
            examples.append(example)
        return examples


def read_columns(file: Path, names: Sequence[str]) -> pa.Table:
    table = read_parquet(file, names)
    missing = set(names) - set(table.column_names)
    if missing:
        raise damaged(file, f"it lacks the column {min(missing)}")
    return table


def rows_of_split(table: pa.Table, split: str) -> pa.Table:
    if split == "all":
        return table
    return table.filter(pc.field("split") == split)


def _example_records(examples: list[Example], source: int) -> Iterator[Row]:
    """The rows of one document's examples. `previous` is left out where it can be inferred."""
    inferred = examples[0].prompt
    for example in examples:
        record = {column.name: example[column.name] for column in _EXAMPLE_COLUMNS}
        record.update(seen=example.seen, source=source)
        if example.previous == inferred:
            record["previous"] = None
        yield record
        inferred = example.reference


def _document_record(example: Example) -> Row:
    return {
        "document": example.document,
        "prompt": example.prompt,
        "tokens": example.tokens,
        "text": example.text or None,
        _SECTIONS.name: [section._asdict() for section in example.sections],
        **example.labels,
    }


def _previous_units(examples: pa.Table, prompts: Sequence[str]) -> list[str]:
    """A null `previous` stands for the reference before it, or for the prompt if there is none."""
    units = []
    records = examples.select(["previous", "reference", "source"]).to_pylist()
    for source, members in groupby(records, itemgetter("source")):
        inferred = prompts[source]
        for record in members:
            units.append(inferred if record["previous"] is None else record["previous"])
            inferred = record["reference"]
    return units
