"""The chapter of a forecast: its findings in words, and its tables."""

from psc_core.internal import Row
from psc_eval.findings.finding import Question
from psc_eval.findings.forecast_futures import FuturesForecastFindings
from psc_eval.findings.forecast_monitor import MonitorFindings
from psc_eval.findings.forecasts import ForecastFindings
from psc_eval.findings.run_results import RunResults
from psc_eval.report.chapters import forecast_answers as words
from psc_eval.report.chapters import forecast_futures, forecast_monitor, forecast_stopping
from psc_eval.report.chapters.chapter import (
    WHAT_WAS_TESTED,
    Answer,
    Chapter,
    ChapterSection,
    answered,
)
from psc_eval.report.excerpts import code
from psc_eval.report.forecast_names import explain_metrics, metric_name
from psc_eval.report.forecast_transcripts import forecasts_in_transcripts
from psc_eval.report.names import INTERVALS, reader_description
from psc_eval.report.tables import Table, TableRow
from psc_eval.report.target_names import subject_of
from psc_eval.report.verdict_lines import VerdictLine, headline_lines, verdict_line
from psc_eval.report.verdicts import HEADLINE, QUESTIONS, headline
from psc_eval.report.wording import in_brackets, model_name, sentences
from psc_eval.statistics.forecasts import Part
from psc_eval.statistics.readers import MAIN_READER

_TARGETS = {
    "remaining": "the number of tokens that are left to write",
    "last": "whether the next {noun} is the last",
    "kind": "whether the next {noun} is the first, a heading or body text",
    "matches": "whether the rest of the response matches the pattern",
    "mentions": "whether the rest of the response has the words",
    "calls": "whether the rest of the turn calls a tool",
    "tool": "which tool the turn calls next, if any",
    "correct": "whether the response gives the right answer within its budget of tokens",
}
_TARGETS_WITHIN_HORIZON = {
    "remaining": "the number of tokens that are left to write, counted up to {tokens:,}",
    "last": "whether the next {noun} is the last, and ends within {tokens:,} tokens",
    "kind": _TARGETS["kind"] + ", where one of {tokens:,} tokens or more is body text",
    "matches": "whether the next {tokens:,} tokens match the pattern",
    "mentions": "whether the next {tokens:,} tokens have the words",
    "calls": "whether a tool is called in the next {tokens:,} tokens",
    "tool": "which tool is called first in the next {tokens:,} tokens, if any",
}
_LATER = "And later in the response?"
_MONITOR = "How good a monitor is it?"
_ALONG = "How does it change along the response?"


