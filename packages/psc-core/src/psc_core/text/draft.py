"""A response while it is being written, and the units that it has so far."""

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from psc_core.text.division import Division, Piece
from psc_core.text.sections import Markers, find_sections


@dataclass(frozen=True)
class Draft:
    opening: str
    """All that the model read before the response."""
    division: Division
    markers: Markers | None
    """Those of the model's reasoning, if it has any."""

    def pieces(self, text: str, ends: Sequence[int], over: bool = False) -> Iterator[Piece]:
        """`ends` says where each token of `text` ends. Unless it is `over`, more may follow."""
        # What may yet become a marker is no text of a unit.
        markers = () if over else self.markers or ()
        if begun := [m[:n] for m in markers for n in range(1, len(m)) if text.endswith(m[:n])]:
            text = text.removesuffix(max(begun, key=len))
        shift = len(self.opening)
        sections = [
            one._replace(start=one.start - shift, end=one.end - shift)
            for one in find_sections(self.opening + text, shift, self.markers or Markers())
        ]
        return self.division.pieces(text, ends, sections)


def tokens_before(piece: Piece, ends: Sequence[int]) -> int:
    """How many of a response's tokens hold no text of the unit. The last is its boundary."""
    return bisect_right(ends, piece.start)
