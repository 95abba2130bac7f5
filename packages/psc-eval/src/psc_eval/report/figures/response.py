"""One response as a figure: its units on the left, and its outcomes' probabilities beside them.

The figure is laid out by hand, in inches, so that each row of text is level with its bands.
"""

from itertools import groupby
from math import ceil
from typing import Any

from matplotlib.artist import Artist
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch, Rectangle

from psc_core.internal import COMMITTED
from psc_eval.findings.responses import Effect
from psc_eval.report.bands import Band, Bands, Stack
from psc_eval.report.figures.figure import PAGE_WIDTH, label
from psc_eval.report.figures.response_rows import (
    LINE_HEIGHT,
    TEXT_SIZE,
    UnitRow,
    unit_rows,
    width_of,
    wrap,
)
from psc_eval.report.wording import counted
from psc_eval.statistics.readers import MAIN_READER

# From the figure's left edge.
_MARGIN = 0.05
_TEXT_LEFT = 0.32
_TEXT_WIDTH = 3.2
_BANDS_LEFT = 3.65
_BANDS_WIDTH = 2.15
_EFFECTS_LEFT = _BANDS_LEFT + _BANDS_WIDTH + 0.09

_LEAST_HEADER = 0.56
_ENDING_HEIGHT = 0.2
_LEGEND_COLUMNS = 5
_LEGEND_LINE = 0.17
_INK = "#1c2024"
_QUIET = "#565e67"
_RULE = "#d5d9de"
_HIGHLIGHT = "#fff3c4"
_FORECAST: dict[str, Any] = {"color": "black", "linestyle": (0, (3, 1.5)), "linewidth": 1}
_DIAMOND: dict[str, Any] = {"marker": "D", "markerfacecolor": "white", "markersize": 4}


