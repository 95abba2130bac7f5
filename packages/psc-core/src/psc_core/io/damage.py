"""Finds the outputs that a full disk, a crash or a broken copy has cut short or zeroed."""

import json
import zlib
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from psc_core.base.terminal import note

_BLOCK_BYTES = 2**20
_PARQUET_MAGIC = b"PAR1"


def is_blank(path: Path) -> bool:
    """Return whether a file is empty or holds only zero bytes."""
    with path.open("rb") as file:
        while block := file.read(_BLOCK_BYTES):
            if block.strip(b"\0"):
                return False
    return True


def is_damaged_parquet(path: Path) -> bool:
    """Return whether a file is the remains of a Parquet file. One of another format is not."""
    with path.open("rb") as file:
        start = file.read(len(_PARQUET_MAGIC))
    if not _PARQUET_MAGIC.startswith(start.rstrip(b"\0")):
        return False
    try:
        with pq.ParquetFile(path, page_checksum_verification=True) as table:
            rows = sum(len(batch) for batch in table.iter_batches(1024, use_threads=False))
            return rows != table.metadata.num_rows
    except (pa.ArrowException, OSError, ValueError):
        return True


def is_damaged_json_lines(path: Path, rows_written: int | None) -> bool:
    """Return whether a file of JSON lines has lost rows, or part of one."""
    rows = 0
    last_line = b""
    try:
        with pa.input_stream(path, "gzip" if path.suffix == ".gz" else None) as file:
            while block := file.read(_BLOCK_BYTES):
                if b"\0" in block:
                    return True
                rows += block.count(b"\n")
                last_line = (last_line + block).rpartition(b"\n")[2]
    except PermissionError:
        raise
    except (pa.ArrowException, OSError, zlib.error):
        return True
    if last_line.strip():  # An editor may have dropped the last line break.
        try:
            json.loads(last_line)
        except ValueError:
            return True
        rows += 1
    if rows_written is None:  # An earlier release recorded no count.
        return rows == 0
    return rows < rows_written


def set_aside(path: Path) -> None:
    """Move a damaged output out of the way, keeping whatever it still holds."""
    if is_blank(path):
        path.unlink()
        note(f"{path} has lost its content. Making it again.")
        return
    kept = path.with_name(f"{path.name}.damaged")
    while kept.exists():
        kept = kept.with_name(f"{kept.name}~")
    path.rename(kept)
    note(
        f"{path} is cut short or damaged. Making it again, and keeping the remains as {kept.name}."
    )
