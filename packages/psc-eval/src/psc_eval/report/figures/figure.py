"""A figure with its caption and its data, and the look that all figures share."""

import warnings
from base64 import b64encode
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from html import escape
from io import BytesIO
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from psc_core import PscError
from psc_core.internal import Row
from psc_core.kit import atomic
from psc_eval.report.csv_export import as_csv
from psc_eval.report.environment import prose, quoted
from psc_eval.report.excerpts import one_line

COLUMN_WIDTH = 3.3
"""In inches. Journals' columns are from 3.25 to 3.5 wide."""
PAGE_WIDTH = 6.75
"""That of a figure across both columns."""
FORMS = ("pdf", "svg", "png", "csv")
_STYLE = {
    "font.size": 8,
    "axes.titlesize": 8,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
    "legend.columnspacing": 1,
    "legend.handletextpad": 0.4,
    "lines.markersize": 4,
    "lines.linewidth": 1.2,
    "figure.constrained_layout.use": True,
    "text.parse_math": False,  # A decoder's name is text, dollar signs and all.
    "svg.hashsalt": "psc",
    "pdf.fonttype": 42,  # Publishers refuse the default, Type 3.
}
_MARKS = (
    ("#0072b2", "o"),
    ("#009e73", "D"),
    ("#e69f00", "s"),
    ("#d55e00", "^"),
    ("#666666", "v"),
    ("#cc79a7", "P"),
    ("#56b4e9", "X"),
)
"""Okabe and Ito's colours for colour-blind readers. Each has a shape too, for print in grey."""
_GREY = 4
_MARK_BY_INPUTS = {
    "activations": 0,
    "activations+context": 1,
    "context": 2,
    "reference": 5,
    "shuffled activations": 6,
}


def series_style(place: int) -> Row:
    """Return the colour and shape of the Nth series, as matplotlib's keywords."""
    color, marker = _MARKS[place % len(_MARKS)]
    return {"color": color, "marker": marker}


def inputs_style(inputs: str) -> Row:
    """Return the colour and shape of the decoders that read these inputs."""
    return series_style(_MARK_BY_INPUTS.get(inputs, _GREY))


@contextmanager
def styled() -> Iterator[None]:
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():  # type: ignore[arg-type]
        warnings.filterwarnings("ignore", "Glyph .* missing from font")
        yield


@dataclass(frozen=True, repr=False)
class ReportFigure:
    """A figure of the report, which can be saved as an image or as its data."""

    name: str
    caption: str
    figure: Figure
    data: Sequence[Row]
    """The numbers that are drawn."""

    @property
    def is_wide(self) -> bool:
        return self.figure.get_figwidth() > COLUMN_WIDTH

    def render(self, form: str) -> bytes:
        if form == "csv":
            names = list(dict.fromkeys(name for row in self.data for name in row))
            rows = [[row.get(name) for name in names] for row in self.data]
            return as_csv(names, rows).encode()
        without_date = {"svg": {"Date": None}, "pdf": {"CreationDate": None}}.get(form)
        image = BytesIO()
        with styled():
            self.figure.savefig(image, format=form, dpi=300, metadata=without_date)
        return image.getvalue()

    def save(self, path: str | PathLike[str]) -> None:
        """Save the figure as .pdf, .svg or .png, or its data as .csv."""
        form = Path(path).suffix.removeprefix(".")
        if form not in FORMS:
            raise PscError(f"Cannot write {path}: the name must end in one of {', '.join(FORMS)}.")
        with atomic(Path(path)) as scratch:
            scratch.write_bytes(self.render(form))

    def __repr__(self) -> str:
        return f"Figure {self.name}: {self.caption}"

    def _repr_html_(self) -> str:
        image = b64encode(self.render("svg")).decode()
        width = 60 if self.is_wide else 30
        # The classes keep Jupyter from reading dollar signs as mathematics.
        return (
            '<figure class="tex2jax_ignore mathjax_ignore" '
            f'style="max-width: {width}em; margin: 0">'
            f'<img alt="{escape(quoted(self.caption))}" width="100%" '
            f'src="data:image/svg+xml;base64,{image}">'
            f"<figcaption>{prose(self.caption)}</figcaption></figure>"
        )


def canvas(height: float, panels: int = 1, **shared: Any) -> tuple[Figure, list[Axes]]:
    """Return an empty figure of `height` inches, with panels above one another."""
    figure = Figure(figsize=(COLUMN_WIDTH, height))
    return figure, list(figure.subplots(panels, squeeze=False, **shared).flat)


def columns(rows: Sequence[Row], *names: str) -> list[np.ndarray]:
    """Return some columns of rows as arrays, in which None is NaN and so is not drawn."""
    return [np.array([row[name] for row in rows], float) for name in names]


def label(name: str, most: int = 28) -> str:
    """Return a name on one line, cut to `most` characters."""
    return one_line(name, most)


class Dot(NamedTuple):
    """One line of a dot plot."""

    name: str
    row: Row
    """With `ci_low` and `ci_high`."""
    style: Row
    heading: str = ""


def dot_plot(dots: Iterable[Dot], column: str, xlabel: str, mark_zero: bool = False) -> Figure:
    """Draw each row's `column` with its interval on a line of its own, under headings."""
    lines: list[Dot | str] = []
    heading = ""
    for dot in dots:
        if dot.heading != heading:
            heading = dot.heading
            lines.append(heading)
        lines.append(dot)
    figure, [axes] = canvas(0.55 + 0.165 * len(lines))
    ticks = {}
    for place, line in enumerate(lines):
        if isinstance(line, str):
            _draw_heading(axes, place, line)
            continue
        ticks[place] = label(line.name)
        interval = np.array([line.row["ci_low"], line.row["ci_high"]], float)
        axes.plot(interval, [place, place], color=line.style["color"], zorder=4)
        axes.plot(line.row[column], place, **line.style, zorder=4)
    if mark_zero:
        axes.axvline(0, linestyle=":", color="black", linewidth=0.8)
    axes.set_yticks(list(ticks), list(ticks.values()))
    axes.set_ylim(len(lines) - 0.4, -0.6)
    figure.supxlabel(label(xlabel, 56), size=8, x=0.98, ha="right")
    axes.xaxis.set_major_locator(MaxNLocator(4))
    axes.grid(axis="x", color="#e4e4e4", linewidth=0.6)
    axes.spines["left"].set_visible(False)
    axes.tick_params(axis="y", length=0)
    return figure


def _draw_heading(axes: Axes, place: int, heading: str) -> None:
    axes.annotate(
        label(heading, 50),
        xy=(0.01, place),
        xycoords=("figure fraction", "data"),
        va="center",
        weight="bold",
        size=7.5,
        in_layout=False,
        bbox={"color": "white", "pad": 0.5},
        zorder=3,
    )