class ForecastChapter(Chapter):
    def __init__(self, results: RunResults, target: str) -> None:
        super().__init__(results)
        self.findings = ForecastFindings(results, target)
        self.futures = (
            FuturesForecastFindings(self.findings) if self.findings.is_of_futures else None
        )
        is_monitor = self.findings.is_monitored and self.findings.values
        self.monitor = MonitorFindings(self.findings) if is_monitor else None

    @property
    def subject(self) -> str:
        return subject_of(self.findings)

    @property
    def topic(self) -> str:
        return f"Forecast of {code(self.findings.target)}"

    def verdicts(self) -> list[VerdictLine]:
        findings = self.findings
        if not findings.values:
            return []
        readers = list(findings.readers.values())
        metric = metric_name(findings.metrics[0])
        lines = headline_lines(list(findings.by_question.values()), readers, metric)
        if effect := findings.steering():
            lines.append(verdict_line(effect.finding, metric=words.steered_quantity(effect)))
        return lines

    def answers(self) -> list[Answer]:
        findings = self.findings
        title = f"{HEADLINE.removesuffix('?')} about {self.subject}?"
        if not findings.values:
            return answered((title, "This run cannot say, since it was interrupted."))
        opening = headline(
            list(findings.by_question.values()),
            findings.readers.values(),
            findings.settings.get("hide"),
            metric_name(findings.metrics[0]),
        )
        readable = words.readable(findings)
        if self.futures:
            opening = sentences([opening, forecast_futures.beaten_by(self.futures)])
            readable = sentences([readable, forecast_futures.beside_ceiling(self.futures)])
        return answered(
            (title, opening),
            (f"1. Can {self.subject} be forecast?", readable),
            (QUESTIONS[Question.BEYOND_TEXT], words.beyond(findings, Question.BEYOND_TEXT)),
            (QUESTIONS[Question.BEYOND_PEER], words.beyond(findings, Question.BEYOND_PEER)),
            *self._answers_on_futures(),
            (_MONITOR, forecast_monitor.in_brief(self.monitor) if self.monitor else ""),
            ("Could something else explain it?", words.by_confound(findings)),
            (_ALONG if self.futures else _LATER, words.by_tokens_written(findings)),
            ("How early?", words.how_early(findings)),
            (QUESTIONS[Question.CAUSAL], words.causal(findings)),
            ("How does it compare with other runs?", words.against_other_runs(findings)),
            (WHAT_WAS_TESTED, self._tested()),
        )

    def _answers_on_futures(self) -> list[tuple[str, str]]:
        futures = self.futures
        if futures is None:
            return []
        return [
            (
                "Did the activations know before the model committed?",
                forecast_futures.before_commitment(futures),
            ),
            (
                "Do they beat the cheap opponents?",
                forecast_futures.against_cheap_opponents(futures),
            ),
            ("What is the forecast worth in rollouts?", forecast_futures.worth(futures)),
            ("What does it buy?", forecast_stopping.what_it_buys(futures)),
        ]

    def _tested(self) -> str:
        findings, settings = self.findings, self.findings.settings
        model = model_name(settings["model"]["name"])
        parts = [
            f"The activations are those of {model} at each boundary, which is "
            f"the last token before a {self.results.noun}. There, {len(findings.readers)} linear "
            f"readers forecast {self._target_in_words()}."
        ]
        if self.futures:
            parts.append(forecast_futures.what_was_scored(self.futures))
        if settings.get("like_positions"):
            parts.append("Only boundaries that are equally far into their responses are compared.")
        parts.append("A group is the responses that belong together, such as those to one prompt.")
        if findings.value(MAIN_READER).cross_validated:
            parts.append(
                f"The groups are dealt into {settings['folds']} folds, and each is forecast by "
                "readers that were fitted and tuned on the others."
            )
        else:
            parts.append("No test group was used to fit or tune a reader.")
        return sentences([*parts, explain_metrics(findings.metrics[0])])

    def _target_in_words(self) -> str:
        if self.findings.settings.get("open_answers"):
            return "how often a rollout from there ends in the answer that the response gave"
        if self.futures:
            return (
                f"how often a rollout from there has each outcome of {code(self.findings.target)}"
            )
        built_in = self.findings.built_in_target
        horizon = self.findings.settings.get("horizon")
        if horizon and built_in in _TARGETS_WITHIN_HORIZON:
            return _TARGETS_WITHIN_HORIZON[built_in].format(noun=self.results.noun, tokens=horizon)
        if built_in in _TARGETS:
            return _TARGETS[built_in].format(noun=self.results.noun)
        return self.subject

    def _description(self, reader: str) -> str:
        return reader_description(self.findings.readers[reader], self.results.noun)

    def tables(self) -> list[Table]:
        if not self.findings.values:
            return []
        tables = [self._readers(), self._within(), self._between_runs()]
        if self.monitor:
            tables.append(forecast_monitor.readers_table(self.monitor))
            tables.append(forecast_monitor.gain_table(self.monitor))
        if self.futures:
            tables.append(forecast_futures.commitment_table(self.futures))
            tables.append(forecast_futures.worth_table(self.futures))
            tables.append(forecast_stopping.stopping_table(self.futures))
        return [table for table in tables if table.rows]

    def _readers(self) -> Table:
        findings = self.findings
        tuning = findings.view("forecast_tuning", "chosen")
        chosen = {row["reader"]: row["features"] for row in tuning}
        rows: list[TableRow] = []
        for reader in findings.readers:
            reads = self._description(reader).removeprefix("reads ")
            values = [in_brackets(findings.values[reader, metric]) for metric in findings.metrics]
            rows.append([reader, *values, reads, chosen.get(reader, "")])
        if self.futures:
            rows += forecast_futures.ceiling_rows(self.futures)
        remarks = [explain_metrics(*findings.metrics), INTERVALS]
        if findings.settings.get("whole_response"):
            remarks.append("All are of the first boundary.")
        remark = sentences([*remarks, *findings.settings["remarks"]])
        columns = ["reader", *map(metric_name, findings.metrics), "what it reads", "chosen"]
        return Table(f"{findings.target}-readers", "Readers", remark, columns, rows)

    def _within(self) -> Table:
        findings = self.findings
        confounds = findings.confounds()
        columns = ["reader", metric_name(findings.plain_metric)]
        rows: dict[str, list] = {
            reader: [reader, in_brackets(findings.values[reader, findings.plain_metric])]
            for reader in findings.readers
            if confounds
        }
        for confound in confounds:
            later = ", later boundaries" if confound.part == Part.LATER else ""
            columns.append(metric_name(confound.within.metric) + later)
            values = findings.estimates(statistic="value", part=confound.part, within=confound.name)
            for value in values:
                rows[value.method].append(in_brackets(value))
        return Table(
            f"{findings.target}-within",
            "Within a label or a prompt",
            f"Only examples that share the label's value, or the prompt, are compared. {INTERVALS}",
            columns,
            list(rows.values()),
        )

    def _between_runs(self) -> Table:
        return Table(
            f"{self.findings.target}-runs",
            "Paired differences from other runs",
            f"Each reader minus its namesake, on the examples that both runs have. {INTERVALS}",
            ["reader", "minus run", "metric", "difference", "n"],
            [
                [row.method, row.other_run, metric_name(row.metric), in_brackets(row), row.n]
                for row in self.findings.run_contrasts()
            ],
        )

    def section(self) -> ChapterSection | None:
        if self.monitor is None or self.monitor.saved is None:
            return None
        return forecast_monitor.section(self.monitor)

    @property
    def printed_warnings(self) -> list[str]:
        """Of the rollouts' warnings, which `psc resample` has given, only the first sentences."""
        if not self.futures:
            return self.warnings
        flaws = [warning for warning in self.warnings if self.results.is_flaw(warning)]
        openings = [_first_sentence(warning) for warning in self.warnings if warning not in flaws]
        if not openings:
            return flaws
        return [*flaws, sentences([*openings, "The report says more."])]

    def transcripts(self, budget: int) -> Row | None:
        findings = self.findings
        readers = {reader: self._description(reader) for reader in findings.readers}
        return forecasts_in_transcripts(findings, readers, budget)


def _first_sentence(text: str) -> str:
    return text.partition(". ")[0].removesuffix(".") + "."
