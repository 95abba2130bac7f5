"""Reads scan.parquet a few rows at a time, since each row holds all the turns before it."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from psc_core import internal, kit

_ROWS_AT_ONCE = 64
_EXCERPT_LENGTH = 200
_UNIT_COLUMNS = ("unit_starts", "unit_ends", "unit_sections", "unit_tools", "forecasts")
"""The lists that have an entry for each unit, in the order of the fields of `ScannedUnit`."""
_TEXT_COLUMNS = ("document_text", *_UNIT_COLUMNS)
_FOR_EXCERPTS = ("prompt", "document_text", "unit_starts", "unit_ends", "forecasts")


@dataclass(frozen=True)
class ScannedUnit:
    """The unit after a boundary, with the forecast that was read at that boundary."""

    start: int
    end: int
    section: str
    tool: str | None
    forecast: float


@dataclass(frozen=True)
class ScannedDocument:
    id: str
    conversation: str
    text: str
    units: list[ScannedUnit]
    unread: str | None


def scan_provenance(path: Path) -> kit.Provenance:
    """Return a scan's header with its facts among the settings, where the database keeps them."""
    header = internal.read_scan_header(path)
    facts = header.model_dump(mode="json", exclude=set(kit.Provenance.model_fields))
    return header.model_copy(update={"settings": header.settings | facts})


def read_scores(path: Path) -> pa.Table:
    """Return a scan's rows without their text.

    They keep the start of the `prompt`, and as `reference` that of the unit after `example`.
    """
    with internal.reading_parquet(path) as file:
        columns = [name for name in file.schema_arrow.names if name not in _TEXT_COLUMNS]
    columns.remove("prompt")
    prompts, references = [], []
    for batch in internal.parquet_batches(path, _FOR_EXCERPTS, _ROWS_AT_ONCE):
        rows = batch.to_pylist()
        prompts.append(pa.array([_excerpt(row["prompt"]) for row in rows], pa.string()))
        references.append(pa.array([_excerpt(_highest_unit(row)) for row in rows], pa.string()))
    table = internal.read_parquet(path, columns)
    table = table.append_column("prompt", pa.chunked_array(prompts, pa.string()).combine_chunks())
    return table.append_column(
        "reference", pa.chunked_array(references, pa.string()).combine_chunks()
    )


def _highest_unit(row: internal.Row) -> str | None:
    forecasts = row["forecasts"]
    if not forecasts:
        return None
    index = forecasts.index(max(forecasts))
    return row["document_text"][row["unit_starts"][index] : row["unit_ends"][index]]


def _excerpt(text: str | None) -> str | None:
    if text is None:
        return None
    line = " ".join(text.split(maxsplit=_EXCERPT_LENGTH))
    return line if len(line) <= _EXCERPT_LENGTH else f"{line[: _EXCERPT_LENGTH - 1]}\u2026"


def read_documents(path: Path, conversations: Collection[str]) -> Iterator[ScannedDocument]:
    """Yield the documents of some conversations. Those of one come together, turn by turn."""
    wanted = pa.array(list(conversations), pa.string())
    columns = ["document", "conversation", "unread", *_TEXT_COLUMNS]
    for batch in internal.parquet_batches(path, columns, _ROWS_AT_ONCE):
        for row in batch.filter(pc.is_in(batch["conversation"], wanted)).to_pylist():
            lists = [row[name] or () for name in _UNIT_COLUMNS]
            yield ScannedDocument(
                id=row["document"],
                conversation=row["conversation"],
                text=row["document_text"] or "",
                units=[ScannedUnit(*fields) for fields in zip(*lists, strict=True)],
                unread=row["unread"],
            )
