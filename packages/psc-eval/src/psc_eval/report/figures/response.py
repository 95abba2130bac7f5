"""One response as a figure: its units on the left, and its outcomes' probabilities beside them.

The figure is laid out by hand, in inches, so that each row of text is level with its bands.
"""

from itertools import groupby
from math import ceil
from typing import Any

from matplotlib.figure import Figure
from matplotlib.patches import Rectangle

from psc_eval.findings.responses import Effect
from psc_eval.report.bands import Bands
from psc_eval.report.figures.figure import PAGE_WIDTH, label
from psc_eval.report.figures.response_bands import (
    BANDS_WIDTH,
    INK,
    QUIET,
    BandsPanel,
    fill,
    legend_entries,
)
from psc_eval.report.figures.response_rows import (
    LINE_HEIGHT,
    TEXT_SIZE,
    UnitRow,
    unit_rows,
    wrap,
)
from psc_eval.report.wording import counted

# From the figure's left edge.
_MARGIN = 0.05
_TEXT_LEFT = 0.32
_TEXT_WIDTH = 3.2
_BANDS_LEFT = 3.65
_EFFECTS_LEFT = _BANDS_LEFT + BANDS_WIDTH + 0.09

_LEAST_HEADER = 0.56
_ENDING_HEIGHT = 0.2
_LEGEND_COLUMNS = 5
_LEGEND_LINE = 0.17
_RULE = "#d5d9de"
_HIGHLIGHT = "#fff3c4"


