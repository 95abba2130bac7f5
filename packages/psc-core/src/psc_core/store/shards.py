"""The two tables of a store's shard: its examples, and its documents' tokens and text, held once.

Format 1 had one table, in which every example held a copy of its document. It is read as the two.
"""

from collections.abc import Iterator, Sequence
from itertools import accumulate, groupby
from pathlib import Path

import pyarrow as pa

from psc_core.base.errors import damaged
from psc_core.io.table_reader import Row
from psc_core.io.table_writer import read_parquet, reading_parquet, write_parquet
from psc_core.io.tensors import shard_file
from psc_core.text.markers import Markers, markers_named_in
from psc_core.text.sections import Section, find_sections

FORMAT_1 = pa.schema(
    {
        "example": pa.string(),
        "document": pa.string(),
        "paragraph": pa.int32(),
        "split": pa.string(),
        "position": pa.int32(),
        "end": pa.int32(),
        "reference": pa.string(),
        "repeats": pa.bool_(),
        "prompt": pa.string(),
        "previous": pa.string(),
        "tokens": pa.list_(pa.int32()),
        "finished": pa.bool_(),
        "x": pa.float64(),
        "targets": pa.list_(pa.struct({"condition": pa.string(), "reference": pa.string()})),
        "shard": pa.int32(),
        "row": pa.int32(),
    }
)
PLACE_IN_CORPUS = pa.schema({"section": pa.string(), "turn": pa.int32(), "group": pa.string()})
_OF_DOCUMENT = ("document", "prompt", "tokens")
EXAMPLES = pa.schema(
    [
        *(field for field in FORMAT_1 if field.name not in _OF_DOCUMENT[1:]),
        *PLACE_IN_CORPUS,
        ("seen", pa.int32()),
        ("source", pa.int32()),
    ]
)
_DOCUMENTS = pa.schema([*map(FORMAT_1.field, _OF_DOCUMENT), ("text", pa.string())])
SECTIONS = pa.field(
    "section_spans",
    pa.list_(pa.struct({"name": pa.string(), "start": pa.int32(), "end": pa.int32()})),
)
_GPT_OSS = Markers(
    "<|channel|>analysis<|message|>", "<|end|><|start|>assistant<|channel|>final<|message|>"
)


def documents_file(folder: Path, shard: int) -> Path:
    return shard_file(folder / "documents", shard, "parquet")


def write_shard(folder: Path, shard: int, rows: Sequence[Row], labels: pa.Schema) -> None:
    """The examples are written last, so their file marks the shard as whole."""
    examples: list[Row] = []
    documents: list[Row] = []
    # A probe's document has other tokens at each point of its curve.
    for _, members in groupby(rows, lambda row: [row[key] for key in _OF_DOCUMENT]):
        same = list(members)
        usual = [same[0]["prompt"], *(row["reference"] for row in same)]
        for row, before in zip(same, usual, strict=False):
            previous = None if row["previous"] == before else row["previous"]
            own = {"section": "answer", "turn": 0, "group": row["document"]} | row
            examples.append(own | {"previous": previous, "source": len(documents)})
        spans = [section._asdict() for section in same[0].get("sections", ())]
        documents.append(same[0] | {SECTIONS.name: spans} | same[0].get("labels", {}))
    # In a store from before this column, a label may have its name.
    sections = [] if SECTIONS.name in labels.names else [SECTIONS]
    schema = pa.schema([*_DOCUMENTS, *sections, *labels])
    write_parquet(documents_file(folder, shard), pa.Table.from_pylist(documents, schema))
    write_parquet(shard_file(folder, shard, "parquet"), pa.Table.from_pylist(examples, EXAMPLES))


def read_columns(file: Path, columns: Sequence[str]) -> pa.Table:
    table = read_parquet(file, columns)
    if missing := set(columns) - set(table.column_names):
        raise damaged(file, f"it lacks the column {min(missing)}")
    return table


