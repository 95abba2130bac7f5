"""Which chapters a database's results call for."""

from collections.abc import Iterator
from pathlib import Path

from psc_eval.findings.responses import no_such_response
from psc_eval.findings.run_results import RunResults
from psc_eval.findings.runs import open_runs
from psc_eval.report.chapters.chapter import Chapter
from psc_eval.report.chapters.decoders import DecodersChapter
from psc_eval.report.chapters.forecast import ForecastChapter
from psc_eval.report.chapters.futures import FuturesChapter
from psc_eval.report.chapters.maps import MapsChapter
from psc_eval.report.chapters.probe import ProbeChapter
from psc_eval.report.chapters.runs import RunsChapter
from psc_eval.report.chapters.scan import ScanChapter


def chapters_of(runs: list[RunResults], document: str | None = None) -> list[Chapter]:
    """Return each run's chapters, after one that compares the runs if several have scores.

    `document` names the response that the chapters on rollouts draw.
    """
    chapters: list[Chapter] = []
    scored = [run for run in runs if run.scores]
    if len(scored) > 1:
        chapters.append(RunsChapter(scored))
    for run in runs:
        chapters += _chapters_of_run(run, document)
    if document is not None:
        featuring(chapters, document)
    return chapters


def featuring(chapters: list[Chapter], document: str | None) -> FuturesChapter:
    """Return the first chapter that draws a response: the one named, or without a name any."""
    of_rollouts = [chapter for chapter in chapters if isinstance(chapter, FuturesChapter)]
    for chapter in of_rollouts:
        if chapter.featured is not None and document in (None, chapter.featured):
            return chapter
    raise no_such_response(document, [chapter.responses for chapter in of_rollouts])


def _chapters_of_run(run: RunResults, document: str | None) -> Iterator[Chapter]:
    targets = [source.name for source in run.sources if source.kind == "forecasts"]
    for target in targets:
        yield ForecastChapter(run, target)
    if run.has_decoder_findings:
        yield DecodersChapter(run)
    if run.view("curves"):
        yield ProbeChapter(run)
    if run.has_rollouts:
        yield FuturesChapter(run, document)
    scanned = [source.name for source in run.sources if source.kind == "scan"]
    for target in scanned:
        yield ScanChapter(run, target)
    if not (targets or scanned or run.decoders) and _has_maps_or_nothing(run):
        yield MapsChapter(run)


def _has_maps_or_nothing(run: RunResults) -> bool:
    return bool(run.methods_of("map")) or not (run.methods_of("contest") or run.has_rollouts)


def print_findings(db: Path, run: str | None, brief: bool) -> None:
    """Print the chapters. In brief, a comparison of runs stands for all of them.

    A forecast of futures is then also printed without its rollouts, as `psc resample` gave those.
    """
    with open_runs(db, run) as runs:
        chapters = chapters_of(runs)
        if brief and chapters and isinstance(chapters[0], RunsChapter):
            chapters = chapters[:1]
        elif brief and any(isinstance(chapter, ForecastChapter) for chapter in chapters):
            chapters = [chapter for chapter in chapters if not isinstance(chapter, FuturesChapter)]
        for place, chapter in enumerate(chapters):
            if place > 0:
                print()
            chapter.print(brief)
