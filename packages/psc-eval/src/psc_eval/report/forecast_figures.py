"""The pictures of a forecast: by layer, by distance, calibration, steering, and its transcripts."""

from collections.abc import Iterator
from itertools import groupby
from operator import itemgetter

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from psc_core.kit import Row, digest
from psc_eval.report.figures import Plate
from psc_eval.report.verdicts import TITLES, Verdict

_STYLES = {
    "activations": ("#0072b2", "o"),
    "both": ("#009e73", "D"),
    "words": ("#e69f00", "s"),
    "context": ("#d55e00", "^"),
    "position": ("#666666", "v"),
    "against": ("#cc79a7", "P"),
}
_CALIBRATION_BINS = 8
_PROMPT_CHARACTERS = 1500


def forecast_plates(verdict: Verdict) -> Iterator[Plate]:
    for draw in (_by_distance, _by_layer, _calibration, _steering) if verdict.results else ():
        figure = Figure(figsize=(4.8, 3.5))
        axes = figure.subplots()
        if caption := draw(verdict, axes):
            if axes.get_legend_handles_labels()[1]:
                figure.legend(loc="outside upper center", ncols=3)
            yield Plate(f"{verdict.target}-{draw.__name__[1:]}", caption, figure)


def _style(reader: str) -> Row:
    color, marker = _STYLES.get(reader, ("black", "x"))
    return {"color": color, "marker": marker, "markersize": 4, "label": reader}


def _by_layer(verdict: Verdict, axes: Axes) -> str:
    rows = pd.DataFrame(verdict.view("forecast_tuning", "reader <> 'both'"))
    for reader in (name for name in verdict.readers if len(rows) and name != "both"):
        own = rows[rows["reader"] == reader].sort_values("layer")
        chosen, style = own[own["chosen"]], _style(reader)
        if own["layer"].notna().all():
            axes.plot(own["layer"], own["value"], **style)
            axes.scatter(chosen["layer"], chosen["value"], 110, "none", edgecolors=style["color"])
        else:
            ends = rows["layer"].min(), rows["layer"].max()
            axes.plot(ends, [chosen["value"].iloc[0]] * 2, linestyle="--", **style)
    axes.set(xlabel="layer", ylabel=f"{TITLES[verdict.metrics[0]]} on validation")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    return (
        "By layer, on the validation split. The ring marks "
        "the layer with the least squared error, which was chosen. Dashed readers have no layers."
    ) * bool(len(rows))


def _by_distance(verdict: Verdict, axes: Axes) -> str:
    if not (rows := sorted(verdict.view("forecast_ahead"), key=itemgetter("nearest"))):
        return ""
    for index, reader in enumerate(verdict.readers):
        own = [row for row in rows if row["reader"] == reader]
        value, low, high = np.array(
            [itemgetter("value", "ci_low", "ci_high")(r) for r in own], float
        ).T
        places = np.arange(len(own)) + 0.06 * (index - len(verdict.readers) / 2)
        axes.vlines(places, low, high, color=_style(reader)["color"], linewidth=0.8, alpha=0.6)
        axes.plot(places, value, **_style(reader))
    axes.plot([row["chance"] for row in own], ":", color="black", linewidth=1, label="chance")
    axes.set_xticks(range(len(own)), [f"{r['nearest']:.0f}\u2013{r['furthest']:.0f}" for r in own])
    axes.set(xlabel=f"tokens before {verdict.settings['event']}", ylabel=TITLES[verdict.metrics[0]])
    axes.invert_xaxis()
    return (
        "How early it can be read: the test boundaries by their distance from the event, with 95% "
        "intervals. Time runs from left to right."
    )


def _calibration(verdict: Verdict, axes: Axes) -> str:
    many = len(verdict.classes) > 2
    outcome = "(true_class = forecast_class)::DOUBLE" if many else "truth"
    rows = pd.DataFrame(verdict.examples(f"reader, forecast, {outcome} AS outcome"))
    for reader in verdict.readers:
        own = rows[rows["reader"] == reader]
        bins = np.ceil(own["forecast"].rank(pct=True) * _CALIBRATION_BINS)
        means = own.groupby(bins)[["forecast", "outcome"]].mean()
        axes.plot(means["forecast"], means["outcome"], **_style(reader))
    middle = rows["forecast"].mean()
    axes.axline((middle, middle), slope=1, linestyle=":", color="black", linewidth=1)
    if verdict.classes:
        what = "the likeliest class" if many else verdict.subject
        axes.set(xlabel=f"forecast probability of {what:.40}", ylabel="share in which it came true")
    else:
        axes.set(xlabel=f"forecast of {verdict.target:.40}", ylabel="mean true value")
    return (
        "Calibration. Each point is an eighth of the test boundaries, in the order of their "
        "forecasts. On the dotted line, a forecast means what it says."
    )


def _steering(verdict: Verdict, axes: Axes) -> str:
    rows = verdict.view("steering", "other <> 'none'")
    rows.sort(key=lambda row: row["direction"] != "up")
    for place, row in enumerate(rows):
        color = _style("activations" if place == 0 else "position")["color"]
        axes.plot(np.array([row["ci_low"], row["ci_high"]], float), [place] * 2, color=color)
        axes.plot(row["difference"], place, "o", color=color)
    axes.axvline(0, linestyle=":", color="black", linewidth=1)
    axes.set_yticks(range(len(rows)), [row["direction"][:-3] or "forecast" for row in rows])
    axes.set_xlabel(f"change in {rows[0]['outcome']:.40}" if rows else "")
    axes.invert_yaxis()
    return (
        "Steering: pushing the stream one way in place of the other, along the forecast's "
        "direction and along random ones of the same size, with 95% intervals."
    ) * bool(rows)


def transcripts(verdict: Verdict, size: int) -> tuple[list[Row], int]:
    """As many test documents as fit into `size` characters, and how many there are in all."""
    columns = "document, paragraph, section, reference, truth, true_class, forecast, forecast_class"
    rows = verdict.examples(
        f"{columns}, left(prompt, {_PROMPT_CHARACTERS}) AS prompt", "reader = 'activations'"
    )
    rows.sort(key=lambda row: (digest(row["document"]), row["paragraph"]))
    values = [row["forecast"] for row in rows]
    least, most = min(values, default=0), max(values, default=1)
    documents, shown = [list(own) for _, own in groupby(rows, itemgetter("document"))], list[Row]()
    for units in documents:
        for unit in units:
            unit["shade"] = (unit["forecast"] - least) / (most - least or 1)
        size -= len(units[0]["prompt"]) + sum(200 + len(unit["reference"]) for unit in units)
        if size < 0 and shown:
            break
        shown.append(units[0] | {"units": units})
    return shown, len(documents)