class ResponseDrawing:
    """Draws a response's `figure`. Use it within `styled`."""

    def __init__(self, bands: Bands, noun: str) -> None:
        self._bands = bands
        self._response = bands.response
        self._noun = noun
        self._rows = unit_rows(self._response, _TEXT_WIDTH)
        stacks = zip(self._rows, bands.stacks(), strict=True)
        self._stacked_rows = [(row, stack) for row, stack in stacks if stack]
        prompt = wrap(self._response.prompt or "", _BANDS_LEFT - 0.35, most_lines=5)
        legend = self._legend_entries()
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
            _BANDS_WIDTH / PAGE_WIDTH,
            body / height,
        )
        self._axes = self.figure.add_axes(place, xlim=(0, 1), ylim=(body, 0))

        self._draw_header(prompt)
        self._draw_units()
        self._draw_bands()
        self._draw_forecast()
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
        usual = {"size": TEXT_SIZE, "va": "center", "color": _INK, "linespacing": 1.25}
        self._page.text(x, y, text, **usual | style)

    def _draw_header(self, prompt: list[str]) -> None:
        if prompt:
            self._write(_MARGIN, -0.1, "\n".join(prompt), va="bottom", color=_QUIET)
            above = -0.1 - (len(prompt) + 0.5) * LINE_HEIGHT
            self._write(_MARGIN, above, "Prompt", weight="bold")
        middle = _BANDS_LEFT + _BANDS_WIDTH / 2
        title = f"Chance of each {self._bands.palette.noun}\nif the model restarts from here"
        self._write(middle, -0.23, title, ha="center", va="bottom", weight="bold")
        if any(boundary.main_effects for boundary in self._response.boundaries):
            title = f"Effect of the\n{label(self._noun, 14)}"
            self._write(_EFFECTS_LEFT, -0.23, title, va="bottom", weight="bold")
        axes = self._axes
        axes.set_yticks([])
        axes.xaxis.tick_top()
        axes.set_xticks([0, 0.5, COMMITTED], ["0", "50%", f"{COMMITTED:.0%}"], size=7)
        axes.tick_params(length=2, pad=2)
        axes.spines[:].set(visible=True, linewidth=0.5, color=_QUIET)
        axes.axvline(COMMITTED, color=_INK, linestyle=":", linewidth=0.6, zorder=3)

    def _draw_units(self) -> None:
        numbered = list(enumerate(self._rows))
        for has_text, group in groupby(numbered, lambda pair: pair[1].lines is not None):
            run = list(group)
            if has_text:
                for index, row in run:
                    self._draw_unit(index, row)
                continue
            top, bottom = run[0][1].top, run[-1][1].bottom
            self._page.hlines(top, _MARGIN, _BANDS_LEFT, _RULE, linewidth=0.5)
            text = f"\u2026 {counted(len(run), self._noun)} \u2026"
            self._write(_TEXT_LEFT, (top + bottom) / 2, text, color=_QUIET, style="italic", size=7)
            for index, row in run:
                if self._response.boundaries[index].main_effects:
                    self._highlight(row)

    def _draw_unit(self, index: int, row: UnitRow) -> None:
        boundary = self._response.boundaries[index]
        self._page.hlines(row.top, _MARGIN, _BANDS_LEFT, _RULE, linewidth=0.5)
        number = str(boundary.paragraph + 1)
        self._write(_TEXT_LEFT - 0.07, row.middle, number, ha="right", color=_QUIET, size=6.5)
        if row.lines:
            self._write(_TEXT_LEFT, row.middle, "\n".join(row.lines))
        else:
            self._write(
                _TEXT_LEFT, row.middle, "no text was recorded", color=_QUIET, style="italic"
            )
        if boundary.main_effects:
            self._highlight(row)
            self._draw_effect(boundary.main_effects[0], row)

    def _highlight(self, row: UnitRow) -> None:
        size = PAGE_WIDTH - 2 * _MARGIN, row.bottom - row.top
        self._page.add_patch(Rectangle((_MARGIN, row.top), *size, color=_HIGHLIGHT, linewidth=0))

    def _draw_effect(self, effect: Effect, row: UnitRow) -> None:
        band = self._bands.all[self._bands.index_of(effect.outcome)]
        corner = (_EFFECTS_LEFT, row.middle - 0.105)
        self._page.add_patch(Rectangle(corner, 0.08, 0.08, **_fill(band, _QUIET)))
        left = _EFFECTS_LEFT + 0.12
        self._write(left, row.middle - 0.06, f"{_points(effect.value)} points", weight="bold")
        interval = f"{_points(effect.low)} to {_points(effect.high)}"
        self._write(left, row.middle + 0.075, interval, size=7, color=_QUIET)

    def _draw_bands(self) -> None:
        """Draw the rows that share an order of bands as whole shapes, so that no seams show."""
        for order, group in groupby(self._stacked_rows, lambda pair: pair[1].order):
            run = list(group)
            heights = [height for row, _ in run for height in (row.top, row.bottom)]
            levels = [level for _, stack in run for level in (stack.top, stack.bottom)]
            for place in reversed(range(len(order))):
                edges = [level.edges[place] for level in levels]
                self._axes.fill_betweenx(heights, 0, edges, **_fill(self._bands.all[order[place]]))
            for row, stack in run:
                if row.lines is not None:
                    self._draw_interval(row, stack)
            self._shade_intervals(run)
        self._name_bands()

    def _draw_interval(self, row: UnitRow, stack: Stack) -> None:
        ends = [stack.top.low, stack.top.high]
        style = {"color": _INK, "linewidth": 0.8, "marker": "|", "markeredgewidth": 0.8}
        self._axes.plot(ends, [row.top] * 2, clip_on=False, zorder=4, **style)
        self._axes.plot(stack.top.edges[0], row.top, ".", color=_INK, clip_on=False, zorder=4)

    def _shade_intervals(self, run: list[tuple[UnitRow, Stack]]) -> None:
        """Shade the intervals of the rows that are too thin for error bars."""
        heights = [height for row, _ in run for height in (row.top, row.bottom)]
        lows = [level.low for _, stack in run for level in (stack.top, stack.bottom)]
        highs = [level.high for _, stack in run for level in (stack.top, stack.bottom)]
        is_thin = [row.lines is None for row, _ in run for _ in range(2)]
        self._axes.fill_betweenx(heights, lows, highs, is_thin, color=_INK, alpha=0.2, linewidth=0)

    def _name_bands(self) -> None:
        """Write each band's name into the row in which it has most room, if that is enough."""
        for index, band in enumerate(self._bands.all):
            spans = [
                (*_span(stack, index), row.middle)
                for row, stack in self._stacked_rows
                if row.lines is not None
            ]
            if not spans or band.hatched:
                continue
            left, right, height = max(spans, key=lambda span: round(span[1] - span[0], 1))
            name = label(band.name, 20)
            if (right - left) * _BANDS_WIDTH > 1.2 * width_of(name) + 0.05:
                style = {"ha": "center", "va": "center", "size": TEXT_SIZE, "weight": "bold"}
                self._axes.text((left + right) / 2, height, name, zorder=7, **style)

    def _draw_forecast(self) -> None:
        """Join the forecasts of neighbouring boundaries, unless an outcome is settled between."""
        values, heights, marked = [], [], []
        for boundary, row in zip(self._response.boundaries, self._rows, strict=True):
            by_reader = boundary.forecast.by_reader if boundary.forecast else {}
            values.append(by_reader.get(MAIN_READER, float("nan")))
            heights.append(row.top)
            marked.append(row.lines is not None)
            if boundary.settles:
                values.append(float("nan"))
                heights.append(row.bottom)
                marked.append(False)
        style = _FORECAST | _DIAMOND
        if len(self._rows) > sum(marked):
            style |= {"linestyle": "-", "linewidth": 0.6}
        self._axes.plot(values, heights, markevery=marked, clip_on=False, zorder=6, **style)

    def _draw_commitment(self) -> None:
        if self._response.commitment is None:
            return
        top = self._rows[self._response.commitment].top
        self._page.hlines(top, _MARGIN, _BANDS_LEFT, _INK, linewidth=1.3)
        box = {"boxstyle": "round,pad=0.2,rounding_size=0.5", "color": _INK}
        style = {"ha": "right", "color": "white", "weight": "bold", "size": 6, "bbox": box}
        self._write(_BANDS_LEFT - 0.1, top, " committed from here ", **style)

    def _draw_ending(self) -> None:
        last, bottom = self._response.boundaries[-1], self._rows[-1].bottom
        self._page.hlines(bottom, _MARGIN, _BANDS_LEFT, _RULE, linewidth=0.5)
        if last.actual is not None:
            outcome = label(self._bands.palette.name(last.actual), 22)
            text = f"Real outcome: {outcome}"
            self._write(_BANDS_LEFT + _BANDS_WIDTH / 2, bottom + 0.11, text, ha="center")

    def _legend_entries(self) -> list[tuple[str, Artist]]:
        entries: list[tuple[str, Artist]] = [
            (label(band.name, 16), Patch(**_fill(band, _QUIET))) for band in self._bands.all
        ]
        interval = Line2D([], [], color=_INK, linewidth=0.8, marker=".")
        entries.append(("95% interval", interval))
        if self._bands.forecast_of:
            entries.append(("forecast from activations", Line2D([], [], **_FORECAST | _DIAMOND)))
        return entries


def _span(stack: Stack, band: int) -> tuple[float, float]:
    """Return where a band starts and ends throughout a row."""
    place = stack.order.index(band)
    levels = stack.top, stack.bottom
    left = max(level.edges[place - 1] for level in levels) if place else 0.0
    return left, min(level.edges[place] for level in levels)


def _fill(band: Band, outline: str = "none") -> dict[str, Any]:
    if band.hatched:
        return {
            "facecolor": band.color,
            "edgecolor": "#7a7a7a",
            "linewidth": 0.3,
            "hatch": "//////",
        }
    return {"facecolor": band.color, "edgecolor": outline, "linewidth": 0.3}


def _points(change: float) -> str:
    """Format a change of probability in percentage points."""
    return f"{round(100 * change):+d}".replace("-", "\u2212")
