"""What a comparison of runs shows: of settings on the same examples, or of models by size."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path

from psc_core.kit import unknown
from psc_eval.database.queries import fetch
from psc_eval.findings.decoders import DecoderFindings, Worth
from psc_eval.findings.finding import Finding, Question
from psc_eval.findings.run_results import RunResults
from psc_eval.findings.sizes import SizeFindings
from psc_eval.findings.stored import caught_up
from psc_eval.statistics.estimate import Estimate


@contextmanager
def open_runs(db: Path, run: str | None) -> Iterator[list[RunResults]]:
    """Yield one run, or all in the order in which they came, with the database held open."""
    with caught_up(db):
        names = [row["run"] for row in fetch(db, "SELECT run FROM runs ORDER BY created, run")]
        if run is not None and run not in names:
            raise unknown("run", run, names)
        yield [RunResults(db, name) for name in names if run in (None, name)]


class RunsFindings:
    def __init__(self, runs: list[RunResults]) -> None:
        """Compare runs by the best metric that all of them have."""
        metrics = runs[0].metrics
        shared = [metric for metric in metrics if all(metric in run.metrics for run in runs)]
        self.all_runs = [RunResults(run.db, run.run, (shared or metrics)[0]) for run in runs]
        self.first = self.all_runs[0]
        self.runs = [run for run in self.all_runs if run.scores and _is_like(run, self.first)]
        """Those that can be compared with the first."""

    @cached_property
    def differ_in_size(self) -> bool:
        """Whether there are several runs, each of a model of another known size."""
        sizes = [run.parameters for run in self.runs]
        return len(sizes) > 1 and all(sizes) and len(set(sizes)) == len(sizes)

    @cached_property
    def in_order(self) -> list[RunResults]:
        """The runs from the smallest model up if they differ in size, and else as they came."""
        if self.differ_in_size:
            return sorted(self.runs, key=lambda run: run.parameters or 0)
        return self.runs

    @cached_property
    def contrasts(self) -> dict[str, list[Estimate]]:
        """By run, its decoders minus those of the earliest run that is on the same text."""
        by_run = {}
        for place, run in enumerate(self.runs):
            for earlier in self.runs[:place]:
                contrasts = run.decoder_estimates("difference", other_run=earlier.run)
                if contrasts:
                    by_run[run.run] = _main_decoders_first(run, contrasts)
                    break
        return by_run

    def count_contrasts(self) -> tuple[int, int]:
        """Return how many contrasts between runs there are, and how many of them are clear."""
        leads = [contrast.lead for contrasts in self.contrasts.values() for contrast in contrasts]
        return len(leads), len(leads) - leads.count(0)

    @cached_property
    def worth(self) -> dict[str, dict[str, Worth]]:
        """By decoder and run, the cheat tokens of the decoders that read only the activations."""
        by_decoder: dict[str, dict[str, Worth]] = {}
        for run in self.in_order:
            findings = self._decoder_findings[run.run]
            for name in findings.candidates:
                if name in findings.worth:
                    by_decoder.setdefault(name, {})[run.run] = findings.worth[name]
        return by_decoder

    @cached_property
    def beyond_text(self) -> dict[str, Finding]:
        """By run, whether the activations add to the visible text, if that was measured."""
        return self._measured(Question.BEYOND_TEXT)

    @cached_property
    def beyond_peer(self) -> dict[str, Finding]:
        """By run, whether they add what the peer cannot read, if that was measured."""
        return self._measured(Question.BEYOND_PEER)

    @cached_property
    def _decoder_findings(self) -> dict[str, DecoderFindings]:
        return {run.run: DecoderFindings(run) for run in self.in_order}

    def _measured(self, question: Question) -> dict[str, Finding]:
        findings = {run: of_run.finding(question) for run, of_run in self._decoder_findings.items()}
        return {run: finding for run, finding in findings.items() if finding.evidence}

    @property
    def gains_over_text(self) -> dict[str, Estimate]:
        """By run, the contrast behind that finding."""
        findings = self.beyond_text.items()
        return {run: finding.evidence for run, finding in findings if finding.evidence}

    @cached_property
    def sizes(self) -> SizeFindings | None:
        """What the sizes show of the decoder that is worth most over all the runs.

        It is chosen by a sum over the sizes, which says nothing of the difference that is tested.
        """
        totals = {
            name: sum(worth.tokens.merit for worth in by_run.values())
            for name, by_run in self.worth.items()
            if len(by_run) == len(self.runs)
        }
        if not (self.differ_in_size and totals):
            return None
        best = max(totals, key=lambda name: totals[name])
        return SizeFindings(best, list(self._decoder_findings.values()))


def _is_like(run: RunResults, other: RunResults) -> bool:
    if (run.metric, run.noun) != (other.metric, other.noun):
        return False
    return run.scorer_settings(run.metric) == other.scorer_settings(run.metric)


def _main_decoders_first(run: RunResults, contrasts: list[Estimate]) -> list[Estimate]:
    baselines_last = sorted(run.decoders, key=lambda name: run.decoders[name].is_baseline)
    order = [*run.main_decoders, *baselines_last]

    def rank(contrast: Estimate) -> tuple[int, bool]:
        return order.index(contrast.method), contrast.other != contrast.method

    return sorted(contrasts, key=rank)
