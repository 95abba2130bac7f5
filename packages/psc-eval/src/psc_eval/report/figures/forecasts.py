"""The figures of a forecast: its readers, and by time, by layer, calibration and steering."""

from collections.abc import Iterator
from textwrap import fill

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from psc_core.internal import Row
from psc_eval.findings.forecast_futures import FuturesForecastFindings
from psc_eval.findings.forecast_monitor import MonitorFindings
from psc_eval.findings.forecasts import ForecastFindings
from psc_eval.report.chapters.forecast_answers import steered_quantity
from psc_eval.report.environment import quoted
from psc_eval.report.figures.figure import (
    Dot,
    ReportFigure,
    canvas,
    columns,
    dot_plot,
    label,
)
from psc_eval.report.figures.forecast_monitor import warning_figure
from psc_eval.report.figures.forecast_stopping import stopping_figure
from psc_eval.report.figures.forecast_styles import (
    CEILING_STYLE,
    HEIGHT,
    add_legend,
    reader_style,
    readers_as_lines,
)
from psc_eval.report.forecast_names import explain_metrics, metric_name, tokens_of
from psc_eval.report.target_names import quantity_of, subject_of
from psc_eval.statistics.forecasts import Part
from psc_eval.statistics.readers import CEILING_READER, MAIN_READER, TEXT_READER

_AXIS_CHARACTERS = 40


def forecast_figures(findings: ForecastFindings) -> Iterator[ReportFigure]:
    if not findings.values:
        return
    yield from _readers(findings)
    if findings.is_monitored:
        yield from warning_figure(MonitorFindings(findings))
    yield from stopping_figure(findings)
    yield from _by_tokens_written(findings)
    yield from _by_distance(findings)
    yield from _by_layer(findings)
    yield _calibration(findings)
    yield from _steering(findings)


def _readers(findings: ForecastFindings) -> Iterator[ReportFigure]:
    """Draw the first metric that has a value. If the target never varies, none may have."""
    values = [findings.values[MAIN_READER, metric] for metric in findings.metrics]
    metric = next((value.metric for value in values if value.value is not None), None)
    if metric is None:
        return
    by_reader = {
        row["reader"]: row for row in findings.view("forecasts") if row["metric"] == metric
    }
    rows = [by_reader[reader] for reader in findings.readers]
    dots = [Dot(row["reader"], row, reader_style(row["reader"])) for row in rows]
    figure = dot_plot(dots, "value", label(metric_name(metric), 40))
    figure.axes[0].axvline(rows[0]["chance"], linestyle=":", color="black", linewidth=0.8)
    boundaries = "first boundaries" if findings.settings.get("whole_response") else "boundaries"
    caption = (
        f"How well each reader forecasts {subject_of(findings)} at {rows[0]['n']:,} "
        f"{boundaries}, with 95% intervals. The dotted line is chance. {explain_metrics(metric)}"
    )
    ceiling = FuturesForecastFindings(findings).ceiling(metric)
    if ceiling:
        figure.axes[0].axvline(ceiling.merit, **CEILING_STYLE)
        caption += " The dashed line is the ceiling that the rollouts' noise sets."
    yield ReportFigure(f"{findings.target}-readers", caption, figure, rows)


def _stretches(findings: ForecastFindings, part: Part) -> Figure:
    """Draw every reader's result in each stretch of tokens, from the fewest up."""
    figure, [axes] = canvas(HEIGHT + 0.3)
    readers = readers_as_lines(findings)
    for index, reader in enumerate(readers):
        stretches = findings.stretches(part, reader)
        value, low, high = columns(list(map(vars, stretches)), "value", "ci_low", "ci_high")
        places = np.arange(len(stretches)) + 0.05 * (index - len(readers) / 2)
        style = reader_style(reader)
        axes.vlines(places, low, high, color=style["color"], linewidth=0.8, alpha=0.6)
        axes.plot(places, value, **style)
    # The stretches and their chance are the same for every reader.
    chance = [stretch.chance for stretch in stretches]
    axes.plot(np.array(chance, float), ":", color="black", linewidth=1)
    ceilings = findings.stretches(part, CEILING_READER, statistic="ceiling")
    if len(ceilings) == len(stretches):
        axes.plot(np.array([ceiling.value for ceiling in ceilings], float), **CEILING_STYLE)
    axes.set_xticks(range(len(stretches)), [tokens_of(stretch, "\u2013") for stretch in stretches])
    axes.set_ylabel(label(metric_name(findings.metrics[0]), 40))
    axes.tick_params(axis="x", labelsize=7)
    add_legend(figure)
    return figure


def _by_tokens_written(findings: ForecastFindings) -> Iterator[ReportFigure]:
    rows = findings.view("forecast_written")
    if not rows:
        return
    figure = _stretches(findings, Part.WRITTEN)
    figure.axes[0].set_xlabel("tokens written so far")
    caption = "By the tokens written so far, with 95% intervals. The dotted line is chance."
    if not findings.is_of_futures:
        caption += (
            " Only the first boundary is sure to come before the event, so only it is sure to be a "
            "forecast."
        )
    elif not findings.within:
        caption += " That is each stretch's own base rate, and the dashed line is the ceiling."
    yield ReportFigure(f"{findings.target}-by_tokens_written", caption, figure, rows)


