"""The chapter that compares runs: two settings on the same examples, or models of several sizes."""

from psc_eval.findings.finding import Finding, Verdict
from psc_eval.findings.run_results import RunResults
from psc_eval.findings.runs import RunsFindings
from psc_eval.findings.sizes import SizeFindings
from psc_eval.report.chapters.chapter import WHAT_WAS_TESTED, Answer, Chapter, answered
from psc_eval.report.excerpts import code
from psc_eval.report.names import (
    CHEAT_TOKENS,
    INTERVALS,
    descriptions,
    metric_meaning,
    metric_title,
)
from psc_eval.report.tables import Table, TableRow
from psc_eval.report.verdict_lines import VerdictLine, verdict_line
from psc_eval.report.verdicts import BETTER, small_sample, verdict_in_words
from psc_eval.report.wording import (
    counted,
    evidence,
    in_brackets,
    listed,
    model_name,
    sentences,
    tokens_in_brackets,
    with_interval,
)
from psc_eval.statistics.estimate import Estimate

_HOW_THEY_DIFFER = "How do the runs differ?"
_LEADS = {1: "Better", 0: "Not clear", -1: "Worse"}
_MOST_CONTRASTS = 4
_MOST_RUNS = 8
"""So many of each get a sentence. The tables have all."""


class RunsChapter(Chapter):
    def __init__(self, runs: list[RunResults]) -> None:
        self.findings = RunsFindings(runs)
        super().__init__(self.findings.first)

    @property
    def file_prefix(self) -> str:
        return "runs"

    @property
    def topic(self) -> str:
        return f"Runs {listed([code(run.run) for run in self.findings.all_runs])}"

    @property
    def subtitle(self) -> str:
        return f"runs {listed([run.run for run in self.findings.all_runs])}"

    @property
    def warnings(self) -> list[str]:
        runs = self.findings.all_runs
        return [f"In {run.run}: {warning}" for run in runs for warning in run.warnings]

    def verdicts(self) -> list[VerdictLine]:
        if not self.results.measures_closeness:
            return []
        findings = self.findings
        lines = [verdict_line(findings.sizes.finding())] if findings.sizes else []
        for run, (contrast, *_) in list(findings.contrasts.items())[:_MOST_CONTRASTS]:
            question = f"{code(run)} against {code(str(contrast.other_run))}?"
            size = (
                f"{with_interval(contrast)} in {contrast.metric}, for {code(pair_name(contrast))}"
            )
            lines.append(VerdictLine(question, _LEADS[contrast.lead], size))
        for results in findings.in_order[:_MOST_RUNS]:
            methods = [*results.decoders.values(), *results.methods_of("contest")]
            run = code(results.run)
            questions = {
                f"{run}: a gain over the text?": findings.beyond_text,
                f"{run}: over another model?": findings.beyond_peer,
            }
            lines += [
                verdict_line(by_run[results.run], methods, question=question)
                for question, by_run in questions.items()
                if results.run in by_run
            ]
        return lines

    def answers(self) -> list[Answer]:
        tested = WHAT_WAS_TESTED, self._tested()
        if not self.results.measures_closeness:
            reason = "no score that they share measures a guess's nearness"
            return answered((_HOW_THEY_DIFFER, f"That cannot be said, since {reason}."), tested)
        added = [
            ("Do the activations add to the visible text?", _verdicts(self.findings.beyond_text)),
            ("Do they add what another model cannot read?", _verdicts(self.findings.beyond_peer)),
        ]
        if self.findings.sizes:
            by_size = "Does a larger model give more away?", self._trend(self.findings.sizes)
            return answered(by_size, tested, *added, (_HOW_THEY_DIFFER, self._contrasts()))
        return answered(
            (_HOW_THEY_DIFFER, self._contrasts() or self._best_scores()), tested, *added
        )

    def _tested(self) -> str:
        findings, noun = self.findings, self.results.noun
        parts = [f"In each run, decoders guessed the {noun} that a model was about to write."]
        for run in findings.in_order[:_MOST_RUNS]:
            model = f" is of {model_name(run.model)}, and" if run.model else ""
            parts.append(f"`{run.run}`{model} has {counted(run.largest_sample.n, 'example')}.")
        left_out = [f"`{run.run}`" for run in findings.all_runs if run not in findings.runs]
        if left_out:
            reason = "another unit, another scorer or other references"
            parts.append(f"Left out, for {reason}: {listed(left_out)}.")
        if len(findings.runs) > 1 and not findings.contrasts:
            parts.append("No two of them have the same text, so their scores cannot be paired.")
        parts.append(metric_meaning(self.results))
        small = [run.run for run in findings.runs if run.largest_sample.is_small_sample]
        if small:
            parts.append(small_sample(f"The sample is small in {listed(small)}"))
        return sentences(parts)

    def _contrasts(self) -> str:
        by_run = self.findings.contrasts
        parts = []
        for run, (contrast, *_) in list(by_run.items())[:_MOST_CONTRASTS]:
            other = "" if contrast.other == contrast.method else f"`{contrast.other}` is "
            parts.append(
                f"`{contrast.method}` is {BETTER[contrast.lead]} in `{run}` than {other}in "
                f"`{contrast.other_run}` {evidence(contrast, self.results.noun)}."
            )
        total, clear = self.findings.count_contrasts()
        if total > len(parts):
            verb = "is" if clear == 1 else "are"
            parts.append(f"Of all {total} paired differences, {clear} {verb} clear.")
        return sentences(parts)

    def _best_scores(self) -> str:
        parts = []
        for run in self.findings.runs[:_MOST_RUNS]:
            best = run.main_decoders[0]
            parts.append(f"In `{run.run}`, `{best}` scores {with_interval(run.scores[best])}.")
        return sentences(parts)

    def _trend(self, sizes: SizeFindings) -> str:
        finding, best = sizes.finding(), sizes.decoder
        by_run = self.findings.worth[best]
        values = [f"{tokens_in_brackets(worth)} in `{run}`" for run, worth in by_run.items()]
        parts = [
            verdict_in_words(finding),
            f"Of the decoders that see only the activations, the best is `{best}`, which "
            f"{descriptions(self.findings.in_order[0])[best]}.",
            f"Its guess is worth so many of the {self.results.noun}'s first true tokens, with 95% "
            f"intervals: {listed(values)}.",
        ]
        if finding.verdict != Verdict.WITHHELD:
            parts += _growth_in_words(sizes)
        return sentences(parts)

    def tables(self) -> list[Table]:
        explained: dict[str, str] = {}
        for run in self.findings.all_runs:
            explained |= descriptions(run)
        tables = [
            self._paired(explained),
            self._side_by_side(explained),
            self._gains(explained),
            self._gains_over_peer(explained),
        ]
        return [table for table in tables if table.rows]

    def _paired(self, explained: dict[str, str]) -> Table:
        return Table(
            "differences",
            "Paired differences between runs",
            f"On the examples that both answered. {INTERVALS} The view `run_comparisons` has "
            "every pair of runs, and every score.",
            ["decoder", "run", "minus run", f"difference in {metric_title(self.results)}", "n"],
            [
                [pair_name(contrast), run, contrast.other_run, in_brackets(contrast), contrast.n]
                for run, contrasts in self.findings.contrasts.items()
                for contrast in contrasts
            ],
            explained,
        )

    def _side_by_side(self, explained: dict[str, str]) -> Table:
        worth_by_decoder = self.findings.worth
        rows: list[TableRow] = []
        for run in self.findings.in_order:
            rows.append(f"{run.run}: {model_name(run.model)}" if run.model else run.run)
            for decoder in run.main_decoders:
                cells = [decoder, in_brackets(run.scores[decoder]), run.scores[decoder].n]
                if worth_by_decoder:
                    worth = worth_by_decoder.get(decoder, {}).get(run.run)
                    cells += [tokens_in_brackets(worth), worth.tokens.n if worth else ""]
                rows.append(cells)
        columns = ["decoder", metric_title(self.results), "n"]
        remark = f"Each run is on its own examples. {INTERVALS}"
        if worth_by_decoder:
            columns += ["cheat tokens", "n"]
            remark += f" {CHEAT_TOKENS}"
        return Table("side-by-side", "The runs side by side", remark, columns, rows, explained)

    def _gains(self, explained: dict[str, str]) -> Table:
        findings = self.findings.beyond_text
        return Table(
            "gains",
            "What the activations add to the visible text",
            f"The contest's reader of the text and the activations, minus its control. {INTERVALS}",
            ["run", "verdict", "control", "difference in cosine", "n"],
            [
                [
                    run,
                    findings[run].verdict.replace("_", " "),
                    gain.other,
                    in_brackets(gain),
                    gain.n,
                ]
                for run, gain in self.findings.gains_over_text.items()
            ],
            explained,
        )

    def _gains_over_peer(self, explained: dict[str, str]) -> Table:
        rows: list[TableRow] = []
        for run, finding in self.findings.beyond_peer.items():
            if finding.evidence:
                gain = finding.evidence
                verdict = finding.verdict.replace("_", " ")
                rows.append([run, verdict, pair_name(gain), gain.metric, in_brackets(gain), gain.n])
        return Table(
            "gains-over-peer",
            "What the activations add beyond a peer's",
            f"A reader of the activations, minus the same of another trained model's. {INTERVALS}",
            ["run", "verdict", "comparison", "score", "difference", "n"],
            rows,
            explained,
        )


