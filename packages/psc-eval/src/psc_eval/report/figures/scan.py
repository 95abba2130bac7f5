"""The figure of a scan: how its scores are spread, beside the threshold."""

from collections.abc import Iterator

import numpy as np
from matplotlib.ticker import MaxNLocator

from psc_eval.findings.scan import ScanFindings
from psc_eval.report.figures.figure import ReportFigure, canvas, label, series_style

_BINS = 20
_HATCHES = ("", "////", "")
_COLOURS = (0, 3, 4)
"""Of the negatives, the positives, and the spans whose truth is not known."""


def scan_figures(findings: ScanFindings) -> Iterator[ReportFigure]:
    scores, truths = findings.scores_and_truths()
    if not len(scores):
        return
    classes = findings.classes
    edges = np.histogram_bin_edges(scores, _BINS, (0, 1) if classes else None)
    is_known = ~np.isnan(truths) if classes else np.zeros(len(scores), bool)
    names = [f"{label(findings.target, 12)}: {label(name, 10)}" for name in classes] or ["", ""]
    names.append("not known" if is_known.any() else "all")
    masks = [is_known & (truths == 0), is_known & (truths == 1), ~is_known]

    figure, [axes] = canvas(2.0)
    below = np.zeros(_BINS, int)
    rows = []
    for name, mask, colour, hatch in zip(names, masks, _COLOURS, _HATCHES, strict=True):
        if not mask.any():
            continue
        counts, _ = np.histogram(scores[mask], edges)
        style = {"color": series_style(colour)["color"], "hatch": hatch, "edgecolor": "white"}
        axes.bar(edges[:-1], counts, np.diff(edges), below, align="edge", label=name, **style)
        below = below + counts
        for least, most, count in zip(edges[:-1], edges[1:], counts, strict=True):
            rows.append({"truth": name, "least": least, "most": most, "n": count})
    axes.set_xlabel("score")
    axes.set_ylabel(f"{findings.span}s")
    axes.yaxis.set_major_locator(MaxNLocator(4, integer=True))
    if is_known.any():
        figure.legend(loc="outside upper center", ncols=2)
    caption = f"The scores of all {len(scores):,} scored {findings.span}s."
    if findings.threshold is not None:
        axes.axvline(findings.threshold, linestyle=":", color="black", linewidth=1)
        caption += " Those to the right of the dotted line are flagged."
    yield ReportFigure("scores", caption, figure, rows)
