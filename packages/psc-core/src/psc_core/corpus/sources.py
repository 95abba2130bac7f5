"""Reads what a user names as a corpus: through the importer that knows it, or else as a table."""

from collections.abc import Iterator
from functools import cached_property
from os import PathLike, fspath
from pathlib import Path
from typing import NamedTuple

from psc_core.base.errors import PscError, first_line
from psc_core.base.terminal import note
from psc_core.corpus.columns import NESTED_COLUMNS
from psc_core.corpus.importer import Importer, Source
from psc_core.io.hub_paths import HubPath, is_hub_path
from psc_core.io.spool import Spool
from psc_core.io.table_reader import Row, checked_rows, read_rows
from psc_core.io.text_rows import Layouts
from psc_core.registry.installed import plugins

_TABLES_OF_FOLDER = ((".parquet",), (".jsonl", ".ndjson", ".jsonl.gz"), (".json", ".json.gz"))
"""A folder's tables are its files of the first of these kinds that it has."""


class SourceRow(NamedTuple):
    number: int
    where: str
    """The row's place, as an error names it."""
    cells: Row


class SourceReader:
    """Gives the rows of a file, a folder or an `hf://` path, on any number of passes."""

    def __init__(self, name: str | PathLike[str], column: str, prompts: bool) -> None:
        self.name = fspath(name)
        self._column = column
        self._prompts = prompts
        self._imported: Spool[SourceRow] | None = None

    @cached_property
    def source(self) -> Source:
        """What the importers are shown. A file on the hub is downloaded for them."""
        name = self.name
        if is_hub_path(name) and HubPath.parse(name).inner:
            name = str(HubPath.parse(name).download())
        return Source(name, self._prompts, self._column)

    @cached_property
    def _importers(self) -> dict[str, Importer]:
        importers = {}
        for entry in plugins().of_kind("importer"):
            try:
                importers[entry.name] = plugins().find("importer", entry.name).load()()
            except PscError as error:  # It must not keep the other formats from being read.
                note(f"Warning: {error}")
        return importers

    @cached_property
    def _file_importer(self) -> Importer | None:
        importers = self._importers
        names = [name for name in importers if importers[name].recognises(self.source)]
        if len(names) > 1:
            raise PscError(
                f"The importers {' and '.join(names)} each recognise {self.name}.\n"
                "Name a file, or a folder that holds only one format."
            )
        return importers[names[0]] if names else None

    @property
    def imported_layouts(self) -> Layouts:
        """The sets of columns that some importer converts."""
        return [layout for importer in self._importers.values() for layout in importer.columns]

    def converted(self, cells: Row) -> Row:
        """Return a row in psc's layout, if an importer knows its own."""
        for importer in self._importers.values():
            cells = importer.convert(cells, self.source)
        return cells

    def rows(self, layouts: Layouts) -> Iterator[SourceRow]:
        """Return the rows that are not empty. Each must have the columns of one of the layouts."""
        if self._file_importer is None:
            return self._table_rows(layouts)
        return self._imported_rows(self._file_importer, layouts)

    def repeatable_rows(self, layouts: Layouts) -> Iterator[SourceRow]:
        """Return `rows`, of which an importer's are kept on disk for the later passes.

        Logs are slow to parse, and that of a running evaluation changes between two passes.
        """
        if self._file_importer is None:
            return self.rows(layouts)
        if self._imported is None:
            spool = Spool[SourceRow]()
            for row in self.rows(layouts):
                spool.append(row)
            self._imported = spool
        return iter(self._imported)

    def _imported_rows(self, importer: Importer, layouts: Layouts) -> Iterator[SourceRow]:
        try:
            numbered = enumerate(importer.rows(self.source), 1)
            for number, cells in checked_rows(numbered, self.name, layouts):
                row_id = f" ({cells['id']})" if cells.get("id") is not None else ""
                yield SourceRow(number, f"{self.name}, row {number}{row_id}", cells)
        except (OSError, ValueError) as error:
            raise PscError(f"Could not read {self.name}: {first_line(error)}") from error

    def _table_rows(self, layouts: Layouts) -> Iterator[SourceRow]:
        nested = {self._column, *NESTED_COLUMNS}
        nested.update(name for layout in self.imported_layouts for name in layout)
        rows_before = 0
        for table in self._tables():
            number = 0
            for number, cells in read_rows(table, *layouts, unpadded=nested):
                yield SourceRow(rows_before + number, f"{table}, row {number}", cells)
            rows_before += number

    def _tables(self) -> list[Path]:
        if not self.source.path.is_dir():
            return [self.source.path]
        for suffixes in _TABLES_OF_FOLDER:
            tables = self.source.files(*suffixes)
            if tables:
                self._remark_on_other_tables(tables)
                return tables
        raise PscError(
            f"{self.name} is a folder without logs, and without tables in JSON or Parquet.\n"
            "`psc plugins` lists the importers."
        )

    def _remark_on_other_tables(self, tables: list[Path]) -> None:
        others = sorted(set(self.source.files(".jsonl", ".csv", ".tsv")) - set(tables))
        if others and not self.source.remarks:
            self.source.remarks.append(
                f"Only the {tables[0].suffix} files of the folder are read, and not "
                f"{others[0].name} or its like."
            )
