"""Reads and checks a table of rollouts that were made elsewhere."""

import json
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field, field_validator

from psc_core import PscError, internal, kit
from psc_maps.rollouts.saved import PLAIN

_UNIT_COLUMNS = ("boundary", "paragraph", "unit")
_PLACES = [("example",), *(("document", column) for column in _UNIT_COLUMNS)]
_LAYOUTS = [(*place, content) for place in _PLACES for content in ("text", "outcome")]
_ERROR_COLUMNS = ("error", "server_error")
_NO_ERROR = ("", "none", "null", "na", "nan", "false", "0")
_Index = Annotated[int, Field(ge=0, lt=2**31)]


class GivenRollout(internal.Record):
    """One row of an imported table of rollouts."""

    number: int
    """The row's number in its file, for messages."""
    document: str
    boundary: _Index
    text: internal.Text | None = None
    outcome: internal.Text | None = None
    finished: bool = True
    sample: _Index | None = None
    tokens: list[_Index] | None = None
    # A table without a store may tell these of its boundaries.
    tokens_before: _Index | None = None
    actual: internal.Text | None = None
    prompt: internal.Text = ""
    reference: internal.Text = ""

    @field_validator("outcome", "actual", mode="before")
    @classmethod
    def _spelt(cls, value: Any) -> Any:
        """Spell a class alike, whichever type its file has given it."""
        if isinstance(value, float) and value.is_integer():
            return str(int(value))
        if not isinstance(value, str | bool):
            return value
        text = str(value).strip()
        is_keyword = text.lower() in ("true", "false", internal.UNFINISHED)
        return text.lower() if is_keyword else text or None

    @field_validator("tokens", mode="before")
    @classmethod
    def _as_ids(cls, value: Any) -> Any:
        """Read the list that a CSV file spells. A number is a count of tokens, and tells no ids."""
        if isinstance(value, str):
            value = json.loads(value)
        return None if isinstance(value, int | float) else value

    @property
    def example(self) -> str:
        return f"{self.document}:{self.boundary}"

    @property
    def is_cut_off(self) -> bool:
        return not self.finished or self.outcome == internal.UNFINISHED


@dataclass
class GivenTable:
    """The plain rollouts of a table, by document and boundary, in the order of their samples."""

    path: Path
    documents: dict[str, dict[int, list[GivenRollout]]] = field(default_factory=dict)
    remarks: list[str] = field(default_factory=list)

    def fault(self, rollout: GivenRollout, what: str) -> PscError:
        return PscError(f"{self.path}, row {rollout.number}: {what}")


def read_given(path: Path) -> GivenTable:
    table = GivenTable(path)
    failed = 0
    not_plain = 0
    tells_endings = False
    for number, row in kit.read_rows(path, *_LAYOUTS):
        if any(str(row.get(name)).strip().lower() not in _NO_ERROR for name in _ERROR_COLUMNS):
            failed += 1
            continue
        if str(row.get("condition")).strip().lower() not in (PLAIN, "none"):
            not_plain += 1
            continue
        rollout = _checked(row, path, number)
        tells_endings |= rollout.outcome is not None or any("finish" in name for name in row)
        boundaries = table.documents.setdefault(rollout.document, defaultdict(list))
        boundaries[rollout.boundary].append(rollout)

    if failed:
        table.remarks.append(f"{failed:,} rows of {path.name} hold an error, and are left out.")
    if not_plain:
        table.remarks.append(
            f"{not_plain:,} rows of {path.name} have a `condition` other than plain, and are left "
            "out."
        )
    if not table.documents:
        raise PscError(f"{path} has no rollout to count. {' '.join(table.remarks)}")
    if not tells_endings:
        table.remarks.append(
            f"{path.name} has no column `finished`, so no rollout is taken to have been cut off."
        )
    for boundaries in table.documents.values():
        for rollouts in boundaries.values():
            _sort_by_sample(table, rollouts)
    return table


def _checked(row: internal.Row, path: Path, number: int) -> GivenRollout:
    cells = {**row, "number": number}
    if row.get("example") is not None:
        document, _, boundary = str(row["example"]).strip().rpartition(":")
        if not document or not boundary.isdecimal():
            raise PscError(
                f"{path}, row {number}: the example {row['example']!r:.60} is not of the form "
                "DOCUMENT:UNIT, with units counted from 0."
            )
        cells |= {"document": document, "boundary": boundary}
    elif "document" not in row:
        raise PscError(f"{path}, row {number}, column 'example' is empty.")
    else:
        cells["boundary"] = next((row[name] for name in _UNIT_COLUMNS if name in row), None)
    if internal.is_cut_off(row):
        cells["finished"] = False
    elif "finished" in row and row["finished"] is None:
        raise PscError(f"{path}, row {number}, column 'finished' is empty.")
    if "text" in row and row["text"] is None and "outcome" not in row:
        cells["text"] = ""  # The model ended at once.
    rollout = internal.check_row(GivenRollout, cells, path, number)
    if rollout.text is None and rollout.outcome is None and rollout.finished:
        raise PscError(
            f"{path}, row {number}, column 'outcome' is empty. Name it, as `no answer` or "
            "`unfinished`: leaving such rollouts out would bias the others' shares."
        )
    return rollout


def _sort_by_sample(table: GivenTable, rollouts: list[GivenRollout]) -> None:
    """Sort one boundary's rollouts, and refuse one that is there twice."""
    row_of_sample: dict[int, int] = {}
    for rollout in rollouts:
        if rollout.sample is None:
            continue
        earlier = row_of_sample.setdefault(rollout.sample, rollout.number)
        if earlier != rollout.number:
            raise table.fault(
                rollout,
                f"sample {rollout.sample} of {rollout.example} is in row {earlier} too. Remove "
                "one, or number them anew if they are two rollouts.",
            )
    rollouts.sort(key=lambda rollout: (rollout.sample is None, rollout.sample or 0))