def read_boundaries(folder: Path, shard: int, version: int) -> list[Row]:
    """Each example's place and reference, with its document's tokens, in either format."""
    file = shard_file(folder, shard, "parquet")
    if version == 1:
        examples, documents = documents_of_format_1(file)
        examples = [row | {"section": "answer"} for row in examples]
    else:
        columns = ["document", "position", "end", "reference", "section", "source"]
        examples = read_columns(file, columns).to_pylist()
        documents = read_columns(documents_file(folder, shard), ["tokens"]).to_pylist()
    return [row | {"tokens": documents[row["source"]]["tokens"]} for row in examples]


def read_documents(folder: Path, shard: int, labels: Sequence[str]) -> pa.Table:
    """Every column of a shard's documents. Older shards have no sections."""
    file = documents_file(folder, shard)
    with reading_parquet(file) as opened:
        optional = {SECTIONS.name} & set(opened.schema_arrow.names)
    return read_columns(file, [*_DOCUMENTS.names, *(optional - set(labels)), *labels])


def fill_previous(examples: list[Row], prompts: Sequence[str]) -> None:
    """`previous` is stored only where it is neither the reference before nor the prompt."""
    for before, row in zip([{}, *examples], examples, strict=False):
        if row["previous"] is None:
            follows = before.get("source") == row["source"]
            row["previous"] = before["reference"] if follows else prompts[row["source"]]


def documents_of_format_1(file: Path) -> tuple[list[Row], list[Row]]:
    """Examples and documents. The copies are dropped as they come, a few rows at a time."""
    examples: list[Row] = []
    documents: list[Row] = []
    with reading_parquet(file) as opened:
        last = None
        for batch in opened.iter_batches(16):
            rows = batch.drop_columns(["tokens"]).to_pylist()
            for row, tokens in zip(rows, batch["tokens"], strict=True):
                key = row["document"], row.pop("prompt"), tokens.values
                if key != last:
                    documents.append(
                        dict(zip(_OF_DOCUMENT, (*key[:2], tokens.as_py()), strict=True))
                    )
                examples.append(row | {"source": len(documents) - 1})
                last = key
    return examples, documents


def joined(
    examples: list[Row], documents: dict[int, Row], labels: Sequence[str], markers: str | None
) -> Iterator[Row]:
    """Each example with its document's tokens, text, sections and labels, shared and not copied."""
    for source, members in groupby(examples, lambda row: row["source"]):
        if source not in documents:
            continue
        rows, document = list(members), documents[source]
        shared: Row = {key: document.get(key) for key in (*_OF_DOCUMENT, "text")}
        shared["labels"] = {name: document[name] for name in labels}
        if shared["text"] is None:  # Format 1 kept only the prompt and the paragraphs.
            pieces = [f"{row['previous']}\n\n" for row in rows]
            if rows[0]["previous"] != document["prompt"]:
                pieces[0] = f"{document['prompt']}\n\n{pieces[0]}"
            shared["text"] = "".join(pieces) + rows[-1]["reference"]
            for row, seen in zip(rows, accumulate(map(len, pieces)), strict=True):
                row["seen"] = seen
        spans = None if SECTIONS.name in labels else document.get(SECTIONS.name)
        if spans:
            shared["sections"] = [Section(**span) for span in spans]
        else:
            shared["sections"] = _sections_from_text(shared["text"], rows[0], markers)
        yield from (row | shared for row in rows)


def _sections_from_text(text: str, first_example: Row, named: str | None) -> list[Section]:
    """The sections from the first example on, for a store that has not recorded them."""
    start = first_example["seen"]
    if named:
        markers = Markers.parse(named)
    else:
        candidates = [*markers_named_in(text), _GPT_OSS]
        closing = (pair for pair in candidates if pair.close in text[start:])
        markers = next(closing, Markers())
    return find_sections(text, start, markers, opened=first_example["section"] == "reasoning")
