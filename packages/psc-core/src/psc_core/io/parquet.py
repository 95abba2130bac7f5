"""Reads and writes Parquet files, with checksums, so that damage is never read as values."""

from collections.abc import Iterator, Sequence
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


def parquet_rows(path: Path) -> Iterator[dict[str, Any]]:
    """The rows of a user's file, in flat memory."""
    with pq.ParquetFile(path, page_checksum_verification=True) as file:
        count = 0
        for batch in file.iter_batches(256, use_threads=False):
            count += len(batch)
            yield from python_rows(batch)
        if count != file.metadata.num_rows:
            raise ValueError(f"it holds {count} of its {file.metadata.num_rows} rows.")


def python_rows(table: pa.Table | pa.RecordBatch) -> list[dict[str, Any]]:
    """A table's rows as dictionaries. A cell of a JSON column becomes the value that it spells."""
    json_columns = [field.name for field in table.schema if isinstance(field.type, pa.JsonType)]
    rows = table.to_pylist(maps_as_pydicts="strict")
    for row in rows:
        for name in json_columns:
            if row[name]:
                row[name] = parse_json(row[name])
    return rows
