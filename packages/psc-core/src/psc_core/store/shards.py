"""The two tables of each shard of a store: its examples, and its documents.

A document's prompt, tokens and text are stored once, however many examples it has. The column
`source` of an example is the row of its document. The example of a unit that was cut short is kept
in its document's row, so that the table of examples holds only whole units.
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
from psc_core.store.token_columns import TokenLists, as_arrays, ends_of, lengths_of, write_documents
from psc_core.text.calls import ToolCall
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
_SPANS = pa.list_(pa.struct({"name": pa.string(), "start": pa.int32(), "end": pa.int32()}))
_SECTIONS = pa.field("section_spans", _SPANS)
_CALLS = pa.field("call_spans", _SPANS)
_TOKEN_LENGTHS = pa.field("token_lengths", pa.list_(pa.int32()))
CUT_UNIT = "cut_unit"
_CUT_EXAMPLE = pa.field(CUT_UNIT, pa.struct(_EXAMPLES))
_OPTIONAL = (_SECTIONS, _CALLS, _TOKEN_LENGTHS, _CUT_EXAMPLE)
"""The columns of documents that a store may lack, or have a label in place of."""


class StoredBoundaries(NamedTuple):
    """Where a stored document was divided."""

    document: str
    tokens: Sequence[int]
    boundaries: list[Boundary]


class Shards:
    """Reads and writes the tables of one store's shards, in the current format."""

    def __init__(
        self, folder: Path, count: int, labels: Sequence[str], with_cut_units: bool = False
    ) -> None:
        self.with_cut_units = with_cut_units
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
        of_examples = (set(names) & {*_EXAMPLES.names, CUT_UNIT}) - {*self.labels}
        of_documents = sorted(set(names) - of_examples)
        of_examples |= {"split", "source"}
        if "previous" in of_examples:
            of_examples.add("reference")
        table = self._read_examples(shard, sorted(of_examples))
        table = rows_of_split(table, split)
        if CUT_UNIT in self.labels:
            table = table.drop_columns(CUT_UNIT)
        if of_documents:
            documents = read_columns(self.documents_file(shard), of_documents)
            for name in of_documents:
                table = table.append_column(name, documents[name].take(table["source"]))
        return table

    def documents(self, shard: int, rows: Collection[int] | None) -> Iterator[list[Example]]:
        """The examples of each document, or only of the documents that have one of the `rows`."""
        records = self._read_examples(shard, _EXAMPLES.names).to_pylist()
        documents = self._read_documents(shard)
        token_lists = TokenLists()
        for source, members in groupby(records, itemgetter("source")):
            document_records = list(members)
            if rows is None or any(record["row"] in rows for record in document_records):
                document = {name: documents[name][source] for name in documents.column_names}
                yield self._join(document_records, document, token_lists)

    def boundaries(self, shard: int) -> Iterator[StoredBoundaries]:
        """The boundaries of each document. The store's other shards need not exist yet."""
        names = ["position", "end", "reference", "section", "source"]
        records = self._read_examples(shard, names).to_pylist()
        documents = read_columns(self.documents_file(shard), ["document", "tokens"])
        token_lists = TokenLists()
        for source, members in groupby(records, itemgetter("source")):
            boundaries = [
                Boundary(record["position"], record["end"], record["reference"], record["section"])
                for record in members
            ]
            tokens = token_lists.of(documents["tokens"][source])
            yield StoredBoundaries(documents["document"][source].as_py(), tokens, boundaries)

    def prompt_keys(self) -> dict[str, str]:
        """By document, a hash of its prompt. Later turns have none: anyone may say "Go on"."""
        keys: dict[str, str] = {}
        for shard in range(self.count):
            prompts = read_columns(self.documents_file(shard), ["prompt"])["prompt"].to_pylist()
            for record in self._read_examples(shard, ["document", "turn", "source"]).to_pylist():
                if record["document"] not in keys:
                    prompt = "" if record["turn"] else prompts[record["source"]]
                    keys[record["document"]] = prompt_key(prompt)
        return keys

    def write(self, shard: int, examples: Sequence[Example], labels: pa.Schema) -> None:
        """Write a shard's tables. The examples come last, so their file marks it as whole."""
        records: list[Row] = []
        documents: list[Row] = []
        first_examples: list[Example] = []
        # A probe's document has other tokens at each point of its curve.
        for _, members in groupby(examples, attrgetter("document", "prompt", "tokens")):
            document_examples = list(members)
            records += _example_records(document_examples, source=len(documents))
            cut_record = records.pop() if document_examples[-1].cut_unit else None
            documents.append({CUT_UNIT: cut_record} | _document_record(document_examples[0]))
            first_examples.append(document_examples[0])
        all_tokens = as_arrays(example.tokens for example in first_examples)
        all_ends = as_arrays(example.token_ends for example in first_examples)
        for document, tokens, ends in zip(documents, all_tokens, all_ends, strict=True):
            document["tokens"] = tokens
            document.setdefault(_TOKEN_LENGTHS.name, lengths_of(ends))
        optional = [column for column in _OPTIONAL if column.name not in labels.names]
        schema = pa.schema([*_DOCUMENTS, *optional, *labels])
        write_documents(self.documents_file(shard), pa.Table.from_pylist(documents, schema))
        write_parquet(self.examples_file(shard), pa.Table.from_pylist(records, _EXAMPLES))

    def _read_examples(self, shard: int, names: Sequence[str]) -> pa.Table:
        """The named columns of the examples, which must include `source`, and `cut_unit`."""
        stored_names = [name for name in names if name != CUT_UNIT]
        table = _marked(read_columns(self.examples_file(shard), stored_names), cut_unit=False)
        if self.with_cut_units and CUT_UNIT in self._optional_columns(shard):
            cut_records = read_columns(self.documents_file(shard), [CUT_UNIT])[CUT_UNIT].drop_null()
            cut_table = pa.Table.from_pylist(cut_records.to_pylist(), table.schema)
            cut_table = _marked(cut_table.drop_columns(CUT_UNIT), cut_unit=True)
            # The sort is stable, so a cut unit follows the whole ones of its document.
            table = pa.concat_tables([table, cut_table]).sort_by("source")
        if "previous" not in names:
            return table
        prompts = read_columns(self.documents_file(shard), ["prompt"])["prompt"].to_pylist()
        previous = pa.array(_previous_units(table, prompts), pa.string())
        return table.drop_columns("previous").append_column("previous", previous)

    def _optional_columns(self, shard: int) -> list[str]:
        with reading_parquet(self.documents_file(shard)) as file:
            present = set(file.schema_arrow.names) - set(self.labels)
        return [column.name for column in _OPTIONAL if column.name in present]

    def _read_documents(self, shard: int) -> pa.Table:
        names = [*_DOCUMENTS.names, *self.labels, *self._optional_columns(shard)]
        return read_columns(self.documents_file(shard), names)

    def _join(self, records: list[Row], cells: Row, token_lists: TokenLists) -> list[Example]:
        """The examples of one document, from their rows and the Arrow cells of the document's."""
        tokens = token_lists.of(cells.pop("tokens"))
        has_lengths = _TOKEN_LENGTHS.name not in self.labels
        token_ends = ends_of(cells.pop(_TOKEN_LENGTHS.name, None) if has_lengths else None)
        document = {name: cell.as_py() for name, cell in cells.items()}
        labels = {name: document[name] for name in self.labels}
        optional = {name: value for name, value in document.items() if name not in labels}
        sections = [Section(**span) for span in optional.get(_SECTIONS.name) or ()]
        calls = tuple(ToolCall(**span) for span in optional.get(_CALLS.name) or ())
        examples = []
        for record in records:
            del record["source"]
            example_id = record.pop("example")
            example = Example(
                id=example_id,
                prompt=document["prompt"],
                tokens=tokens,
                text=document["text"] or "",
                sections=sections,
                calls=calls,
                token_ends=token_ends,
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


def _marked(examples: pa.Table, cut_unit: bool) -> pa.Table:
    return examples.append_column(CUT_UNIT, pa.repeat(cut_unit, len(examples)))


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
        "text": example.text or None,
        _SECTIONS.name: [section._asdict() for section in example.sections],
        _CALLS.name: [call._asdict() for call in example.calls],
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
