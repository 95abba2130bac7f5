"""The look that the figures of a forecast share."""

from matplotlib.figure import Figure

from psc_core.internal import Row
from psc_eval.findings.forecast_futures import CHEAP_OPPONENTS
from psc_eval.findings.forecasts import READER_ORDER, ForecastFindings
from psc_eval.report.figures.figure import label, series_style
from psc_eval.statistics.forecast_stopping import BUDGET, CONFIDENCE
from psc_eval.statistics.readers import JOINT_READER, MAIN_READER, TEXT_READER

HEIGHT = 2.8
_MARKS = {"activations": 0, "both": 1, "text": 2, "text+untrained": 3, "text+peer": 5, "against": 6}
"""The place of each main reader among the styles of series."""
_FUTURES_STYLES = {
    "forced": {"color": "#882255", "marker": "*"},
    "text+forced": {"color": "#882255", "marker": "p"},
    CONFIDENCE: {"color": "#cc79a7", "marker": "P"},
    "entropy": {"color": "#999933", "marker": "<"},
    "text+entropy": {"color": "#999933", "marker": ">"},
    BUDGET: {"color": "black", "marker": "."},
}
_GREY = "#999999"
CEILING_STYLE: Row = {"linestyle": "--", "color": "black", "linewidth": 0.8}


def reader_style(reader: str) -> Row:
    """Return a reader's colour and shape. Those that are parts of `text` are all grey."""
    place = READER_ORDER.index(reader) if reader in READER_ORDER else len(READER_ORDER)
    style = series_style(_MARKS.get(reader, place)) | {"label": label(reader, 14)}
    if reader not in _MARKS:
        style["color"] = _GREY
    return style | _FUTURES_STYLES.get(reader, {})


def readers_as_lines(findings: ForecastFindings) -> list[str]:
    """Return the readers that get a line each. A forecast of futures has too many for all."""
    if not findings.is_of_futures:
        return list(findings.readers)
    main = (MAIN_READER, JOINT_READER, TEXT_READER, *CHEAP_OPPONENTS)
    return [reader for reader in findings.readers if reader in main]


def add_legend(figure: Figure, columns: int = 3) -> None:
    figure.legend(loc="outside upper center", ncols=columns)
