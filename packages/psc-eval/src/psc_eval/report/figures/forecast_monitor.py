"""The figure of a monitor: its recall against the tokens of warning."""

from collections.abc import Iterator

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator, PercentFormatter

from psc_core.internal import Row
from psc_eval.findings.forecast_monitor import MonitorFindings, recall_by_warning
from psc_eval.report.figures.figure import ReportFigure, canvas
from psc_eval.report.figures.forecast_styles import CEILING_STYLE, HEIGHT, add_legend, reader_style
from psc_eval.report.forecast_names import percent
from psc_eval.statistics.readers import CEILING_READER, JOINT_READER, MAIN_READER, TEXT_READER

_SHOWN_QUANTILE = 0.95
"""The axis ends at this quantile of the longest warnings, so that no long span fills it."""


def warning_figure(monitor: MonitorFindings) -> Iterator[ReportFigure]:
    recall = monitor.value(MAIN_READER, "recall")
    if recall is None:
        return
    warnings = monitor.warnings()
    longest = warnings.loc[warnings["reader"] == MAIN_READER, "longest_warning"].to_numpy()
    if not longest.any():
        return
    end = 1.05 * float(np.quantile(longest[longest > 0], _SHOWN_QUANTILE))
    figure, [axes] = canvas(HEIGHT + 0.4)
    data = _draw_steps(axes, CEILING_READER, longest, end, CEILING_STYLE)
    main = (MAIN_READER, JOINT_READER, TEXT_READER, *monitor.opponents)
    readers = [reader for reader in monitor.forecast.readers if reader in main]
    for place, reader in enumerate(readers):
        false_alarms = monitor.value(reader, "false_alarms")
        # Lines often coincide, so each has its marks at other places.
        style = reader_style(reader)
        style.update(markevery=(0.04 * place, 0.2), zorder=9 - place)
        if false_alarms:
            style["label"] += f" ({percent(false_alarms.value)})"
        of_reader = warnings.loc[warnings["reader"] == reader, "warning"].to_numpy()
        data += _draw_steps(axes, reader, of_reader, end, style)
    axes.set(xlim=(0, end), ylim=(-0.03, 1.03), xlabel="tokens of warning, at least")
    axes.set_ylabel(f"positive {monitor.span}s caught")
    axes.xaxis.set_major_locator(MaxNLocator(5, integer=True))
    axes.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    add_legend(figure, columns=2)
    caption = (
        f"The share of {recall.n:,} positive {monitor.span}s whose first alarm came at least so "
        f"many tokens before {monitor.warns_of}. Each reader's false alarms stand beside its name. "
        "The dashed line is an alarm at every first boundary, which no monitor can beat."
    )
    yield ReportFigure(f"{monitor.forecast.target}-warning", caption, figure, data)


def _draw_steps(axes: Axes, name: str, warnings: np.ndarray, end: float, style: Row) -> list[Row]:
    """Draw the recall by the least warning, and return the corners of that line."""
    tokens, recall = recall_by_warning(warnings)
    places = np.union1d(np.linspace(0, end, 200), tokens)
    levels = np.append(recall, 0)[np.searchsorted(tokens, places)]
    axes.plot(places, levels, **style)
    corners = zip(tokens.tolist(), recall.tolist(), strict=True)
    return [{"reader": name, "warning": least, "recall": share} for least, share in corners]
