"""A response while it is being written, and the units that it has so far."""

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from psc_core.text.calls import CallFormat, Layout, find_layout
from psc_core.text.division import Division, Piece
from psc_core.text.markers import Markers
from psc_core.text.sections import find_sections


@dataclass(frozen=True)
class Draft:
    """Finds the units of a response that a model is still writing."""

    opening: str
    """All that the model read before the response."""
    division: Division
    markers: Markers | None
    """The markers around the model's reasoning, if it has any."""
    call_format: CallFormat | None = None
    """How the model writes tool calls, if its template has a way."""

    def pieces(self, text: str, ends: Sequence[int], over: bool = False) -> Iterator[Piece]:
        """The units of `text`, whose tokens end at `ends`. Unless it is `over`, more may follow."""
        text, (sections, calls) = self.layout(text, over)
        return self.division.pieces(text, ends, sections, calls)

    def layout(self, text: str, over: bool) -> tuple[str, Layout]:
        """The text without an ending that may yet become markup, and its sections and calls."""
        if self.markers and not over:
            text = _without_begun_marker(text, self.markers)
        markers = self.markers or Markers()
        if self.call_format and not over and self.division.splitter.breaks_at_calls:
            text = self.call_format.without_begun_call(text, markers)
        in_reasoning = markers.are_open_after(self.opening)
        sections = find_sections(text, 0, markers, in_reasoning, over)
        return text, find_layout(text, sections, markers, self.call_format, over)


def _without_begun_marker(text: str, markers: Markers) -> str:
    """The text without an ending that may yet become a marker, which would be in no unit."""
    if markers.channels and " to=".startswith(text):  # The header of a tool's call starts so.
        return ""
    begun = [
        spelling[:length]
        for spelling in markers.spellings
        for length in range(1, len(spelling))
        if text.endswith(spelling[:length])
    ]
    return text.removesuffix(max(begun, key=len, default=""))


def tokens_before(piece: Piece, ends: Sequence[int]) -> int:
    """How many of a response's tokens hold no text of the unit. The last is its boundary."""
    return bisect_right(ends, piece.start)
