"""Writes psc's tables, at once or in resumable parts, with their provenance."""

import json
import shutil
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from psc_core.base.errors import PscError, damaged
from psc_core.io.damage import is_damaged_json_lines, is_damaged_parquet, set_aside
from psc_core.io.digests import digest
from psc_core.io.files import atomic, lock, write_text
from psc_core.io.parquet import WRITE_OPTIONS, python_rows, read_parquet, write_parquet
from psc_core.io.part_sizes import even_sizes, sizes_of_whole_groups
from psc_core.io.provenance import Provenance
from psc_core.io.table_reader import Row

_SUFFIXES = (".jsonl", ".jsonl.gz", ".parquet")


class _Sidecar(Provenance):
    """The provenance of a table of JSON lines, which is in a file beside it."""

    table_rows: int | None = None
    """How many rows were written, since a table that is cut at a line's end looks whole."""


def table_files(path: Path) -> list[Path]:
    """All that may stand on disk for one table: itself, its provenance and its parts."""
    return [path, _sidecar_file(path), parts_folder(path)]


def parts_folder(path: Path) -> Path:
    return path.with_name(f"{path.name}.parts")


def _parts_provenance_file(path: Path) -> Path:
    return parts_folder(path) / "provenance.json"


def _sidecar_file(path: Path) -> Path:
    return path.with_name(f"{path.name}.provenance")


def read_provenance(path: Path) -> Provenance | None:
    """What made a table, if psc did: from inside Parquet, or from the file beside JSON lines."""
    if path.suffix == ".parquet":
        source = path
        try:
            header = (pq.read_schema(path).metadata or {}).get(b"psc")
        except (pa.ArrowException, OSError, ValueError) as error:
            raise damaged(path, error) from error
    else:
        source = _sidecar_file(path)
        header = source.read_bytes() if source.exists() else None
    return Provenance.parse(header, source) if header else None


def earlier_provenance(path: Path) -> Provenance | None:
    """Return the provenance of the table at `path`, or of its parts if it is unfinished.

    A damaged table counts as one that is yet to be written.
    """
    is_damaged = is_damaged_table(path)
    if is_damaged or not path.exists():
        file = _parts_provenance_file(path)
        with suppress(FileNotFoundError):
            return Provenance.parse(file.read_bytes(), file)
        # Another process may just have joined the parts, so look for the table once more.
        if is_damaged or not path.exists():
            return None
    provenance = read_provenance(path) if path.is_file() else None
    if provenance is None:
        raise PscError(f"{path} exists, and psc did not write it. Choose another name.")
    return provenance


def is_damaged_table(path: Path) -> bool:
    """Return whether a table that psc wrote has been cut short, emptied or zeroed since."""
    if not path.is_file():
        return False
    if path.suffix == ".parquet":
        return is_damaged_parquet(path)
    sidecar = _sidecar_file(path)
    if not sidecar.is_file():
        return False
    text = sidecar.read_bytes()
    try:
        json.loads(text)
    except ValueError:  # Without its sidecar, nothing says how the table was made.
        return True
    return is_damaged_json_lines(path, _Sidecar.parse(text, sidecar).table_rows)


def write_table(
    path: Path, pieces: Iterable[pa.Table], schema: pa.Schema, provenance: Provenance
) -> None:
    """Write a whole table from its pieces, as Parquet or JSON lines according to its name."""
    with atomic(path) as scratch:
        if path.suffix == ".parquet":
            schema = schema.with_metadata({"psc": provenance.model_dump_json()})
            with pq.ParquetWriter(scratch, schema, **WRITE_OPTIONS) as writer:
                for piece in pieces:
                    writer.write_table(piece)
        else:
            rows = _write_json_lines(scratch, pieces, gzipped=path.suffix == ".gz")
            header = provenance.model_dump(mode="json") | {"table_rows": rows}
            write_text(_sidecar_file(path), json.dumps(header, indent=2, ensure_ascii=False))


def _write_json_lines(path: Path, pieces: Iterable[pa.Table], gzipped: bool) -> int:
    """Returns the number of rows."""
    count = 0
    with pa.output_stream(path, "gzip" if gzipped else None) as file:
        for piece in pieces:
            lines = [json.dumps(row, ensure_ascii=False, default=str) for row in python_rows(piece)]
            file.write("".join(f"{line}\n" for line in lines).encode())
            count += len(lines)
    return count


def _file_identity(path: Path) -> tuple[int, int] | None:
    """Return the inode and the time of change, which differ once the file is replaced."""
    try:
        status = path.stat()
    except FileNotFoundError:
        return None
    return status.st_ino, status.st_mtime_ns


