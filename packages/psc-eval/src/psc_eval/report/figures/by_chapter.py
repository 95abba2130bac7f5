"""Which figures each chapter has."""

from collections.abc import Iterator

from psc_eval.report.chapters.chapter import Chapter
from psc_eval.report.chapters.decoders import DecodersChapter
from psc_eval.report.chapters.forecast import ForecastChapter
from psc_eval.report.chapters.futures import FuturesChapter
from psc_eval.report.chapters.probe import ProbeChapter
from psc_eval.report.chapters.runs import RunsChapter
from psc_eval.report.chapters.scan import ScanChapter
from psc_eval.report.figures.curves import curve_figures
from psc_eval.report.figures.decoders import decoder_figures
from psc_eval.report.figures.figure import ReportFigure, styled
from psc_eval.report.figures.forecasts import forecast_figures
from psc_eval.report.figures.futures import futures_figures
from psc_eval.report.figures.runs import run_figures
from psc_eval.report.figures.scan import scan_figures


def figures_of(chapter: Chapter) -> list[ReportFigure]:
    """Draw a chapter's figures. The first stands beside its answers."""
    with styled():
        return list(_draw(chapter))


def first_figure_of(chapter: Chapter) -> ReportFigure | None:
    with styled():
        return next(_draw(chapter), None)


def _draw(chapter: Chapter) -> Iterator[ReportFigure]:
    match chapter:
        case DecodersChapter():
            yield from decoder_figures(chapter.findings)
        case ForecastChapter():
            yield from forecast_figures(chapter.findings)
        case FuturesChapter():
            yield from futures_figures(chapter)
        case ProbeChapter():
            yield from curve_figures(chapter.results)
        case RunsChapter():
            yield from run_figures(chapter.findings)
        case ScanChapter():
            yield from scan_figures(chapter.findings)
