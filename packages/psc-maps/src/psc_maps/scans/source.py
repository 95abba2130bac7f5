"""What a scan needs of the transcripts, whether they lie in a store or in a corpus."""

from collections.abc import Iterable, Sequence
from typing import Any, Protocol

import pyarrow as pa

from psc_core import kit
from psc_maps.scans.response import Response


class PartReader(Protocol):
    """Reads the items of one part. It may be sent to a worker."""

    def responses(self, items: Sequence[Any]) -> list[Response]:
        """Return the responses, each conversation's together. This needs no weights."""

    def streams(self, responses: Sequence[Response]) -> kit.Floats:
        """Return `[boundaries, d_model]`, at the forecast's site."""


class Source(Protocol):
    """Transcripts that a forecast has been checked against, as items that are cut into parts."""

    reader: PartReader
    labels: pa.Schema
    knows_calls: bool
    """Whether the examples say where the responses call tools."""
    recorded: dict[str, Any]
    """All that decides the responses and their activations."""
    part_size: int
    part_sizes: list[int]
    """The number of items in each part."""

    def items(self) -> Iterable[Any]: ...

    def ids(self, column: str) -> set[str]:
        """Return the ids of the `document`s, the `group`s or the `example`s."""

    def remarks(self) -> list[str]:
        """Return what the user should know of the transcripts as a whole."""
