"""The figures of a comparison of runs."""

from collections.abc import Iterator

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import NullLocator

from psc_core.internal import Row
from psc_eval.findings.run_results import OFF_CURVE, RunResults
from psc_eval.findings.runs import RunsFindings
from psc_eval.report.chapters.runs import pair_name
from psc_eval.report.figures.decoders import cheat_token_rows, score_rows
from psc_eval.report.figures.figure import (
    Dot,
    ReportFigure,
    canvas,
    columns,
    dot_plot,
    inputs_style,
    label,
    series_style,
)
from psc_eval.report.names import CHEAT_TOKENS, metric_title
from psc_eval.report.wording import model_size
from psc_eval.statistics.estimate import Estimate

_POST: Row = {"run": "the ParaScopes post", "parameters": 3_212_749_824, "tokens": 5}
"""Pochinkov found a paragraph break of Llama-3.2-3B-Instruct to be worth about five tokens."""
_GAIN = "beyond the text"

_Lines = dict[str, list[Row]]
"""The points of each line, by its name. Each point has its model's `parameters`."""


def run_figures(findings: RunsFindings) -> Iterator[ReportFigure]:
    if findings.differ_in_size and (findings.worth or findings.gains_over_text):
        yield _by_size(findings)
    if findings.contrasts:
        yield _contrasts(findings)
    yield _scores(findings)


def _row_of(run: RunResults, view: str, contrast: Estimate) -> Row:
    """Return a contrast as a view has it, which is how a figure's data are saved."""
    where = f"decoder = ? AND other = ? AND metric = ? AND {OFF_CURVE}"
    rows = run.view(view, where, contrast.method, contrast.other, contrast.metric)
    return next(row for row in rows if row.get("other_run") == contrast.other_run)


def _contrasts(findings: RunsFindings) -> ReportFigure:
    dots = []
    for run in findings.runs:
        for contrast in findings.contrasts.get(run.run, []):
            row = _row_of(run, "run_comparisons", contrast)
            heading = f"{run.run} minus {contrast.other_run}"
            dots.append(Dot(pair_name(contrast), row, series_style(0), heading))
    title = f"difference in {metric_title(findings.first)}"
    return ReportFigure(
        "differences",
        "One run minus another, on the same examples, with 95% intervals. A difference is "
        "clear if its interval does not cross the dotted line.",
        dot_plot(dots, "difference", title, mark_zero=True),
        [dot.row for dot in dots],
    )


def _scores(findings: RunsFindings) -> ReportFigure:
    dots = []
    for run in findings.in_order:
        rows = score_rows(run)
        for name in run.main_decoders:
            dots.append(Dot(name, rows[name], inputs_style(run.decoders[name].inputs), run.run))
    return ReportFigure(
        "scores",
        f"The mean {findings.first.metric} in each run, on its own examples, with 95% intervals.",
        dot_plot(dots, "mean", metric_title(findings.first)),
        [dot.row for dot in dots],
    )


def _lines_by_size(findings: RunsFindings) -> tuple[_Lines, _Lines]:
    """Return the lines of cheat tokens, and those of the gain over the text."""
    tokens: _Lines = {name: [] for name in findings.worth}
    gains: _Lines = {}
    for run in findings.in_order:
        size = {"parameters": run.parameters}
        for name, row in cheat_token_rows(run).items():
            if run.run in findings.worth.get(name, {}):
                tokens[name].append(row | size)
        gain = findings.gains_over_text.get(run.run)
        if gain:
            pair = gain.method, gain.other, gain.metric
            [row] = run.view("contest_gain", "reader = ? AND other = ? AND metric = ?", *pair)
            gains.setdefault(_GAIN, []).append(row | size)
    return tokens, gains


def _by_size(findings: RunsFindings) -> ReportFigure:
    tokens, gains = _lines_by_size(findings)
    panel_count = 2 if tokens and gains else 1
    figure, panels = canvas(0.7 + 1.7 * panel_count, panel_count, sharex=True)
    top, bottom = panels[0], panels[-1]
    data = [row for rows in (tokens | gains).values() for row in rows]
    caption = "By the size of the model, with 95% intervals."
    if tokens:
        _draw_lines(top, tokens, "tokens", first_style=0)
        caption += f" {CHEAT_TOKENS}"
        worths = [worth for by_run in findings.worth.values() for worth in by_run.values()]
        if any(worth.reaches_the_end for worth in worths):
            caption += " A point or a line that ends at a run's largest cheat may truly go higher."
        if findings.first.noun == "paragraph":
            place = _POST["parameters"], _POST["tokens"]
            top.plot(*place, "*", color="black", markersize=8, label="ParaScopes")
            caption += " The star is what the ParaScopes post found for Llama-3.2-3B-Instruct."
            data.append(_POST)
        top.set(ylabel="cheat tokens", ylim=(0, None))
        figure.legend(loc="outside upper center", ncols=2)
    if gains:
        _draw_lines(bottom, gains, "difference", first_style=len(tokens))
        bottom.axhline(0, linestyle=":", color="black", linewidth=0.8)
        bottom.set_ylabel("gain over the text,\nin cosine")
        caption += " The gain over the text is the contest's `both` minus its control."
    sizes = [run.parameters or 0 for run in findings.in_order]
    bottom.set(xscale="log", xlabel="parameters")
    bottom.xaxis.set_minor_locator(NullLocator())
    bottom.set_xticks(sizes, [model_size(size) for size in sizes])
    return ReportFigure("sizes", caption, figure, data)


def _draw_lines(axes: Axes, lines: _Lines, column: str, first_style: int) -> None:
    for place, (name, rows) in enumerate(lines.items()):
        sizes, value, low, high = columns(rows, "parameters", column, "ci_low", "ci_high")
        x = sizes * np.power(1.06, place - len(lines) / 2 + 0.5)  # Side by side, on a log scale.
        style = series_style(first_style + place)
        axes.vlines(x, low, high, color=style["color"], linewidth=0.9)
        axes.plot(x, value, label=label(name), **style)
