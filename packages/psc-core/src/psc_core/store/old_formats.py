"""Reads the stores and predictions of earlier releases as if they were written today.

- A store of format 1 has one table a shard, in which every example holds a copy of its document.
  It has no labels, groups, turns, sections or rendered text.
- A store of format 2 may lack its documents' sections, their text, the lengths of their tokens, and
  the boundaries of cut units.
- Predictions of format 1 do not say whether the model ran, and were shuffled in ways that could
  give the reference away.
- A forecast's header may lack `sites` and `unit`, and a decoder may list its prompts as text.
"""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import pyarrow as pa

from psc_core.corpus.groups import find_groups, prompt_key
from psc_core.io.parquet import reading_parquet, write_parquet
from psc_core.io.provenance import Provenance
from psc_core.io.table_reader import Row
from psc_core.model.boundaries import Boundary
from psc_core.store.example import Example
from psc_core.store.manifest import Manifest
from psc_core.store.shards import (
    COLUMNS,
    CUT_UNIT,
    PLACE_IN_CORPUS,
    Shards,
    StoredBoundaries,
    read_columns,
    rows_of_split,
)
from psc_core.text.markers import Markers, markers_named_in
from psc_core.text.sections import Section, find_sections

LEAKY_SHUFFLE = "an earlier release made it, whose shuffle could give the reference away"

_FORMAT_1 = pa.schema([column for column in COLUMNS if column.name not in PLACE_IN_CORPUS.names])
_GPT_OSS_MARKERS = Markers(
    "<|channel|>analysis<|message|>", "<|end|><|start|>assistant<|channel|>final<|message|>"
)


def upgrade_manifest(manifest: Manifest, folder: Path) -> Manifest:
    """Fill in `random_control` from the folder's name, where a probe's manifest lacks it."""
    if "random_control" not in manifest.model_fields_set and manifest.settings.get("probe"):
        manifest.random_control = folder.name == "activations-random"
    return manifest


def open_shards(folder: Path, manifest: Manifest, with_cut_units: bool = False) -> Shards:
    """The reader and writer of a store's tables, for the format that its manifest names."""
    if manifest.version == 1:
        return _Format1Shards(folder, manifest.shards, manifest.labels)
    return Shards(folder, manifest.shards, manifest.labels, with_cut_units)


class _Format1Shards(Shards):
    """Every example of format 1 is in the answer of a first turn. Its prompt decides its group."""

    def files(self, shard: int) -> list[Path]:
        return [self.examples_file(shard)]

    def columns(self, shard: int, names: Collection[str], split: str) -> pa.Table:
        stored = {"split", "document"} | (set(names) & set(_FORMAT_1.names))
        table = read_columns(self.examples_file(shard), sorted(stored))
        table = rows_of_split(table, split)
        if "section" in names:
            table = table.append_column("section", pa.repeat("answer", len(table)))
        if "turn" in names:
            table = table.append_column("turn", pa.array([0] * len(table), pa.int32()))
        if CUT_UNIT in names:
            table = table.append_column(CUT_UNIT, pa.repeat(False, len(table)))
        if "group" in names:
            groups = [self._groups[document] for document in table["document"].to_pylist()]
            table = table.append_column("group", pa.array(groups, pa.string()))
        return table

    def documents(self, shard: int, rows: Collection[int] | None) -> Iterator[list[Example]]:
        for records in self._records_by_document(shard):
            if rows is None or any(record["row"] in rows for record in records):
                group = self._groups[records[0]["document"]]
                examples = []
                for record in records:
                    example_id = record.pop("example")
                    examples.append(Example(id=example_id, group=group, **record))
                yield examples

    def boundaries(self, shard: int) -> Iterator[StoredBoundaries]:
        for records in self._records_by_document(shard):
            boundaries = [
                Boundary(record["position"], record["end"], record["reference"])
                for record in records
            ]
            yield StoredBoundaries(records[0]["document"], records[0]["tokens"], boundaries)

    def prompt_keys(self) -> dict[str, str]:
        keys = {}
        for shard in range(self.count):
            names = ["document", "prompt"]
            table = read_columns(self.examples_file(shard), names)
            distinct = table.group_by(names, use_threads=False).aggregate([])
            for record in distinct.to_pylist():
                keys[record["document"]] = prompt_key(record["prompt"])
        return keys

    def write(self, shard: int, examples: Sequence[Example], labels: pa.Schema) -> None:
        """A store that was begun in format 1 is finished in it."""
        records = [{name: example[name] for name in _FORMAT_1.names} for example in examples]
        write_parquet(self.examples_file(shard), pa.Table.from_pylist(records, _FORMAT_1))

    @cached_property
    def _groups(self) -> dict[str, str]:
        keys = self.prompt_keys()
        return dict(zip(keys, find_groups(keys.items()), strict=True))

    def _records_by_document(self, shard: int) -> list[list[Row]]:
        """The rows of each document. They are read a few at a time, and share one copy of it."""
        documents: list[list[Row]] = []
        last_key = None
        with reading_parquet(self.examples_file(shard)) as file:
            for batch in file.iter_batches(16):
                records = batch.drop_columns(["tokens"]).to_pylist()
                for record, tokens in zip(records, batch["tokens"], strict=True):
                    key = (record["document"], record["prompt"], tokens.values)
                    if key != last_key:
                        documents.append([])
                        shared = {"prompt": record["prompt"], "tokens": tokens.as_py()}
                    documents[-1].append(record | shared)
                    last_key = key
        return documents


