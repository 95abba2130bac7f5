"""The settings of `psc scan`."""

from dataclasses import KW_ONLY, dataclass
from pathlib import Path
from typing import Annotated

from psc_core import Flag, Workers, kit
from psc_core.internal import ALONE, SCAN_FILE, Prompting


@dataclass(frozen=True)
class ScanTranscripts(Prompting, kit.Settings):
    """Rank new transcripts by a saved FORECAST. Run it again to resume.

    They come from a store, or from a corpus in any format, and need no labels. The model, its
    template and the unit are the forecast's.
    """

    unrecorded = ("column", "group", "system")

    forecast: kit.Input
    transcripts: Annotated[kit.Location, Flag(argument=True, metavar="STORE|CORPUS")]
    output: kit.Location
    """This folder gets scan.parquet, results.duckdb and report.html."""
    _: KW_ONLY
    labels: kit.Location | None = None
    """Take more labels from this table, whose rows are named by a document's `id`, an `example` or
    a `group`."""
    column: str = "prompt"
    """Read a corpus's prompts or messages from this column."""
    group: Annotated[str | None, Flag(metavar="COLUMN")] = None
    """Count a corpus's rows that have one value in this column as one group, in the intervals."""
    model: kit.StoreModel = None
    workers: Workers = ALONE

    @property
    def table_file(self) -> Path:
        return Path(self.output, SCAN_FILE)