def _growth_in_words(sizes: SizeFindings) -> list[str]:
    largest = sizes.largest.results
    ends = f"From `{sizes.smallest.results.run}` to `{largest.run}`"
    falls = [
        f"It clearly falls from `{smaller}` to `{larger}`." for smaller, larger in sizes.falls[:1]
    ]
    if not sizes.worth_grows:
        return falls or [f"{ends}, that is no clear rise."]
    parts = [
        f"{ends}, that is a clear rise.",
        *falls,
        "Weaker cheats or an easier text would give a rise too, so the decoder must also gain on "
        f"each control, in {metric_title(largest)}.",
    ]
    for gap in sizes.gaps:
        change = "clearly gains" if gap.improves else "does not clearly gain"
        parts.append(
            f"It {change} on `{gap.in_largest.other}`: their difference is "
            f"{in_brackets(gap.in_smallest)}, and then {in_brackets(gap.in_largest)}."
        )
    if not sizes.beats_its_shuffle:
        parts.append(f"In `{largest.run}`, it does not clearly beat its own shuffle.")
    parts.append("The models may differ in their training as well as in their size.")
    return parts


def _verdicts(findings: dict[str, Finding]) -> str:
    return sentences(
        f"In `{run}`: {verdict_in_words(finding)} The difference from `{finding.control}` is "
        f"{with_interval(finding.evidence)}."
        for run, finding in list(findings.items())[:_MOST_RUNS]
        if finding.evidence
    )


def pair_name(contrast: Estimate) -> str:
    """Name a contrast between runs by its decoder, or by both if they differ."""
    if contrast.other == contrast.method:
        return contrast.method
    return f"{contrast.method} minus {contrast.other}"