def with_text_and_sections(examples: list[Example], markers: str | None) -> list[Example]:
    """One document's examples, with what their store did not record worked out from the rest."""
    if not examples[0].text:
        examples = _with_text(examples)
    if not examples[0].sections:
        sections = _find_sections(examples[0], markers)
        examples = [replace(example, sections=sections) for example in examples]
    return examples


def _with_text(examples: list[Example]) -> list[Example]:
    """The prompt and the units, with blank lines between them, stand in for the rendered text."""
    first = examples[0]
    text = "" if first.previous == first.prompt else f"{first.prompt}\n\n"
    seen_lengths = []
    for example in examples:
        text += f"{example.previous}\n\n"
        seen_lengths.append(len(text))
    text += examples[-1].reference
    return [
        replace(example, text=text, seen=seen)
        for example, seen in zip(examples, seen_lengths, strict=True)
    ]


def _find_sections(first: Example, markers_setting: str | None) -> list[Section]:
    """The sections of a document's text, from its first example on."""
    if markers_setting:
        markers = Markers.parse(markers_setting)
    else:
        response = first.text[first.seen :]
        candidates = [*markers_named_in(first.text), _GPT_OSS_MARKERS]
        markers = next((pair for pair in candidates if pair.close in response), Markers())
    return find_sections(first.text, first.seen, markers, opened=first.section == "reasoning")


def precision_run_in(predictions: Provenance) -> str | None:
    """The precision of the model, if a decoder ran it. Format 1 recorded only what was asked."""
    if predictions.version == 1:
        return None
    return predictions.settings.get("dtype")


def has_leaky_shuffle(predictions: Provenance, shuffle: str, examples: pa.Table) -> bool:
    """Whether shuffled predictions of these examples may have been handed their own reference.

    In format 1, `within` took activations from later boundaries too, and `across` from other
    responses to the same prompt. `examples` has the columns `document` and `group`.
    """
    if predictions.version > 1 or predictions.settings.get("shuffle") != shuffle:
        return False
    if shuffle == "within":
        return True
    return len(examples["group"].unique()) < len(examples["document"].unique())


def upgrade_forecast_header(fields: dict[str, Any]) -> dict[str, Any]:
    """Fill in `sites` and `unit`, which an older forecast has only as `site` and in `division`."""
    division = fields.get("division")
    unit = division.get("unit") if isinstance(division, dict) else None
    return {"sites": [fields.get("site")], "unit": unit} | fields


def prompt_keys_from_text(text: bytes) -> frozenset[str]:
    """Read the training prompts of an older decoder's checkpoint, which has spaces between keys."""
    return frozenset(text.decode().split())