def _uneven_sizes(path: Path, groups: Sequence[int], limit: int) -> list[int] | None:
    """The sizes of parts that keep groups whole, unless the table has or needs only even parts."""
    sizes = sizes_of_whole_groups(groups, limit)
    if sizes == even_sizes(sum(groups), limit):
        return None
    earlier = earlier_provenance(path)
    if earlier and "part_size" in earlier.settings and "part_sizes" not in earlier.settings:
        return None
    return sizes


class TableOutput:
    """A table that grows as parts in `PATH.parts`, and appears at `PATH` when it is whole.

    Several processes may write its parts at once.
    """

    later_columns: tuple[str, ...] = ()
    """The columns that the parts of an earlier release lack. They are NULL there."""

    def __init__(
        self,
        path: Path,
        schema: pa.Schema,
        provenance: Provenance,
        part_size: int,
        groups: Sequence[int] = (),
    ):
        """`groups` are the lengths of the runs of items that should stay in one part."""
        if not path.name.endswith(_SUFFIXES):
            raise PscError(f"Cannot write {path}: the name must end in {' or '.join(_SUFFIXES)}.")
        self.path = path
        self.provenance = provenance
        self.part_size = part_size
        self.part_sizes = _uneven_sizes(path, groups, part_size)
        """The number of items in each part, for `run_parts`. None if the parts are even."""
        self._schema = schema
        self._folder = parts_folder(path)
        self._adopt_earlier_work()
        identity = _file_identity(path)
        self._damaged_file = identity if is_damaged_table(path) else None
        """The identity of the damaged file that stood at `path`, if one did."""

    @property
    def whole(self) -> bool:
        identity = _file_identity(self.path)
        return identity is not None and identity != self._damaged_file

    def has(self, part: int) -> bool:
        # The part is tried first, because another process removes it only once the table is whole.
        with suppress(FileNotFoundError):
            if not is_damaged_parquet(self._part_file(part)):
                return True
        return self.whole

    def write(self, part: int, result: list[Row]) -> None:
        with lock(self.path):
            self._clear_if_damaged()
            self._adopt_earlier_work()
            if self.has(part):
                return
            # The first part claims the output, so a run that fails at its start blocks nothing.
            header = self._provenance_of_parts.model_dump_json(indent=2)
            write_text(_parts_provenance_file(self.path), header)
            write_parquet(self._part_file(part), pa.Table.from_pylist(result, self._schema))

    def finish(self, parts: int) -> None:
        """Join the parts into the table, and remove them."""
        with lock(self.path):
            self._clear_if_damaged()
            self._adopt_earlier_work()
            if not self.path.exists():
                pieces = (self._read_part(part) for part in range(parts))
                write_table(self.path, pieces, self._schema, self.provenance)
            shutil.rmtree(self._folder, ignore_errors=True)

    @property
    def _provenance_of_parts(self) -> Provenance:
        """Parts fit together only if they are cut alike, which a whole table does not record."""
        settings = self.provenance.settings | {"part_size": self.part_size}
        if self.part_sizes:
            settings["part_sizes"] = digest(self.part_sizes)
        return self.provenance.model_copy(update={"settings": settings})

    def _adopt_earlier_work(self) -> None:
        """Refuse what is on disk if it has other settings. Else take over what it has observed."""
        earlier = earlier_provenance(self.path)
        if earlier is None:
            return
        if "part_size" in earlier.settings:
            earlier.require_same(self._provenance_of_parts, self._folder)
        else:
            earlier.require_same(self.provenance, self.path)
        settings = self.provenance.settings
        for key in self.provenance.observed:
            settings[key] = settings[key] or earlier.settings.get(key)
        # A table that was begun in an older format is finished in that, with the same columns.
        if earlier.version < self.provenance.version:
            self.provenance.version = earlier.version
            parts = sorted(self._folder.glob("*.parquet"))
            if parts:
                self._schema = read_parquet(parts[0]).schema

    def _clear_if_damaged(self) -> None:
        if self.path.exists() and not self.whole:
            set_aside(self.path)

    def _part_file(self, part: int) -> Path:
        return self._folder / f"{part:06}.parquet"

    def _read_part(self, part: int) -> pa.Table:
        file = self._part_file(part)
        table = read_parquet(file)
        for index, column in enumerate(self._schema):
            if column.name in self.later_columns and column.name not in table.column_names:
                table = table.add_column(index, column, pa.nulls(len(table), column.type))
        if table.column_names != self._schema.names:
            raise damaged(file, "it has other columns than the table")
        return table.cast(self._schema)
