"""The chapter of a study: decoders beside their baselines and controls."""

from collections.abc import Callable
from itertools import groupby
from typing import Any

from psc_core.internal import Row
from psc_eval.findings.decoders import DecoderFindings
from psc_eval.findings.run_results import RunResults
from psc_eval.report import names
from psc_eval.report.chapters.chapter import Answer, Chapter
from psc_eval.report.chapters.contest import contest_table
from psc_eval.report.chapters.decoder_answers import decoder_answers
from psc_eval.report.chapters.decoder_yardsticks import training_table, yardstick_table
from psc_eval.report.chapters.maps import map_table
from psc_eval.report.names import CHEAT_TOKENS, INTERVALS, metric_meaning, metric_title
from psc_eval.report.tables import Table, TableRow
from psc_eval.report.transcripts import guesses_in_transcripts
from psc_eval.report.verdict_lines import VerdictLine, headline_lines
from psc_eval.report.verdicts import HEADLINE
from psc_eval.report.wording import in_brackets, listed, number, sentences, tokens_in_brackets
from psc_eval.statistics.estimate import Estimate

_PARTS = ("first", "heading", "body", "not_repeated")
_NOT_IN_BRIEF = ("cheat", "shuffled", "smaller")
_MOST_METRICS = 8
_MOST_COLUMNS = 4

_FIRST_QUESTION = "Do they hold what follows?"