def _by_distance(findings: ForecastFindings) -> Iterator[ReportFigure]:
    rows = findings.view("forecast_ahead")
    if not rows:
        return
    figure = _stretches(findings, Part.AHEAD)
    figure.axes[0].set_xlabel(f"tokens before {findings.settings['event']}")
    figure.axes[0].invert_xaxis()
    caption = (
        "How early it can be read: the positives by their distance from the event, against "
        "negatives that are equally far into their responses, with 95% intervals. Time runs from "
        "left to right, and the dotted line is chance."
    )
    yield ReportFigure(f"{findings.target}-by_distance", caption, figure, rows)


def _by_layer(findings: ForecastFindings) -> Iterator[ReportFigure]:
    """Draw the readers of one model's activations alone, beside the reader of the text."""
    trials = pd.DataFrame(findings.view("forecast_tuning", "value IS NOT NULL"))
    if trials.empty:
        return
    figure, [axes] = canvas(HEIGHT)
    texts = [name for name, reader in findings.readers.items() if reader.role == "text"]
    for reader in (MAIN_READER, "against", *([TEXT_READER] if TEXT_READER in texts else texts)):
        tried = trials[trials["reader"] == reader].sort_values("layer")
        chosen = tried[tried["chosen"]]
        if chosen.empty:
            continue
        style = reader_style(reader)
        if tried["layer"].notna().all():
            axes.plot(tried["layer"], tried["value"], **style)
            axes.scatter(chosen["layer"], chosen["value"], 110, "none", edgecolors=style["color"])
        else:
            ends = trials["layer"].min(), trials["layer"].max()
            axes.plot(ends, [chosen["value"].iloc[0]] * 2, linestyle="--", **style)
    measure = "squared error" if findings.is_of_futures else metric_name(findings.plain_metric)
    axes.set(xlabel="layer", ylabel=f"{measure} in tuning")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    add_legend(figure)
    caption = (
        "By layer, on the groups that were left out to tune the saved forecast. The ring marks the "
        "layer that was chosen, whose value that flatters. Dashed readers have no layers."
    )
    yield ReportFigure(f"{findings.target}-by_layer", caption, figure, trials.to_dict("records"))


def _calibration(findings: ForecastFindings) -> ReportFigure:
    figure, [axes] = canvas(HEIGHT)
    data: list[Row] = []
    calibration = findings.calibration()
    for reader in readers_as_lines(findings):
        bins = calibration[reader]
        axes.plot(bins["forecast"], bins["outcome"], **reader_style(reader))
        data += bins.assign(reader=reader).to_dict("records")
    # Any point of the diagonal serves, and one among the data does not stretch the axes.
    anchor = data[0]["forecast"]
    axes.axline((anchor, anchor), slope=1, linestyle=":", color="black", linewidth=1)
    _label_x(axes, f"forecast {quantity_of(findings)}")
    axes.set_ylabel("share in which it came true" if findings.classes else "mean true value")
    add_legend(figure)
    caption = (
        "Calibration. Each point is an eighth of the forecasts, from the lowest to the "
        "highest. On the dotted line, a forecast means what it says."
    )
    return ReportFigure(f"{findings.target}-calibration", caption, figure, data)


def _label_x(axes: Axes, text: str) -> None:
    """Label the x axis with words that hold a user's names, on two lines at most."""
    axes.set_xlabel(fill(label(quoted(text), 2 * _AXIS_CHARACTERS), _AXIS_CHARACTERS, max_lines=2))


def _steering(findings: ForecastFindings) -> Iterator[ReportFigure]:
    effect = findings.steering()
    if effect is None:
        return
    by_pair = {(row["direction"], row["other"]): row for row in findings.view("steering")}
    contrasts = [effect.contrast, *effect.random_contrasts]
    rows = [by_pair[contrast.method, contrast.other] for contrast in contrasts]
    figure, [axes] = canvas(HEIGHT)
    names = []
    for place, row in enumerate(rows):
        is_random = row["direction"] != effect.contrast.method
        names.append(row["direction"].removesuffix(" up") if is_random else "forecast")
        color = reader_style("position" if is_random else "activations")["color"]
        axes.plot(np.array([row["ci_low"], row["ci_high"]], float), [place, place], color=color)
        axes.plot(row["difference"], place, "o", color=color)
    axes.axvline(0, linestyle=":", color="black", linewidth=1)
    axes.set_yticks(range(len(rows)), names)
    _label_x(axes, f"change in {steered_quantity(effect)}")
    axes.invert_yaxis()
    caption = (
        "Steering: pushing the stream one way in place of the other, along the forecast's "
        "direction and along random ones of the same size, with 95% intervals."
    )
    yield ReportFigure(f"{findings.target}-steering", caption, figure, rows)
