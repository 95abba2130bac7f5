"""Writes a table of ours, at once or in resumable parts, with its provenance."""

import json
import shutil
from collections.abc import Iterable
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from psc_core.contracts.errors import PscError
from psc_core.formats.provenance import Provenance
from psc_core.formats.table_reader import Row
from psc_core.jobs.files import atomic, lock, write_text

_SUFFIXES = (".jsonl", ".jsonl.gz", ".parquet")


def read_provenance(path: Path) -> Provenance | None:
    """What made a table, if psc did: from inside Parquet, or from the file beside JSON lines."""
    if path.suffix == ".parquet":
        try:
            header = (pq.read_schema(path).metadata or {}).get(b"psc")
        except pa.ArrowInvalid:
            return None
    else:
        header = _sidecar(path).read_bytes() if _sidecar(path).exists() else None
    return Provenance.parse(header, f"The provenance of {path}") if header else None


def write_table(
    path: Path, pieces: Iterable[pa.Table], schema: pa.Schema, provenance: Provenance
) -> None:
    with atomic(path) as scratch:
        if path.suffix == ".parquet":
            schema = schema.with_metadata({"psc": provenance.model_dump_json()})
            with pq.ParquetWriter(scratch, schema, compression="zstd") as writer:
                for piece in pieces:
                    writer.write_table(piece)
            return
        write_text(_sidecar(path), provenance.model_dump_json(indent=2))
        with pa.output_stream(scratch, "gzip" if path.suffix == ".gz" else None) as file:
            for piece in pieces:
                lines = (json.dumps(row, ensure_ascii=False) + "\n" for row in piece.to_pylist())
                file.write("".join(lines).encode())


def _sidecar(path: Path) -> Path:
    return path.with_name(f"{path.name}.provenance")


class TableOutput:
    """A table that grows as parts in `PATH.parts`, and appears at `PATH` when it is whole."""

    def __init__(self, path: Path, schema: pa.Schema, provenance: Provenance, part_size: int):
        if not path.name.endswith(_SUFFIXES):
            raise PscError(f"Cannot write {path}: the name must end in {' or '.join(_SUFFIXES)}.")
        self.path, self._schema, self._provenance = path, schema, provenance
        self._folder, self.part_size = path.with_name(f"{path.name}.parts"), part_size
        in_parts = provenance.settings | {"part_size": part_size}
        self._in_progress = provenance.model_copy(update={"settings": in_parts})
        with lock(path):
            self._require_same()

    def _require_same(self) -> None:
        started = self._folder / "provenance.json"
        if self.path.exists():
            earlier = read_provenance(self.path) if self.path.is_file() else None
            if earlier is None:
                raise PscError(
                    f"{self.path} exists, and psc did not write it. Choose another name."
                )
            earlier.require_same(self._provenance, self.path)
        elif started.exists():
            earlier = Provenance.parse(started.read_bytes(), started)
            earlier.require_same(self._in_progress, self._folder)

    def _part(self, part: int) -> Path:
        return self._folder / f"{part:06}.parquet"

    def has(self, part: int) -> bool:
        # In this order, because the parts go only after the whole table has come.
        return self._part(part).exists() or self.path.exists()

    def write(self, part: int, result: list[Row]) -> None:
        with lock(self.path):
            self._require_same()
            if self.has(part):
                return
            # The first part claims the output, so a run that fails at its start blocks nothing.
            write_text(
                self._folder / "provenance.json", self._in_progress.model_dump_json(indent=2)
            )
            with atomic(self._part(part)) as scratch:
                pq.write_table(pa.Table.from_pylist(result, self._schema), scratch)

    def finish(self, parts: int) -> None:
        with lock(self.path):
            self._require_same()
            if not self.path.exists():
                pieces = (pq.read_table(self._part(part)) for part in range(parts))
                write_table(self.path, pieces, self._schema, self._provenance)
            shutil.rmtree(self._folder, ignore_errors=True)