class DecodersChapter(Chapter):
    def __init__(self, results: RunResults) -> None:
        super().__init__(results)
        self.findings = DecoderFindings(results)

    @property
    def opening_figures(self) -> int:
        """The decoders' scores, and the contest if there is one."""
        return 2 if self.findings.contest.means else 1

    @property
    def topic(self) -> str:
        return f"Decoders of the next {self.results.noun}"

    def verdicts(self) -> list[VerdictLine]:
        if self.answers()[0].question != HEADLINE:
            return []
        methods = [*self.results.decoders.values(), *self.findings.contest.readers.values()]
        return headline_lines(self.findings.published(), methods, first=_FIRST_QUESTION)

    def answers(self) -> list[Answer]:
        return decoder_answers(self.findings)

    def tables(self) -> list[Table]:
        tables = [
            self._headline(),
            contest_table(self.findings.contest),
            *self._yardstick_tables(),
            self._gains(),
            self._other_metrics(),
            self._contrasts(),
            self._breakdowns(),
            map_table(self.results),
        ]
        return [table for table in tables if table.rows]

    def printed_tables(self, brief: bool) -> list[Table]:
        contest = contest_table(self.findings.contest)
        if brief:
            return [contest, self._brief()]
        details = [self._gains(), self._other_metrics(), map_table(self.results)]
        return [contest, self._headline(), *self._yardstick_tables(), *details]

    def transcripts(self, budget: int) -> Row | None:
        if not self.results.decoders:
            return None
        return guesses_in_transcripts(self.results, budget, curves=False)

    def _yardstick_tables(self) -> list[Table]:
        yardsticks = self.findings.yardsticks
        return [yardstick_table(yardsticks), training_table(yardsticks)]

    def _table(
        self, name: str, title: str, remark: str, columns: list[str], rows: list[TableRow]
    ) -> Table:
        if self.findings.ceiling:
            remark = sentences(["Guesses are scored against rollouts.", remark])
        return Table(name, title, remark, columns, rows, names.descriptions(self.results))

    def _rows_by_inputs(self, cells_of: Callable[[str], list[Any]]) -> list[TableRow]:
        """Return a row for each decoder, under a heading for what it reads."""
        if not self.results.means:
            return []
        rows: list[TableRow] = []
        for heading, decoders in groupby(self.results.decoders.values(), names.inputs_heading):
            rows.append(heading)
            rows += [[decoder.name, *cells_of(decoder.name)] for decoder in decoders]
        return rows

    def _brief(self) -> Table:
        """Return the scores without the kinds of decoder that only the answers speak of."""
        results = self.results
        scored = [results.decoders[name] for name in results.scores]
        shown = [decoder for decoder in scored if decoder.role not in _NOT_IN_BRIEF]
        rows: list[TableRow] = [
            [
                decoder.name,
                names.inputs_in_words(decoder),
                *_two_cells(results.scores[decoder.name]),
            ]
            for decoder in shown or scored
        ]
        remarks = [INTERVALS, names.encoder_remark(results, results.metric)]
        hidden = len(results.decoders) - len(rows)
        if hidden > 1:
            remarks.append(f"The report has {hidden} more decoders.")
        columns = ["decoder", "reads", metric_title(results), "n"]
        return self._table("", "Scores", sentences(remarks), columns, rows)

    def _headline(self) -> Table:
        results, worth = self.results, self.findings.worth
        shared = self.findings.shared_means()

        def cells_of(decoder: str) -> list[Any]:
            cells = _two_cells(results.means.get((decoder, results.metric)))
            if shared:
                # A cheat has answered only the longer references, which score differently.
                is_aside = results.decoders[decoder].role in ("shuffled", "smaller")
                if decoder not in results.complete_decoders and not is_aside:
                    cells = ["", ""]
                cells += _two_cells(shared.get(decoder))
            if worth:
                cells.append(tokens_in_brackets(worth.get(decoder)))
            return cells

        columns = ["decoder", metric_title(results), "n"]
        remarks = self._coverage(has_shared_column=bool(shared))
        if shared:
            columns += ["where none skips", "n"]
        if worth:
            columns.append("cheat tokens")
            remarks.append(CHEAT_TOKENS)
        rows = self._rows_by_inputs(cells_of)
        return self._table("decoders", "Decoders", sentences(remarks), columns, rows)

    def _coverage(self, has_shared_column: bool) -> list[str]:
        """Return the remarks on which examples the means are of."""
        results = self.results
        if not results.means:
            return []
        fullest = max(results.means.values(), key=lambda mean: mean.n)
        remarks = [f"On {fullest.n:,} examples.", INTERVALS]
        if results.knows_groups:
            remarks.append(
                f"They resample the {fullest.groups:,} prompts behind "
                f"{fullest.documents:,} responses."
            )
        else:
            remarks.append(names.UNKNOWN_GROUPS)
        remarks.append(metric_meaning(results))
        if fullest.left_out:
            remarks.append(
                f"{fullest.left_out:,} more were not given to every decoder, or were skipped."
            )
        if has_shared_column:
            remarks.append(
                "A cheat skips short examples, which score differently, so it is compared only on "
                "those that no decoder skips."
            )
        if not fullest.n:
            remarks.append("The view `comparisons` has each pair on the examples that it shares.")
        failures = self.findings.failures()
        if failures:
            counts = ", ".join(f"{count:,} of {metric}" for metric, count in failures.items())
            remarks.append(
                f"{failures.total():,} failed or missing scores are in no mean: {counts}."
            )
        if any(metric.startswith("rubric_") for metric in results.metrics):
            remarks.append("A rubric's -1, for nothing to compare, is in no mean.")
        return remarks

    def _other_metrics(self) -> Table:
        results = self.results
        metrics = results.metrics[1 : 1 + _MOST_METRICS]
        not_shown = results.metrics[1 + _MOST_METRICS :]

        def cells_of(decoder: str) -> list[Any]:
            means = [results.means.get((decoder, metric)) for metric in metrics]
            usual_n = max((mean.n for mean in means if mean), default=0)
            return [*(_typical_score(mean, usual_n) for mean in means), usual_n]

        remarks = [
            "Means, but the median of perplexity." if "perplexity" in metrics else "Means.",
            "Compare only rows with the same n.",
            *(metric_meaning(results, metric) for metric in metrics),
        ]
        if not_shown:
            remarks.append(f"The view `summary` also has {listed(not_shown)}.")
        rows = self._rows_by_inputs(cells_of) if metrics else []
        columns = ["decoder", *metrics, "n"]
        return self._table("other-scores", "Other scores", sentences(remarks), columns, rows)

    def _gains(self) -> Table:
        contrasts = [gain.contrast for gain in self.findings.gains]
        return self._table(
            "gains",
            "Each decoder against its control",
            f"A decoder minus its control, on the examples that both answered. {INTERVALS} "
            f"{names.NO_VERDICT}",
            ["decoder", "control", f"difference in {metric_title(self.results)}", "n"],
            [[contrast.method, contrast.other, *_two_cells(contrast)] for contrast in contrasts],
        )

    def _contrasts(self) -> Table:
        results = self.results
        columns = (self.findings.candidates or list(results.decoders))[:_MOST_COLUMNS]
        rows: list[TableRow] = [
            [other, *(self._contrast_cell(decoder, other) for decoder in columns)]
            for other in results.decoders
        ]
        return self._table(
            "differences",
            "Paired differences",
            f"The column's {metric_title(results)} minus the row's, on the examples that both "
            f"answered. {INTERVALS}",
            ["minus", *columns],
            rows if results.contrasts else [],
        )

    def _contrast_cell(self, decoder: str, other: str) -> str:
        contrast = self.results.contrasts.get((decoder, other))
        if contrast and self.results.flaws_of("decoder", decoder, other):
            return "withheld"
        return _one_cell(contrast)

    def _breakdowns(self) -> Table:
        results = self.results
        means = {(mean.method, mean.part): mean for mean in results.decoder_estimates("mean")}
        measured = {part for _, part in means}
        parts = [part for part in _PARTS if part in measured]
        rows: list[TableRow] = [
            [decoder, *(_one_cell(means.get((decoder, part))) for part in parts)]
            for decoder in results.decoders
        ]
        return self._table(
            "by-kind",
            f"By kind of {results.noun}",
            f"Mean {metric_title(results)} on a response's first {results.noun}, on headings, on "
            "the rest (body), and without those that repeat an earlier one. A decoder is listed "
            "if it answered at least half of a column. Compare only those with the same n.",
            ["decoder", *(part.replace("_", " ") for part in parts)],
            rows if parts else [],
        )


def _typical_score(mean: Estimate | None, usual_n: int) -> str:
    if mean is None:
        return "-"
    # One absurd guess would decide a mean perplexity.
    score = number(mean.median if mean.metric == "perplexity" else mean.value)
    return score if mean.n == usual_n else f"{score} n={mean.n:,}"


def _two_cells(estimate: Estimate | None) -> list[Any]:
    """Return two cells: the estimate, and its number of examples."""
    return [in_brackets(estimate), estimate.n if estimate else ""]


def _one_cell(estimate: Estimate | None) -> str:
    """Return one cell with the estimate and its number of examples."""
    return f"{in_brackets(estimate)} n={estimate.n:,}" if estimate else "-"
