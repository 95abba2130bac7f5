"""The rows of a response's figure: which units show their text, and how tall each is, in inches."""

from dataclasses import dataclass
from itertools import groupby

from matplotlib.font_manager import FontProperties
from matplotlib.textpath import text_to_path

from psc_core.kit import printable
from psc_eval.findings.responses import ResampledResponse

TEXT_SIZE = 7.5
LINE_HEIGHT = 0.13
_PADDING = 0.13
_LEAST_HEIGHT = 0.32
"""An effect takes two lines."""
_MOST_WITH_TEXT = 22
_KEPT_OF_LONG = 14
"""A longer response shows the text of this many units at most."""
_FOLDED_HEIGHT = 4.0
"""The units without text share this much, unless it would make them taller than `_THIN_HEIGHT`."""
_THIN_HEIGHT = 0.035
_FEW_UNITS = 12
_POINTS_PER_INCH = 72
_LONGEST_LINE = 200
"""No line holds more characters."""


@dataclass(frozen=True)
class UnitRow:
    top: float
    bottom: float
    lines: list[str] | None
    """Its text, or None if the row is too thin for any."""

    @property
    def middle(self) -> float:
        return (self.top + self.bottom) / 2


def unit_rows(response: ResampledResponse, text_width: float) -> list[UnitRow]:
    """Return a row for each unit, measured down from the first boundary."""
    count = len(response.boundaries)
    with_text = _units_with_text(response)
    most_lines = 4 if count <= _FEW_UNITS else 2
    thin_height = min(_THIN_HEIGHT, _FOLDED_HEIGHT / max(count - len(with_text), 1))
    rows = []
    top = 0.0
    for has_text, group in groupby(range(count), lambda index: index in with_text):
        indices = list(group)
        for index in indices:
            if has_text:
                lines = wrap(response.boundaries[index].reference, text_width, most_lines)
                height = max(len(lines) * LINE_HEIGHT + _PADDING, _LEAST_HEIGHT)
            else:
                lines = None
                height = max(thin_height, 1.3 * LINE_HEIGHT / len(indices))
            rows.append(UnitRow(top, top + height, lines))
            top += height
    return rows


def _units_with_text(response: ResampledResponse) -> set[int]:
    """Return all units, or of a long response the ends, the commitment and the largest effects."""
    boundaries = response.boundaries
    if len(boundaries) <= _MOST_WITH_TEXT:
        return set(range(len(boundaries)))
    kept = {0, len(boundaries) - 1}
    if response.commitment is not None:
        kept |= {max(response.commitment - 1, 0), response.commitment}
    sizes = {
        index: abs(boundary.main_effects[0].value)
        for index, boundary in enumerate(boundaries)
        if boundary.main_effects and index not in kept
    }
    largest_first = sorted(sizes, key=lambda index: -sizes[index])
    return kept | set(largest_first[: _KEPT_OF_LONG - len(kept)])


def wrap(text: str, width: float, most_lines: int, size: float = TEXT_SIZE) -> list[str]:
    """Break a text into lines of `width` inches. What does not fit gives way to an ellipsis."""
    rest = printable(" ".join(text.split()))
    lines: list[str] = []
    while rest and len(lines) < most_lines:
        end = _characters_that_fit(rest, width, size)
        if end < len(rest) and len(lines) == most_lines - 1:
            return [*lines, f"{rest[: max(end - 2, 1)].rstrip()}\u2026"]
        if end < len(rest) and " " in rest[: end + 1]:
            end = rest.rindex(" ", 0, end + 1)
        lines.append(rest[:end])
        rest = rest[end:].lstrip()
    return lines


def _characters_that_fit(text: str, width: float, size: float) -> int:
    fitting = 1
    too_many = min(len(text), _LONGEST_LINE) + 1
    while too_many - fitting > 1:
        middle = (fitting + too_many) // 2
        if width_of(text[:middle], size) <= width:
            fitting = middle
        else:
            too_many = middle
    return fitting


def width_of(text: str, size: float = TEXT_SIZE) -> float:
    font = FontProperties(size=size)
    points, _, _ = text_to_path.get_text_width_height_descent(text, font, ismath=False)
    return points / _POINTS_PER_INCH
