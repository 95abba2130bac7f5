"""Where the units of a response start and end, in tokens."""

from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from psc_core.text.calls import CallFormat, ToolCall
from psc_core.text.division import Division, Piece
from psc_core.text.draft import tokens_before
from psc_core.text.markers import Markers
from psc_core.text.sections import Section, ends_in_reasoning


@dataclass(frozen=True)
class Rendering:
    """A document as the model reads it, not yet divided into units."""

    text: str
    tokens: list[int]
    ends: list[int]
    """For each token, how many characters have been read with it, if only in part."""
    sections: list[Section]
    """Where the response's reasoning and answer lie in `text`."""
    context: int
    """The most tokens that the model takes."""
    markers: Markers | None = None
    """The markers of its reasoning, if the model or the user has any."""
    remarks: Sequence[str] = ()
    """Notes for the user, each of which completes "3 of the documents ..."."""
    calls: Sequence[ToolCall] = ()
    """Where the response's tool calls lie in `text`."""
    call_format: CallFormat | None = None
    """How the model writes tool calls, if its template has a way."""


@dataclass(frozen=True)
class Boundary:
    """Where a unit starts and ends, in tokens."""

    position: int
    """The last token before the unit."""
    end: int
    """One past the unit's last token."""
    reference: str
    """The unit's text."""
    section: str = "answer"
    seen: int = 0
    """How many characters of the document's text the model has read at `position`."""


@dataclass(frozen=True)
class TokenizedDocument:
    """A document's tokens, and the boundary of each whole unit."""

    tokens: list[int]
    boundaries: list[Boundary]
    cut: int = 0
    """Units left out because generation stopped inside them."""
    too_long: int = 0
    """Units left out because they pass the end of the model's context."""
    text: str | None = None
    """The whole document as the model reads it, template and all."""
    remarks: Sequence[str] = field(default=(), compare=False)
    """Notes for the user, each of which completes "3 of the documents ..."."""
    sections: Sequence[Section] = ()
    """Where the response's reasoning and answer lie in `text`."""
    cut_unit: Boundary | None = None
    """The unit that the token limit or the context cut short, as far as it goes."""
    token_ends: Sequence[int] = field(default=(), compare=False)
    """For each token, how many characters of `text` have been read with it."""
    context: int | None = field(default=None, compare=False)
    """The most tokens that the model takes."""
    calls: Sequence[ToolCall] = ()
    """Where the response's tool calls lie in `text`."""
    call_format: CallFormat | None = field(default=None, compare=False)
    """How the model writes tool calls, if its template has a way."""

    @property
    def begun_units(self) -> list[Boundary]:
        """The boundaries of the whole units, and then that of the cut one."""
        return [*self.boundaries, self.cut_unit] if self.cut_unit else list(self.boundaries)

    @property
    def ends_in_reasoning(self) -> bool:
        """Whether the reasoning never closes, which means that the response was cut off."""
        return ends_in_reasoning(self.sections)


def find_boundaries(rendering: Rendering, division: Division, finished: bool) -> TokenizedDocument:
    """Divide a rendered document into units. If it is not `finished`, the last may be cut off."""
    text, ends = rendering.text, rendering.ends
    units = list(division.pieces(text, ends, rendering.sections, rendering.calls))
    was_cut_off = not finished or ends_in_reasoning(rendering.sections)
    cut_short = []
    if was_cut_off and units and not units[-1].whole:
        cut_short.append(units.pop())

    boundaries: list[Boundary] = []
    too_long: list[Piece] = []
    reference_start = 0
    for unit in units:
        position = tokens_before(unit, ends) - 1
        end = _end_token(unit, ends)
        if end > rendering.context:
            too_long.append(unit)
        elif boundaries and position == boundaries[-1].position:
            # No boundary lies between two units that start in one token, so they are joined.
            joined = text[reference_start : unit.end]
            boundaries[-1] = replace(boundaries[-1], end=end, reference=joined)
        elif position >= 0:
            reference_start = unit.start
            reference = text[unit.start : unit.end]
            boundaries.append(Boundary(position, end, reference, unit.section, ends[position]))
    return TokenizedDocument(
        tokens=rendering.tokens[: rendering.context],
        boundaries=boundaries,
        cut=len(cut_short),
        too_long=len(too_long),
        text=text,
        remarks=rendering.remarks,
        sections=rendering.sections,
        cut_unit=_cut_boundary(rendering, [*too_long, *cut_short], boundaries),
        token_ends=ends[: rendering.context],
        context=rendering.context,
        calls=rendering.calls,
        call_format=rendering.call_format,
    )


def _cut_boundary(
    rendering: Rendering, left_out: Sequence[Piece], boundaries: Sequence[Boundary]
) -> Boundary | None:
    """The boundary before the first unit that is left out, if it is new and within the context."""
    if not left_out:
        return None
    unit = left_out[0]
    ends = rendering.ends
    position = tokens_before(unit, ends) - 1
    end = min(_end_token(unit, ends), rendering.context)
    last_position = boundaries[-1].position if boundaries else -1
    if not last_position < position < end - 1:
        return None
    reference = rendering.text[unit.start : min(unit.end, ends[end - 1])]
    return Boundary(position, end, reference, unit.section, ends[position])


def _end_token(unit: Piece, ends: Sequence[int]) -> int:
    """One past a unit's last token."""
    # The last character may take several tokens, the last of which may run into the break.
    ended_within = bisect_right(ends, unit.end)
    through_last_character = bisect_left(ends, unit.end) + 1
    return min(len(ends), max(ended_within, through_last_character))
