"""The report's figures."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import groupby

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator, PercentFormatter

from psc_core.kit import Row
from psc_eval.database.queries import query
from psc_eval.report.findings import Findings

STYLE = {
    "font.size": 9,
    "axes.titlesize": 9.5,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
    "figure.constrained_layout.use": True,
    "text.parse_math": False,  # A decoder's name is text, dollar signs and all.
    "svg.hashsalt": "psc",
}
_COLORS = {
    "activations": "#0072b2",
    "activations+context": "#009e73",
    "shuffled activations": "#8fc7e8",
    "context": "#e69f00",
    "reference": "#cc79a7",
}
_RUBRIC_AXES = ("coherence", "subject", "entities", "details", "structure", "terminology")


@dataclass(frozen=True)
class Plate:
    name: str
    caption: str
    figure: Figure


def plates(found: Findings) -> Iterator[Plate]:
    for draw in (_curves, _distributions, _rubric, _between_decoders, _between_metrics):
        yield from draw(found)


def _short(names: list[str]) -> list[str]:
    return [name if len(name) <= 32 else f"{name[:30]}..." for name in names]


def _panels(
    count: int, columns: int, size: tuple[float, float], **shared: bool
) -> tuple[Figure, list[Axes]]:
    columns = min(count, columns)
    rows = -(-count // columns)
    figure = Figure(figsize=(1.6 + columns * size[0], 0.4 + rows * size[1]))
    axes = list(figure.subplots(rows, columns, squeeze=False, **shared).flat)  # type: ignore[call-overload]
    for spare in axes[count:]:
        spare.remove()
    return figure, axes[:count]


def _curves(found: Findings) -> Iterator[Plate]:
    rows = found.view("curves", "metric = ? AND n > 0", found.metric)
    means = {_point(row): row["mean"] for row in rows if row["statistic"] == "mean"}
    sampled = any(row["mean"] != means[_point(row)] for row in rows)
    several = len(found.reads) > 1
    lines: dict[str, dict[str, list[Row]]] = {}
    for row in sorted(rows, key=lambda row: row["statistic"] != "mean"):
        if row["statistic"] == "mean" or sampled:
            heading = [
                row["condition"] if several else "",
                f"{row['statistic']} of samples" * sampled,
            ]
            label = row["decoder"] if several else row["condition"] or row["decoder"]
            lines.setdefault(": ".join(filter(None, heading)), {}).setdefault(label, []).append(row)
    if not lines:
        return
    figure, panels = _panels(len(lines), 2, (3.9, 3.1), sharey=True)
    labels = sorted({label for panel in lines.values() for label in panel})
    for axes, (title, panel) in zip(panels, lines.items(), strict=True):
        for label, points in panel.items():
            x, mean, low, high = (
                np.array([point[key] for point in points], float)
                for key in ("x", "mean", "ci_low", "ci_high")
            )
            color = f"C{labels.index(label)}"
            if len(x) == 1:
                x += 0.02 * labels.index(label)
                axes.vlines(x, low, high, color=color)
                axes.set(xticks=[], xlim=(points[0]["x"] - 0.1, points[0]["x"] + 0.15))
            else:
                axes.fill_between(x, low, high, color=color, alpha=0.16, linewidth=0)
                axes.xaxis.set_major_locator(MaxNLocator(integer=bool((x % 1 == 0).all())))
                axes.set_xlabel(found.x_label)
            axes.plot(x, mean, marker="o", markersize=3, color=color)
        axes.set(title=title, ylabel=found.titled(found.metric))
    handles = [Patch(color=f"C{index}") for index in range(len(labels))]
    figure.legend(handles, labels, loc="outside upper center", ncols=min(3, len(labels)))
    yield Plate("curves", "Bands are 95% intervals, bootstrapped by group.", figure)


def _point(row: Row) -> tuple:
    return row["decoder"], row["condition"], row["x"]


def _distributions(found: Findings) -> Iterator[Plate]:
    metrics = [m for m in found.metrics if not m.startswith("rubric_")][:3]
    scores = query(
        found.db,
        """SELECT decoder, metric, value FROM _example_scores
        SEMI JOIN (FROM compared_examples WHERE x IS NULL) USING (run, example)
        WHERE run = ? AND metric IN ? AND x IS NULL AND condition IS NULL AND value IS NOT NULL""",
        [found.run, metrics or [""]],
    )
    if scores.empty:
        return
    decoders = list(found.reads)
    figure, panels = _panels(len(metrics), 3, (2.8, 0.8 + 0.3 * len(decoders)), sharey=True)
    for (decoder, metric), rows in scores.groupby(["decoder", "metric"]):
        axes, place = panels[metrics.index(metric)], decoders.index(decoder)
        values = np.sort(rows["value"].to_numpy())[:: 1 + len(rows) // 2000]
        if np.ptp(values) > 1e-9:
            parts = axes.violinplot(
                [values], [place], orientation="horizontal", showextrema=False, widths=0.9
            )
            for body in parts["bodies"]:  # type: ignore[attr-defined]
                body.set(
                    color=_COLORS.get(found.reads[decoder], "#888888"), alpha=0.65, linewidth=0
                )
        row = found.summary.get((decoder, metric), {})  # It has none while it is being scored.
        low, mean, high = np.array([row.get(key) for key in ("ci_low", "mean", "ci_high")], float)
        axes.plot([low, high], [place] * 2, color="black")
        axes.plot(mean, place, "o", color="black", markersize=3)
        axes.set_xlabel(found.titled(metric))
    panels[0].set(
        yticks=range(len(decoders)), yticklabels=_short(decoders), ylim=(len(decoders) - 0.4, -0.6)
    )
    reads = [read for read, _ in groupby(found.reads.values())]
    handles = [Patch(color=_COLORS.get(read, "#888888"), alpha=0.65) for read in reads]
    figure.legend(handles, reads, loc="outside upper center", ncols=6, title="reads")
    yield Plate(
        "distributions",
        "Scores on the examples that each decoder answered, with the mean and its interval.",
        figure,
    )


def _rubric(found: Findings) -> Iterator[Plate]:
    rows = found.view("rubric_levels")
    names = [
        name for name in _RUBRIC_AXES if any(row["metric"] == f"rubric_{name}" for row in rows)
    ]
    if not names:
        return
    decoders, shades = list(found.reads), colormaps["Blues"](np.linspace(0.12, 0.95, 5))
    figure, panels = _panels(len(names), 3, (2.8, 0.8 + 0.25 * len(decoders)), sharey=True)
    for axes, name in zip(panels, names, strict=True):
        for row in rows:
            if row["metric"] == f"rubric_{name}":
                color = shades[min(row["level"], 4)]
                axes.barh(
                    decoders.index(row["decoder"]), row["share"], color=color, zorder=row["level"]
                )
        axes.set(title=name, xlim=(0, 1), yticks=range(len(decoders)), yticklabels=_short(decoders))
        axes.set_ylim(len(decoders) - 0.4, -0.6)
        axes.xaxis.set_major_formatter(PercentFormatter(1))
    handles, labels = [Patch(color=shade) for shade in shades], list(map(str, range(5)))
    figure.legend(handles, labels, loc="outside upper center", ncols=5, title="level")
    yield Plate(
        "rubric", "A shade ends at the share of judgements that are at or above its level.", figure
    )


def _between_decoders(found: Findings) -> Iterator[Plate]:
    for metric in dict.fromkeys([found.metric, "rubric_subject", "length"]):
        rows = found.view("correlations", "metric = ? AND other_metric = metric", metric)
        taus = {(row["decoder"], row["other_decoder"]): row["tau"] for row in rows}
        if taus:
            caption = f"Kendall's tau between decoders, in {metric}."
            yield Plate(f"correlations-of-{metric}", caption, _heatmap(list(found.reads), taus))


def _between_metrics(found: Findings) -> Iterator[Plate]:
    for decoder in list(found.reads)[:2]:
        rows = found.view("correlations", "decoder = ? AND other_decoder = decoder", decoder)
        taus = {(row["metric"], row["other_metric"]): row["tau"] for row in rows}
        if taus:
            caption = f"Kendall's tau between the scores of {decoder}."
            yield Plate(f"correlations-of-{decoder}", caption, _heatmap(found.metrics, taus))


def _heatmap(names: list[str], taus: dict[tuple[str, str], float | None]) -> Figure:
    grid = np.array([[taus.get((row, column)) for column in names] for row in names], float)
    figure = Figure(figsize=(3 + 0.3 * len(names), 2.1 + 0.3 * len(names)))
    axes = figure.subplots()
    image = axes.pcolormesh(grid, cmap="RdBu", vmin=-1, vmax=1, edgecolors="white", linewidth=0.5)
    for (row, column), tau in np.ndenumerate(grid if len(names) <= 24 else grid[:0]):
        if not np.isnan(tau):
            color = "white" if abs(tau) > 0.55 else "black"
            axes.text(
                column + 0.5, row + 0.5, f"{tau:.2f}", ha="center", va="center", size=6, color=color
            )
    places = np.arange(len(names)) + 0.5
    axes.set_xticks(places, _short(names), rotation=45, ha="right", rotation_mode="anchor")
    axes.set(yticks=places, yticklabels=_short(names), ylim=(len(names), 0), frame_on=False)
    axes.tick_params(length=0)
    figure.colorbar(image, shrink=0.6)
    return figure
