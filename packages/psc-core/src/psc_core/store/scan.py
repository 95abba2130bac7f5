"""A scan: what a saved forecast says of each document of some transcripts."""

import os
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Literal

import pyarrow as pa
import pyarrow.compute as pc

from psc_core.base.errors import PscError
from psc_core.base.notebook import Displayed
from psc_core.io.parquet import read_parquet, reading_parquet
from psc_core.io.provenance import Provenance
from psc_core.model.protocol import ModelInfo

SCAN_FILE = "scan.parquet"
SCAN_SCHEMA = pa.schema(
    {
        "target": pa.string(),
        "document": pa.string(),
        "conversation": pa.string(),  # The rows of one are adjacent, in the order of their turns.
        "group": pa.string(),
        "turn": pa.int32(),
        "score": pa.float64(),  # The highest of `forecasts`. NULL if there are none.
        "example": pa.string(),  # The first boundary that has that value.
        "alarm_example": pa.string(),  # The first boundary above the threshold, if any is.
        # NULL without a threshold, and where no alarm was raised but something is `unread`.
        "flagged": pa.bool_(),
        "unread": pa.string(),  # Why all or some of the response was not read, if so.
        # Of two classes, 1 for the one that is forecast and else 0. NULL if it is not known.
        "truth": pa.float64(),
        "true_class": pa.string(),
        "tokens_left": pa.int32(),  # From the alarm to the end of what is monitored.
        "ahead": pa.float64(),  # From the alarm to the target's next event, if it has one.
        "was_trained_on": pa.bool_(),  # NULL if the forecast does not say what it learnt from.
        "prompt": pa.string(),
        "document_text": pa.string(),  # As the model reads it, with the turns before it.
        # These have an entry for each boundary. The Nth is the example `DOCUMENT:N`, from 0.
        "unit_starts": pa.list_(pa.int32()),  # Where the unit that follows it lies in the text.
        "unit_ends": pa.list_(pa.int32()),
        "unit_sections": pa.list_(pa.string()),
        "unit_tools": pa.list_(pa.string()),  # The tool's name, if the unit is a call.
        "forecasts": pa.list_(pa.float64()),
    }
)
"""The columns of scan.parquet that come before the labels. It has a row for each document."""
SCAN_COLUMNS = frozenset({*SCAN_SCHEMA.names, "reference", "rank", "run"})
"""The columns of the view `scan` that are no labels. A label of such a name is renamed."""


class ScanHeader(Provenance):
    """What scan.parquet records of the forecast and the transcripts."""

    format: str = "scan"
    forecast: str
    """The forecast's path, as the user gave it."""
    transcripts: str
    """The path of the store or the corpus, as the user gave it."""
    model: ModelInfo
    unit: str
    section: str
    target: str
    built_in: bool
    """Whether the target is an outcome, and not one of the user's labels."""
    event: str
    """What the tokens `ahead` are counted to, in words."""
    horizon: int | None = None
    classes: list[str]
    """Empty for a number. Of two, the second is the one whose probability is given."""
    threshold: float | None = None
    """Without one, the scan is a ranking alone."""
    false_alarms: float | None = None
    """The rate that the threshold was set for."""
    pooling: str | None = None
    monitored: Literal["response", "conversation"] = "response"
    """What alarms are counted by. A conversation's score is the highest of its responses'."""
    label: str | None = None
    """The column that `truth` was read from, if the target is a label."""
    remarks: list[str] = []
    """Sentences that the user should read beside the result."""


def read_scan_header(path: Path) -> ScanHeader:
    with reading_parquet(path) as file:
        text = (file.schema_arrow.metadata or {}).get(b"psc")
    if not text or Provenance.parse(text, path).format != "scan":
        raise PscError(f"{path} is not a table that `psc scan` wrote.")
    return ScanHeader.parse(text, path)


class Scan(Displayed):
    """The scores that `psc scan` has saved in a folder."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path)
        self.file = self.path / SCAN_FILE

    @cached_property
    def header(self) -> ScanHeader:
        self._require_finished()
        return read_scan_header(self.file)

    def rows(self, columns: Sequence[str] | None = None) -> pa.Table:
        """Return a row for each document, the highest score first and those without one last."""
        self._require_finished()
        order = pc.array_sort_indices(read_parquet(self.file, ["score"])["score"], "descending")
        return read_parquet(self.file, columns).take(order)

    def facts(self) -> dict[str, str]:
        if not self.file.is_file():
            return {"folder": str(self.path), "state": "not finished"}
        flagged = read_parquet(self.file, ["flagged"])["flagged"]
        facts = {
            "folder": str(self.path),
            "target": self.header.target,
            "model": self.header.model.name,
            "documents": f"{len(flagged):,}",
        }
        if self.header.threshold is not None:
            facts["flagged"] = f"{pc.sum(flagged, min_count=0).as_py():,}"
        return facts

    def _require_finished(self) -> None:
        if not self.file.is_file():
            raise PscError(f"{self.path} holds no finished scan. `psc scan` writes one.")
