"""Reads and writes Parquet files, with checksums, so that damage is never read as values."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from psc_core.base.errors import damaged
from psc_core.io.files import atomic
from psc_core.io.json_rows import parse_json

WRITE_OPTIONS = {"compression": "zstd", "write_page_checksum": True}


def write_parquet(path: Path, table: pa.Table) -> None:
    with atomic(path) as scratch:
        pq.write_table(table, scratch, **WRITE_OPTIONS)


def read_parquet(path: Path, columns: Sequence[str] | None = None) -> pa.Table:
    """A file that psc wrote, checked. Any of the `columns` that it lacks are left out."""
    with reading_parquet(path) as file:
        if columns is not None:
            columns = [name for name in columns if name in file.schema_arrow.names]
        table = file.read(columns)
        table.validate(full=True)
        if len(table) != file.metadata.num_rows:
            raise ValueError("rows are missing")
        return table


def parquet_batches(path: Path, columns: Sequence[str], rows: int) -> Iterator[pa.RecordBatch]:
    """Some columns of a file that psc wrote, checked, in batches of at most so many rows."""
    with reading_parquet(path) as file:
        count = 0
        for batch in file.iter_batches(rows, columns=columns, use_threads=False):
            batch.validate(full=True)
            count += len(batch)
            yield batch
        if count != file.metadata.num_rows:
            raise ValueError("rows are missing")


@contextmanager
def reading_parquet(path: Path) -> Iterator[pq.ParquetFile]:
    """Opens a file that psc wrote. Any fault while it is read is reported as damage."""
    try:
        # Buffering ahead would keep all of the file in memory while it is read in batches.
        with pq.ParquetFile(path, page_checksum_verification=True, pre_buffer=False) as file:
            yield file
    except (pa.ArrowException, OSError, ValueError, LookupError) as error:
        raise damaged(path, error) from error


def parquet_rows(path: Path, unpadded: Collection[str]) -> Iterator[dict[str, Any]]:
    """The rows of a user's file, in flat memory."""
    with pq.ParquetFile(path, page_checksum_verification=True) as file:
        count = 0
        for batch in file.iter_batches(256, use_threads=False):
            count += len(batch)
            yield from python_rows(batch, unpadded)
        if count != file.metadata.num_rows:
            raise ValueError(f"it holds {count} of its {file.metadata.num_rows} rows.")


def python_rows(
    table: pa.Table | pa.RecordBatch, unpadded: Collection[str] = ()
) -> list[dict[str, Any]]:
    """A table's rows as dictionaries. A cell of a JSON column becomes the value that it spells.

    Arrow gives every object in a column the keys of all the others, with nulls. The objects in the
    `unpadded` columns, named in lower case, lose those keys.
    """
    rows = table.to_pylist(maps_as_pydicts="strict")
    for field in table.schema:
        if isinstance(field.type, pa.JsonType) or field.name.strip().lower() in unpadded:
            for row in rows:
                row[field.name] = _without_padding(row[field.name], field.type)
    return rows


def _without_padding(value: Any, kind: pa.DataType, depth: int = 0) -> Any:
    """A value without the null fields of its structs. A null in a list, a map or JSON stays."""
    if not value:
        return value
    if isinstance(kind, pa.JsonType):
        return parse_json(value)
    if pa.types.is_struct(kind):
        # A message's own null content says that it is empty, and not that its text is elsewhere.
        kept = ("content", "value") if depth == 0 else ()
        return {
            name: _without_padding(inner, kind.field(name).type, depth + 1)
            for name, inner in value.items()
            if inner is not None or name in kept
        }
    if pa.types.is_map(kind):
        return {key: _without_padding(value[key], kind.item_type, depth + 1) for key in value}
    if isinstance(value, list) and hasattr(kind, "value_type"):
        return [_without_padding(item, kind.value_type, depth) for item in value]
    return value
