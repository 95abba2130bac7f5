"""Writes a table of ours, at once or in resumable parts, with its provenance."""

import json
import shutil
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from psc_core.base.errors import PscError, damaged
from psc_core.io.damage import is_damaged_json_lines, is_damaged_parquet, set_aside
from psc_core.io.file_types import python_rows
from psc_core.io.files import atomic, lock, write_text
from psc_core.io.provenance import Provenance
from psc_core.io.table_reader import Row

_SUFFIXES = (".jsonl", ".jsonl.gz", ".parquet")
_PARQUET = {"compression": "zstd", "write_page_checksum": True}


class _Sidecar(Provenance):
    """The file beside a table of JSON lines."""

    table_rows: int | None = None
    """How many rows were written, since a table that is cut at a line's end looks whole."""


def read_provenance(path: Path) -> Provenance | None:
    """What made a table, if psc did: from inside Parquet, or from the file beside JSON lines."""
    if path.suffix == ".parquet":
        try:
            header = (pq.read_schema(path).metadata or {}).get(b"psc")
        except (pa.ArrowException, OSError, ValueError) as error:
            raise damaged(path, error) from error
    else:
        header = _sidecar(path).read_bytes() if _sidecar(path).exists() else None
    return (
        Provenance.parse(header, table_files(path)[path.suffix != ".parquet"]) if header else None
    )


def table_files(path: Path) -> list[Path]:
    """All that may stand on disk for one table: itself, its provenance and its parts."""
    return [path, _sidecar(path), path.with_name(f"{path.name}.parts")]


def read_parquet(path: Path, columns: Sequence[str] | None = None) -> pa.Table:
    """A file of ours, checked. Columns that it lacks are left out."""
    with reading_parquet(path) as file:
        held = file.schema_arrow.names
        table = file.read(None if columns is None else [one for one in columns if one in held])
        table.validate(full=True)
        if len(table) != file.metadata.num_rows:
            raise ValueError("rows are missing")
        return table


@contextmanager
def reading_parquet(path: Path) -> Iterator[pq.ParquetFile]:
    try:
        with pq.ParquetFile(path, page_checksum_verification=True) as file:
            yield file
    except (pa.ArrowException, OSError, ValueError, LookupError) as error:
        raise damaged(path, error) from error


def write_parquet(path: Path, table: pa.Table) -> None:
    with atomic(path) as scratch:
        pq.write_table(table, scratch, **_PARQUET)


def write_table(
    path: Path, pieces: Iterable[pa.Table], schema: pa.Schema, provenance: Provenance
) -> None:
    with atomic(path) as scratch:
        if path.suffix == ".parquet":
            schema = schema.with_metadata({"psc": provenance.model_dump_json()})
            with pq.ParquetWriter(scratch, schema, **_PARQUET) as writer:
                for piece in pieces:
                    writer.write_table(piece)
            return
        rows = 0
        with pa.output_stream(scratch, "gzip" if path.suffix == ".gz" else None) as file:
            for piece in pieces:
                lines = (json.dumps(r, ensure_ascii=False, default=str) for r in python_rows(piece))
                file.write("".join(f"{line}\n" for line in lines).encode())
                rows += len(piece)
        header = provenance.model_dump(mode="json") | {"table_rows": rows}
        write_text(_sidecar(path), json.dumps(header, indent=2, ensure_ascii=False))


def _sidecar(path: Path) -> Path:
    return path.with_name(f"{path.name}.provenance")


def _stamp(path: Path) -> tuple[int, int] | None:
    """Tell a file from the one that another process may put in its place."""
    try:
        facts = path.stat()
    except FileNotFoundError:
        return None
    return facts.st_ino, facts.st_mtime_ns


