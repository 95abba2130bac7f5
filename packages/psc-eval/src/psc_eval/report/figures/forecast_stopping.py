"""The figure of what a forecast of futures buys: accuracy against tokens saved."""

from collections.abc import Iterator
from operator import itemgetter

from matplotlib.ticker import PercentFormatter

from psc_eval.findings.forecast_futures import FuturesForecastFindings
from psc_eval.findings.forecasts import ForecastFindings
from psc_eval.report.figures.figure import ReportFigure, canvas, columns
from psc_eval.report.figures.forecast_styles import (
    HEIGHT,
    add_legend,
    reader_style,
)
from psc_eval.report.forecast_names import explain_metrics
from psc_eval.statistics.forecast_stopping import BUDGET, NEVER
from psc_eval.statistics.readers import MAIN_READER


def stopping_figure(findings: ForecastFindings) -> Iterator[ReportFigure]:
    futures = FuturesForecastFindings(findings)
    rules, in_full = futures.stopping_rules(), futures.stopping(NEVER, saving=0.0)
    if not rules or in_full is None:
        return
    rows = sorted(findings.view("forecast_stopping"), key=itemgetter("rule", "saved"))
    figure, [axes] = canvas(HEIGHT + 0.3)
    for rule in rules:
        of_rule = [row for row in rows if row["rule"] == rule]
        saved, accuracy, low, high = columns(of_rule, "saved", "accuracy", "ci_low", "ci_high")
        style = reader_style(rule)
        axes.plot(saved, accuracy, **style)
        if rule in (MAIN_READER, BUDGET):
            axes.fill_between(saved, low, high, color=style["color"], alpha=0.12, linewidth=0)
    axes.axhline(in_full.merit, linestyle=":", color="black", linewidth=1)
    axes.set(xlabel="tokens saved, with the forcing counted", ylabel=in_full.metric)
    axes.set_xlim(left=0)
    axes.xaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    add_legend(figure)
    caption = (
        "What it buys: the model is stopped at the first boundary where a forecast reaches a "
        f"threshold, and made to answer, in {in_full.n:,} responses. The bands are the 95% "
        "intervals of the activations and of a fixed budget of tokens. The dotted line is the full "
        "responses."
    )
    if in_full.metric == "agreement":
        caption += f" {explain_metrics(in_full.metric)}"
    yield ReportFigure(f"{findings.target}-stopping", caption, figure, rows)