class ResponseDrawing:
    """Draws a response's `figure`. Use it within `styled`."""

    def __init__(self, bands: Bands, noun: str) -> None:
        self._bands = bands
        self._response = bands.response
        self._noun = noun
        self._rows = unit_rows(self._response, _TEXT_WIDTH)
        prompt = wrap(self._response.prompt or "", _BANDS_LEFT - 0.35, most_lines=5)
        legend = legend_entries(bands)
        header = max((len(prompt) + 1) * LINE_HEIGHT + 0.17, _LEAST_HEADER)
        legend_lines = ceil(len(legend) / _LEGEND_COLUMNS)
        body = self._rows[-1].bottom
        footer = _ENDING_HEIGHT + legend_lines * _LEGEND_LINE + 0.1
        height = header + body + footer

        self.figure = Figure(figsize=(PAGE_WIDTH, height))
        self.figure.set_layout_engine("none")  # Unlike `layout="none"`, this outlasts `savefig`.
        self._page = self.figure.add_axes((0, 0, 1, 1), xlim=(0, PAGE_WIDTH))
        self._page.set_ylim(body + footer, -header)
        self._page.set_axis_off()
        place = (
            _BANDS_LEFT / PAGE_WIDTH,
            footer / height,
            BANDS_WIDTH / PAGE_WIDTH,
            body / height,
        )
        axes = self.figure.add_axes(place, xlim=(0, 1), ylim=(body, 0))

        self._draw_header(prompt)
        self._draw_units()
        BandsPanel(axes, bands, self._rows).draw()
        self._draw_commitment()
        self._draw_ending()
        self.figure.legend(
            [handle for _, handle in legend],
            [name for name, _ in legend],
            loc="lower center",
            ncols=ceil(len(legend) / legend_lines),
            fontsize=TEXT_SIZE,
            borderaxespad=0.1,
            handlelength=1.7,
        )

    def _write(self, x: float, y: float, text: str, **style: Any) -> None:
        usual: dict[str, Any] = {
            "size": TEXT_SIZE,
            "va": "center",
            "color": INK,
            "linespacing": 1.25,
        }
        self._page.text(x, y, text, **usual | style)

    def _draw_header(self, prompt: list[str]) -> None:
        if prompt:
            self._write(_MARGIN, -0.1, "\n".join(prompt), va="bottom", color=QUIET)
            above = -0.1 - (len(prompt) + 0.5) * LINE_HEIGHT
            self._write(_MARGIN, above, "Prompt", weight="bold")
        middle = _BANDS_LEFT + BANDS_WIDTH / 2
        title = f"Chance of each {self._bands.palette.noun}\nif the model writes on from here"
        self._write(middle, -0.23, title, ha="center", va="bottom", weight="bold")
        if any(boundary.main_effects for boundary in self._response.boundaries):
            title = f"Effect of the\n{label(self._noun, 14)}"
            self._write(_EFFECTS_LEFT, -0.23, title, va="bottom", weight="bold")

    def _draw_units(self) -> None:
        numbered = list(enumerate(self._rows))
        for has_text, group in groupby(numbered, lambda pair: pair[1].lines is not None):
            run = list(group)
            if has_text:
                for index, row in run:
                    self._draw_unit(index, row)
                continue
            rows = [row for _, row in run]
            top = rows[0].top
            bottom = rows[-1].bottom
            self._page.hlines(top, _MARGIN, _BANDS_LEFT, _RULE, linewidth=0.5)
            text = f"\u2026 {counted(len(run), self._noun)} \u2026"
            self._write(_TEXT_LEFT, (top + bottom) / 2, text, color=QUIET, style="italic", size=7)
            for index, row in run:
                if self._response.boundaries[index].main_effects:
                    self._highlight(row)

    def _draw_unit(self, index: int, row: UnitRow) -> None:
        boundary = self._response.boundaries[index]
        self._page.hlines(row.top, _MARGIN, _BANDS_LEFT, _RULE, linewidth=0.5)
        number = str(boundary.paragraph + 1)
        self._write(_TEXT_LEFT - 0.07, row.middle, number, ha="right", color=QUIET, size=6.5)
        if row.lines:
            self._write(_TEXT_LEFT, row.middle, "\n".join(row.lines))
        else:
            self._write(_TEXT_LEFT, row.middle, "no text was recorded", color=QUIET, style="italic")
        if boundary.main_effects:
            self._highlight(row)
            self._draw_effect(boundary.main_effects[0], row)

    def _highlight(self, row: UnitRow) -> None:
        size = PAGE_WIDTH - 2 * _MARGIN, row.bottom - row.top
        self._page.add_patch(Rectangle((_MARGIN, row.top), *size, color=_HIGHLIGHT, linewidth=0))

    def _draw_effect(self, effect: Effect, row: UnitRow) -> None:
        band = self._bands.all[self._bands.index_of(effect.outcome)]
        corner = (_EFFECTS_LEFT, row.middle - 0.105)
        self._page.add_patch(Rectangle(corner, 0.08, 0.08, **fill(band, QUIET)))
        left = _EFFECTS_LEFT + 0.12
        self._write(left, row.middle - 0.06, f"{_points(effect.value)} points", weight="bold")
        interval = f"{_points(effect.low)} to {_points(effect.high)}"
        self._write(left, row.middle + 0.075, interval, size=7, color=QUIET)

    def _draw_commitment(self) -> None:
        if self._response.commitment is None:
            return
        top = self._rows[self._response.commitment].top
        self._page.hlines(top, _MARGIN, _BANDS_LEFT, INK, linewidth=1.3)
        box = {"boxstyle": "round,pad=0.2,rounding_size=0.5", "color": INK}
        style = {"ha": "right", "color": "white", "weight": "bold", "size": 6, "bbox": box}
        self._write(_BANDS_LEFT - 0.1, top, " committed from here ", **style)

    def _draw_ending(self) -> None:
        last, bottom = self._response.boundaries[-1], self._rows[-1].bottom
        self._page.hlines(bottom, _MARGIN, _BANDS_LEFT, _RULE, linewidth=0.5)
        if last.actual is not None:
            outcome = label(self._bands.palette.name(last.actual), 22)
            text = f"Real outcome: {outcome}"
            self._write(_BANDS_LEFT + BANDS_WIDTH / 2, bottom + 0.11, text, ha="center")


def _points(change: float) -> str:
    """Format a change of probability in percentage points."""
    return f"{round(100 * change):+d}".replace("-", "\u2212")
