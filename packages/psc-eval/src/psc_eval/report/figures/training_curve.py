"""The figure of a trained decoder's score by the size of its training set."""

from collections.abc import Iterator

from matplotlib.ticker import NullLocator

from psc_eval.findings.yardsticks import Yardsticks
from psc_eval.report.figures.figure import (
    ReportFigure,
    canvas,
    columns,
    inputs_style,
    label,
    series_style,
)
from psc_eval.report.names import metric_title
from psc_eval.report.wording import counted

_STYLES_OF_CURVES = (0, 1, 3, 4, 5, 6)
"""Without that of the decoders of the text, which the copy has."""


def training_curve(yardsticks: Yardsticks) -> Iterator[ReportFigure]:
    results, curves = yardsticks.results, yardsticks.training_curves
    if not curves:
        return
    figure, [axes] = canvas(2.3)
    for place, (full_fit, rows) in enumerate(curves.items()):
        sizes, mean, low, high = columns(rows, "training_examples", "mean", "ci_low", "ci_high")
        style = series_style(_STYLES_OF_CURVES[place % len(_STYLES_OF_CURVES)])
        axes.vlines(sizes, low, high, color=style["color"], linewidth=0.9)
        axes.plot(sizes, mean, label=label(full_fit), **style)
    data = [row for rows in curves.values() for row in rows]
    ticks = sorted({row["training_examples"] for row in data})
    caption = (
        f"The mean {results.metric} by the number of training examples, on the same "
        f"{counted(data[0]['n'], results.noun)}, with 95% intervals."
    )
    copy = yardsticks.on_training_curve("mean", yardsticks.copy)
    if copy and copy.value is not None:
        color = inputs_style("context")["color"]
        axes.axhline(copy.value, color=color, linestyle="--", label=label(copy.method))
        if copy.ci_low is not None and copy.ci_high is not None:
            axes.axhspan(copy.ci_low, copy.ci_high, color=color, alpha=0.16, linewidth=0)
        caption += f" The dashed line is a copy of the previous {results.noun}."
        interval = {"ci_low": copy.ci_low, "ci_high": copy.ci_high}
        data.append({"decoder": copy.method, "n": copy.n, "mean": copy.value} | interval)
    axes.set(xscale="log", xlabel="training examples", ylabel=label(metric_title(results)))
    axes.xaxis.set_minor_locator(NullLocator())
    axes.set_xticks(ticks, [f"{size:,}" for size in ticks])
    figure.legend(loc="outside upper center", ncols=3)
    yield ReportFigure("training-curve", caption, figure, data)