def is_damaged_table(path: Path) -> bool:
    """Return whether a table that psc wrote has been cut short, emptied or zeroed since."""
    if not path.is_file():
        return False
    if path.suffix == ".parquet":
        return is_damaged_parquet(path)
    if not _sidecar(path).is_file():
        return False
    text = _sidecar(path).read_bytes()
    try:
        json.loads(text)
    except ValueError:  # Without it, nothing says how the table was made.
        return True
    return is_damaged_json_lines(path, _Sidecar.parse(text, _sidecar(path)).table_rows)


def earlier_provenance(path: Path) -> Provenance | None:
    """Return the provenance of the table at `path`, or of its parts if it is unfinished.

    A damaged table counts as one that is yet to be written.
    """
    started = table_files(path)[2] / "provenance.json"
    is_damaged = is_damaged_table(path)
    with suppress(FileNotFoundError):  # The parts go only after the whole table has come.
        if is_damaged or not path.exists():
            return Provenance.parse(started.read_bytes(), started)
    if is_damaged or not path.exists():
        return None
    if not path.is_file() or not (provenance := read_provenance(path)):
        raise PscError(f"{path} exists, and psc did not write it. Choose another name.")
    return provenance


class TableOutput:
    """A table that grows as parts in `PATH.parts`, and appears at `PATH` when it is whole."""

    def __init__(self, path: Path, schema: pa.Schema, provenance: Provenance, part_size: int):
        if not path.name.endswith(_SUFFIXES):
            raise PscError(f"Cannot write {path}: the name must end in {' or '.join(_SUFFIXES)}.")
        self.path, self._schema, self.provenance = path, schema, provenance
        self._folder, self.part_size = table_files(path)[2], part_size
        self._require_same()
        stamp = _stamp(path)
        self._remains = stamp if is_damaged_table(path) else None
        """Identifies the damaged file that stood at `path`, if one did."""

    @property
    def _in_progress(self) -> Provenance:
        in_parts = self.provenance.settings | {"part_size": self.part_size}
        return self.provenance.model_copy(update={"settings": in_parts})

    def _require_same(self) -> None:
        if not (earlier := earlier_provenance(self.path)):
            return
        if "part_size" in earlier.settings:
            earlier.require_same(self._in_progress, self._folder)
        else:
            earlier.require_same(self.provenance, self.path)
        own = self.provenance.settings
        own |= {key: own[key] or earlier.settings.get(key) for key in self.provenance.observed}
        # What an earlier release began is finished with its columns, and under its version.
        if earlier.version < self.provenance.version:
            self.provenance.version = earlier.version
            for part in sorted(self._folder.glob("*.parquet"))[:1]:
                self._schema = read_parquet(part).schema

    def _part(self, part: int) -> Path:
        return self._folder / f"{part:06}.parquet"

    def has(self, part: int) -> bool:
        # In this order, because the parts go only after the whole table has come.
        with suppress(FileNotFoundError):
            if not is_damaged_parquet(self._part(part)):
                return True
        return self.whole

    @property
    def whole(self) -> bool:
        stamp = _stamp(self.path)
        return stamp is not None and stamp != self._remains

    def _clear_if_damaged(self) -> None:
        if self.path.exists() and not self.whole:
            set_aside(self.path)

    def write(self, part: int, result: list[Row]) -> None:
        with lock(self.path):
            self._clear_if_damaged()
            self._require_same()
            if self.has(part):
                return
            # The first part claims the output, so a run that fails at its start blocks nothing.
            write_text(
                self._folder / "provenance.json", self._in_progress.model_dump_json(indent=2)
            )
            write_parquet(self._part(part), pa.Table.from_pylist(result, self._schema))

    def finish(self, parts: int) -> None:
        with lock(self.path):
            self._clear_if_damaged()
            self._require_same()
            if not self.path.exists():
                pieces = (self._read(part) for part in range(parts))
                write_table(self.path, pieces, self._schema, self.provenance)
            shutil.rmtree(self._folder, ignore_errors=True)

    def _read(self, part: int) -> pa.Table:
        table = read_parquet(self._part(part))
        if table.column_names != self._schema.names:
            raise damaged(self._part(part), "it has other columns than the table")
        return table.cast(self._schema)
