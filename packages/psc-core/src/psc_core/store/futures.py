"""The folder that `psc resample` writes: its tables, and the counts that they give."""

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby, pairwise
from pathlib import Path
from typing import Self

import numpy as np
import pyarrow as pa

from psc_core.base.errors import PscError
from psc_core.io.digests import digest, file_digest
from psc_core.io.parquet import read_parquet
from psc_core.io.provenance import Provenance
from psc_core.io.table_reader import Row
from psc_core.io.table_writer import read_provenance

UNFINISHED = "unfinished"
"""The outcome of a rollout, or of a response, that was cut off."""
UNREADABLE = "unreadable"
"""The outcome of a finished one whose value cannot be told, as when grading takes too long."""
NOT_KNOWN = (UNFINISHED, UNREADABLE)
"""What stands in the place of an outcome, and so is nothing to commit to or to come back to."""
NEXT_UNIT = "next"
"""The `--outcome` that is the text of the next unit, and so has no classes and no curve."""

ROLLOUTS_SCHEMA = pa.schema(
    {
        "example": pa.string(),
        "document": pa.string(),
        "condition": pa.string(),  # `plain` or `perturbed`.
        "sample": pa.int32(),
        "tokens": pa.list_(pa.int32()),  # The new ones. An imported rollout may have none.
        "text": pa.string(),
        "finished": pa.bool_(),
        "outcome": pa.string(),
        "inserted": pa.string(),  # If perturbed, what stands between the boundary and `text`.
    }
)

BOUNDARIES_SCHEMA = pa.schema(
    {
        "example": pa.string(),
        "document": pa.string(),
        "group": pa.string(),
        "paragraph": pa.int32(),
        "section": pa.string(),
        "turn": pa.int32(),
        "prompt": pa.string(),
        "reference": pa.string(),
        "written": pa.int32(),  # The tokens of the response before the boundary.
        "remaining": pa.int32(),  # And those after it.
        "actual": pa.string(),  # The outcome of what really followed.
        "settles": pa.bool_(),  # Whether the unit that really followed decides that outcome.
    }
)
"""The columns of boundaries.parquet that come before the labels and the places in the text."""

RETURNS_SCHEMA = pa.schema(
    {
        "example": pa.string(),  # The boundary before the unit that is displaced.
        "condition": pa.string(),  # The unit was `perturbed`, `kept`, or `resampled` freely.
        "sample": pa.int32(),
        "outcome_returns": pa.bool_(),  # Whether the rollout has the outcome `actual`.
        "similarity": pa.float64(),  # The cosine of that unit with the rollout's nearest one.
        "content_returns": pa.bool_(),
    }
)


@dataclass(frozen=True)
class OutcomeCounts:
    """The plain rollouts of one document, counted."""

    boundaries: list[Row]
    """Its rows of boundaries.parquet, in order."""
    outcomes: list[str]
    """All that its rollouts or the response itself gave, sorted."""
    counts: np.ndarray
    """`[boundaries, outcomes]`"""

    @classmethod
    def from_tallies(cls, boundaries: list[Row], tallies: Sequence[Mapping[str, int]]) -> Self:
        """Lay out the counts of one document, given each boundary's count of each outcome."""
        actual = {row["actual"] for row in boundaries if row["actual"] is not None}
        outcomes = sorted(actual.union(*tallies))
        counts = [[tally.get(outcome, 0) for outcome in outcomes] for tally in tallies]
        return cls(boundaries, outcomes, np.array(counts, dtype=np.int64))

    def stretches(self) -> list["OutcomeCounts"]:
        """Cut the document after each boundary whose unit `settles` the outcome.

        Within a stretch every boundary asks the same question, so only there may they be pooled.
        All stretches keep the document's `outcomes`. The last may end without settling.
        """
        ends = [index + 1 for index, row in enumerate(self.boundaries) if row["settles"]]
        cuts = sorted({0, *ends, len(self.boundaries)})
        return [
            OutcomeCounts(self.boundaries[start:end], self.outcomes, self.counts[start:end])
            for start, end in pairwise(cuts)
        ]


class Futures:
    """The rollouts of a store's boundaries, as `psc resample` has saved them in a folder."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path)
        self.rollouts_file = self.path / "rollouts.parquet"
        self.boundaries_file = self.path / "boundaries.parquet"
        self.returns_file = self.path / "returns.parquet"

    def __fspath__(self) -> str:
        return str(self.path)

    @cached_property
    def provenance(self) -> Provenance:
        """What made the rollouts. Raises unless they are finished."""
        is_finished = self.rollouts_file.is_file() and self.boundaries_file.is_file()
        provenance = read_provenance(self.rollouts_file) if is_finished else None
        if provenance is None:
            raise PscError(f"{self.path} holds no finished rollouts. `psc resample` makes them.")
        return provenance

    @property
    def outcome(self) -> str:
        """The outcome that was read, as `--outcome` named it."""
        return self.provenance.settings["outcome"]

    @property
    def digest(self) -> str:
        """Identifies the content, which changes when more rollouts are drawn."""
        return digest(file_digest(self.rollouts_file), file_digest(self.boundaries_file))

    def tables(self) -> list[Path]:
        """Return the files that `psc eval` takes in."""
        files = (self.boundaries_file, self.rollouts_file, self.returns_file)
        return [file for file in files if file.exists()]

    def counts(self) -> Iterator[OutcomeCounts]:
        """Yield the counts of each document, in the order of the store."""
        rollouts = read_parquet(self.rollouts_file, ["example", "condition", "outcome"])
        totals = rollouts.group_by(rollouts.column_names).aggregate([([], "count_all")])
        counts_at: dict[str, dict[str, int]] = {}
        for row in totals.to_pylist():
            if row["condition"] == "plain":
                counts_at.setdefault(row["example"], {})[row["outcome"]] = row["count_all"]

        rows = read_parquet(self.boundaries_file, BOUNDARIES_SCHEMA.names).to_pylist()
        for _, of_document in groupby(rows, lambda row: row["document"]):
            boundaries = list(of_document)
            tallies = [counts_at.get(row["example"], {}) for row in boundaries]
            yield OutcomeCounts.from_tallies(boundaries, tallies)
