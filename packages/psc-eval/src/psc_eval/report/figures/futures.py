"""The figures of rollouts: when the responses commit, and one response beside its outcomes."""

from collections.abc import Iterator

from matplotlib.ticker import PercentFormatter

from psc_core.internal import COMMITTED, Row
from psc_eval.findings.responses import FEATURED_LENGTHS, ResampledResponse
from psc_eval.report.bands import Bands
from psc_eval.report.chapters.futures import FuturesChapter
from psc_eval.report.figures.figure import ReportFigure, canvas, columns, label, series_style
from psc_eval.report.figures.response import ResponseDrawing
from psc_eval.report.wording import counted, sentences, span
from psc_eval.statistics.readers import MAIN_READER


def futures_figures(chapter: FuturesChapter) -> Iterator[ReportFigure]:
    if chapter.findings.committed_by:
        yield _commitment_figure(chapter)
    if chapter.featured is not None:
        yield response_figure(chapter)


def _commitment_figure(chapter: FuturesChapter) -> ReportFigure:
    estimates = chapter.findings.committed_by
    rows = [
        {
            "progress": estimate.x,
            "committed": estimate.value,
            "ci_low": estimate.ci_low,
            "ci_high": estimate.ci_high,
            "n": estimate.n,
        }
        for estimate in estimates
    ]
    progress, share, low, high = columns(rows, "progress", "committed", "ci_low", "ci_high")
    figure, [axes] = canvas(2.2)
    style = series_style(0)
    axes.fill_between(progress, low, high, color=style["color"], alpha=0.16, linewidth=0)
    axes.plot(progress, share, markersize=3, clip_on=False, **style)
    axes.set(xlim=(0, 1), ylim=(0, 1))
    axes.set_xlabel(f"way through the response, in {chapter.findings.progress_counts}")
    axes.set_ylabel("responses that have committed")
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    caption = (
        f"The share of {counted(estimates[0].n, 'response')} that have reached their commitment "
        f"point, from which their outcome stays at a probability of {COMMITTED} or above. The band "
        "is a 95% interval."
    )
    return ReportFigure("commitment", caption, figure, rows)


def response_figure(chapter: FuturesChapter) -> ReportFigure:
    """Draw the response that a chapter features. Call it within `styled`."""
    assert chapter.featured is not None
    [response] = chapter.responses.load([chapter.featured])
    bands = chapter.palette.bands(response)
    figure = ResponseDrawing(bands, chapter.results.noun).figure
    return ReportFigure("response", _caption(chapter, bands), figure, list(_rows(response)))


def _caption(chapter: FuturesChapter, bands: Bands) -> str:
    response, noun = bands.response, chapter.results.noun
    rollouts = span([boundary.rollouts for boundary in response.boundaries])
    parts = [
        f"Where the response {label(response.document, 60)} could have gone. The bands are the "
        f"probabilities of its outcomes before each {noun}, from {rollouts} rollouts there, pooled "
        "with those of neighbouring boundaries. Error bars are 95% intervals of the first band."
    ]
    if any(boundary.main_effects for boundary in response.boundaries):
        parts.append(
            f"A shaded {noun} has a significant effect, which is given in percentage points with "
            "its 95% interval."
        )
    if response.commitment is not None:
        parts.append(f"From the thick line on, its outcome stays at {COMMITTED:.0%} or above.")
    if bands.forecast_of:
        parts.append(
            f"Diamonds are the probability of {bands.forecast_of} as forecast from the "
            "activations, by a reader that was not fitted on this response."
        )
    if chapter.document is None:
        fewest, most = FEATURED_LENGTHS
        parts.append(
            f"It is not a typical response, but the one in which a {noun} before the last most "
            f"clearly raised the probability of the real outcome. Responses of {fewest} to {most} "
            f"{noun}s were preferred, as were finished ones and those with a forecast."
        )
    return sentences(parts)


def _rows(response: ResampledResponse) -> Iterator[Row]:
    """Yield a row for each boundary and outcome. Rare outcomes are not folded together here."""
    for index, boundary in enumerate(response.boundaries):
        effects = {effect.outcome: effect for effect in boundary.effects}
        for outcome, probability in boundary.probabilities.items():
            row: Row = {
                "document": response.document,
                "example": boundary.example,
                "unit": boundary.reference,
                "outcome": outcome,
                "actual": outcome == boundary.actual,
                "n": boundary.rollouts,
                "probability": probability.value,
                "ci_low": probability.low,
                "ci_high": probability.high,
                "commitment": index == response.commitment,
            }
            if outcome in effects:
                effect = effects[outcome]
                row |= {"effect": effect.value, "significant": effect.significant}
                row |= {"effect_ci_low": effect.low, "effect_ci_high": effect.high}
            if boundary.forecast and outcome == boundary.actual:
                row["forecast"] = boundary.forecast.by_reader.get(MAIN_READER)
            yield row
