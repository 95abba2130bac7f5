"""The right side of a response's figure: the bands, their intervals and the forecast."""

from itertools import groupby

from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from psc_core.internal import COMMITTED, Row
from psc_eval.report.bands import Band, Bands, Stack
from psc_eval.report.figures.figure import label
from psc_eval.report.figures.response_rows import TEXT_SIZE, UnitRow, width_of
from psc_eval.statistics.readers import MAIN_READER

BANDS_WIDTH = 2.07
"""In inches."""
INK = "#1c2024"
QUIET = "#565e67"
_FORECAST: Row = {"color": "black", "linestyle": (0, (3, 1.5)), "linewidth": 1}
_DIAMOND: Row = {"marker": "D", "markerfacecolor": "white", "markersize": 4}


class BandsPanel:
    """Draws into axes whose x is a probability, and whose y is that of the rows."""

    def __init__(self, axes: Axes, bands: Bands, rows: list[UnitRow]) -> None:
        self._axes = axes
        self._bands = bands
        self._response = bands.response
        self._rows = rows
        stacks = zip(rows, bands.stacks(), strict=True)
        self._stacked_rows = [(row, stack) for row, stack in stacks if stack]

    def draw(self) -> None:
        self._draw_axis()
        self._draw_bands()
        self._name_bands()
        self._draw_forecast()

    def _draw_axis(self) -> None:
        axes = self._axes
        axes.set_yticks([])
        axes.xaxis.tick_top()
        axes.set_xticks([0, 0.5, COMMITTED], ["0", "50%", f"{COMMITTED:.0%}"], size=7)
        axes.tick_params(length=2, pad=2)
        axes.spines[:].set(visible=True, linewidth=0.5, color=QUIET)
        axes.axvline(COMMITTED, color=INK, linestyle=":", linewidth=0.6, zorder=3)

    def _draw_bands(self) -> None:
        """Draw the rows that share an order of bands as whole shapes, so that no seams show."""
        for order, group in groupby(self._stacked_rows, lambda pair: pair[1].order):
            run = list(group)
            heights = [height for row, _ in run for height in (row.top, row.bottom)]
            levels = [level for _, stack in run for level in (stack.top, stack.bottom)]
            for place in reversed(range(len(order))):
                edges = [level.edges[place] for level in levels]
                self._axes.fill_betweenx(heights, 0, edges, **fill(self._bands.all[order[place]]))
            for row, stack in run:
                if row.lines is not None:
                    self._draw_interval(row, stack)
            self._shade_intervals(run)

    def _draw_interval(self, row: UnitRow, stack: Stack) -> None:
        ends = [stack.top.low, stack.top.high]
        style: Row = {"color": INK, "linewidth": 0.8, "marker": "|", "markeredgewidth": 0.8}
        self._axes.plot(ends, [row.top] * 2, clip_on=False, zorder=4, **style)
        self._axes.plot(stack.top.edges[0], row.top, ".", color=INK, clip_on=False, zorder=4)

    def _shade_intervals(self, run: list[tuple[UnitRow, Stack]]) -> None:
        """Shade the intervals of the rows that are too thin for error bars."""
        heights = [height for row, _ in run for height in (row.top, row.bottom)]
        lows = [level.low for _, stack in run for level in (stack.top, stack.bottom)]
        highs = [level.high for _, stack in run for level in (stack.top, stack.bottom)]
        is_thin = [row.lines is None for row, _ in run for _ in range(2)]
        self._axes.fill_betweenx(heights, lows, highs, is_thin, color=INK, alpha=0.2, linewidth=0)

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
            if (right - left) * BANDS_WIDTH > 1.2 * width_of(name) + 0.05:
                style: Row = {"ha": "center", "va": "center", "size": TEXT_SIZE, "weight": "bold"}
                backing = {"facecolor": band.color, "edgecolor": "none", "pad": 1}
                self._axes.text((left + right) / 2, height, name, zorder=7, bbox=backing, **style)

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


def legend_entries(bands: Bands) -> list[tuple[str, Artist]]:
    entries: list[tuple[str, Artist]] = [
        (label(band.name, 16), Patch(**fill(band, QUIET))) for band in bands.all
    ]
    interval = Line2D([], [], color=INK, linewidth=0.8, marker=".")
    entries.append(("95% interval", interval))
    if bands.forecast_of:
        entries.append(("forecast from activations", Line2D([], [], **_FORECAST | _DIAMOND)))
    return entries


def _span(stack: Stack, band: int) -> tuple[float, float]:
    """Return where a band starts and ends throughout a row."""
    place = stack.order.index(band)
    levels = stack.top, stack.bottom
    left = max(level.edges[place - 1] for level in levels) if place else 0.0
    return left, min(level.edges[place] for level in levels)


def fill(band: Band, outline: str = "none") -> Row:
    if band.hatched:
        return {
            "facecolor": band.color,
            "edgecolor": "#7a7a7a",
            "linewidth": 0.3,
            "hatch": "//////",
        }
    return {"facecolor": band.color, "edgecolor": outline, "linewidth": 0.3}
