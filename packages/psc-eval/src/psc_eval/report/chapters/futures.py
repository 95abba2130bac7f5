"""The chapter on rollouts: when the responses settle on their outcomes, and what moves them."""

from collections.abc import Sequence
from functools import cached_property

from psc_core.internal import COMMITTED, NEXT_UNIT, Row
from psc_eval.database.queries import fetch
from psc_eval.findings.futures import FuturesFindings
from psc_eval.findings.responses import ResampledResponses
from psc_eval.findings.run_results import RunResults
from psc_eval.report.bands import Palette
from psc_eval.report.chapters import futures_answers as words
from psc_eval.report.chapters.chapter import WHAT_WAS_TESTED, Answer, Chapter, answered
from psc_eval.report.excerpts import code, one_line
from psc_eval.report.futures_viewer import FuturesViewer
from psc_eval.report.names import INTERVALS
from psc_eval.report.spelling import spelt_unit
from psc_eval.report.tables import Table, TableRow
from psc_eval.report.wording import in_brackets

_LARGEST_EFFECTS = """
    SELECT effects.document, reference, outcome, effect, ci_low, ci_high
    FROM unit_effects effects JOIN _futures USING (run, example)
    WHERE run = ? AND significant AND outcome = actual
    ORDER BY abs(effect) DESC, example LIMIT 5"""
_RETURNING = {"outcome_returns": "the outcome", "content_returns": "the content"}
_PARTS = {"all": "at all boundaries", "open": "where the outcome was still open"}


class FuturesChapter(Chapter):
    def __init__(self, results: RunResults, document: str | None = None) -> None:
        """`document` names the response to draw, in place of the one that psc would feature."""
        super().__init__(results)
        self.findings = FuturesFindings(results)
        self.responses = ResampledResponses(results)
        self.document = document if document and self.responses.has_curve(document) else None

    @property
    def topic(self) -> str:
        return f"Rollouts for {code(self.findings.outcome)}"

    @property
    def featured(self) -> str | None:
        """The response that is drawn as a figure. The outcome `next` has none."""
        return self.document or self.responses.featured

    @cached_property
    def palette(self) -> Palette:
        return Palette(self.results, self.findings.outcome)

    @property
    def warnings(self) -> list[str]:
        """The run's warnings, unless the chapter of a forecast or of decoders has given them."""
        is_first = self.responses.forecast is None and not self.results.has_decoder_findings
        return super().warnings if is_first else []

    @property
    def opening_figures(self) -> int:
        return 1 if self.findings.committed_by else 0

    def answers(self) -> list[Answer]:
        findings, noun = self.findings, self.results.noun
        if findings.outcome == NEXT_UNIT:
            opening = ("What else could have come next?", words.next_units(findings))
        else:
            opening = ("When does the model settle on its outcome?", words.commitment(findings))
        return answered(
            opening,
            (f"Which {noun}s have an effect?", words.effects(findings)),
            ("What comes back after a perturbation?", words.returns(findings)),
            ("Is the steering explicit or implicit?", words.steering(findings)),
            (WHAT_WAS_TESTED, words.tested(findings)),
        )

    def tables(self) -> list[Table]:
        return [table for table in (self._effects(), self._returns()) if table.rows]

    def _effects(self) -> Table:
        noun = self.results.noun
        rows: list[TableRow] = [
            [
                one_line(row["document"], 16),
                one_line(spelt_unit(row["reference"] or ""), 44),
                one_line(self.palette.name(row["outcome"]), 14),
                f"{row['effect']:+z.2f} [{row['ci_low']:z.2f}, {row['ci_high']:z.2f}]",
            ]
            for row in fetch(self.results.db, _LARGEST_EFFECTS, [self.results.run])
        ]
        remark = (
            f"The change that a {noun} made to the probability of its response's own outcome. "
            f"{INTERVALS} The largest of many effects tend to be overestimated."
        )
        columns = ["response", noun, "outcome", "effect"]
        return Table("effects", "The largest significant effects", remark, columns, rows)

    def _returns(self) -> Table:
        findings, noun = self.findings, self.results.noun
        rows: list[TableRow] = []
        for part, where in _PARTS.items():
            for metric, subject in _RETURNING.items():
                perturbed = findings.return_rate(metric, "perturbed", part)
                if perturbed is None:
                    continue
                others = [
                    findings.return_rate(metric, name, part) for name in ("kept", "resampled")
                ]
                difference = findings.return_difference(metric, "kept", part)
                shares = map(in_brackets, (perturbed, *others, difference))
                rows.append([f"{subject}, {where}", *shares, perturbed.n])
        remark = (
            f"The share of the rollouts in which it comes back, after the true {noun} was replaced "
            f"by an unlike one, was kept, or was left to be sampled again. An outcome is open "
            f"while its probability is below {COMMITTED}. {INTERVALS}"
        )
        columns = ["what", "perturbed", "kept", "resampled", "perturbed minus kept", "boundaries"]
        return Table("returns", "What comes back", remark, columns, rows)

    def transcripts(self, budget: int) -> Row | None:
        documents = list(self.responses.lengths)
        documents.sort(key=lambda document: document != self.featured)
        return self.viewer(documents, budget) if documents else None

    def viewer(self, documents: Sequence[str], budget: int) -> Row:
        """Return the viewer's data for some responses, as far as they fit into `budget` bytes."""
        return FuturesViewer(self.responses, self.palette, documents, budget).data()
