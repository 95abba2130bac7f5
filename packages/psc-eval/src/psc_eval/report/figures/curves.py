"""The figures of a probe."""

from collections.abc import Iterator

from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from psc_core.internal import Row
from psc_eval.findings.run_results import RunResults
from psc_eval.report.figures.figure import ReportFigure, canvas, columns, label, series_style
from psc_eval.report.names import metric_title, x_label

_Panel = dict[str, list[Row]]
"""The points of each line, by its name."""


def curve_figures(results: RunResults) -> Iterator[ReportFigure]:
    rows = results.view("curves", "metric = ? AND n > 0", results.metric)
    means = [row for row in rows if row["statistic"] == "mean"]
    best = [row for row in rows if row["statistic"] == "best"]
    if means:
        yield _figure(results, "curves", "The mean", means)
    if best and [row["mean"] for row in best] != [row["mean"] for row in means]:
        yield _figure(results, "curves-of-the-best", "Of each example's best guess, the mean", best)


def _figure(results: RunResults, name: str, subject: str, rows: list[Row]) -> ReportFigure:
    panels = _panels(rows, several_decoders=len(results.decoders) > 1)
    line_names = sorted({line for panel in panels.values() for line in panel})
    height = 0.3 + 0.16 * len(line_names) + 1.8 * len(panels)
    figure, all_axes = canvas(height, len(panels), sharey=True)
    for axes, (title, panel) in zip(all_axes, panels.items(), strict=True):
        _draw_panel(axes, panel, line_names, x_label(results))
        axes.set(title=label(title, 48), ylabel=label(metric_title(results)))
    handles = [Line2D([], [], **series_style(place)) for place in range(len(line_names))]
    figure.legend(handles, [label(line, 48) for line in line_names], loc="outside upper left")
    return ReportFigure(name, f"{subject} {results.metric}. Bands are 95% intervals.", figure, rows)


def _panels(rows: list[Row], several_decoders: bool) -> dict[str, _Panel]:
    """Give each condition a panel of decoders. A single decoder's conditions share one panel."""
    panels: dict[str, _Panel] = {}
    for row in rows:
        if several_decoders:
            title = row["condition"] or ""
            line = row["decoder"]
        else:
            title = ""
            line = row["condition"] or row["decoder"]
        panels.setdefault(title, {}).setdefault(line, []).append(row)
    return panels


def _draw_panel(axes: Axes, panel: _Panel, line_names: list[str], x_title: str) -> None:
    has_single_x = len({point["x"] for points in panel.values() for point in points}) == 1
    for line, points in panel.items():
        x, mean, low, high = columns(points, "x", "mean", "ci_low", "ci_high")
        style = series_style(line_names.index(line))
        if has_single_x:
            axes.set(xticks=[], xlim=(x[0] - 0.1, x[0] + 0.15))
            x += 0.02 * line_names.index(line)
        else:
            axes.fill_between(x, low, high, color=style["color"], alpha=0.16, linewidth=0)
            axes.xaxis.set_major_locator(MaxNLocator(7, integer=bool((x % 1 == 0).all())))
            axes.set_xlabel(label(x_title, 48))
        if len(x) == 1:
            axes.vlines(x, low, high, color=style["color"])
        axes.plot(x, mean, markersize=3, **style)
