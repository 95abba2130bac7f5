"""The chapter of a scan: its ranking, what it could not read, and how the forecast carried over."""

from collections.abc import Callable
from pathlib import PurePath

from psc_core.internal import Row, print_prose
from psc_eval.findings.run_results import RunResults
from psc_eval.findings.scan import ScanFindings
from psc_eval.report.chapters import scan_answers as words
from psc_eval.report.chapters.chapter import Answer, Chapter, answered
from psc_eval.report.excerpts import LABEL_LENGTH, code, label_text, one_line
from psc_eval.report.forecast_names import metric_name, percent, share_in_brackets
from psc_eval.report.names import INTERVALS
from psc_eval.report.scan_viewer import scan_in_transcripts
from psc_eval.report.spelling import spelt_unit
from psc_eval.report.tables import Table, TableRow
from psc_eval.report.wording import in_brackets, number, sentences
from psc_eval.statistics.estimate import Estimate

_HIGHEST_IN_TABLE = 10
_UNREAD_IN_TABLE = 50
_ROWS_PRINTED = 5
_EXCERPT_LENGTH = 60
_WHAT_WAS_SCANNED = "What was scanned?"


class ScanChapter(Chapter):
    is_ranking = True

    def __init__(self, results: RunResults, target: str) -> None:
        super().__init__(results)
        self.findings = ScanFindings(results, target)
        self._source = PurePath(self.findings.settings["transcripts"]).name

    @property
    def file_prefix(self) -> str:
        return f"{super().file_prefix}-{self.findings.target}-{PurePath(self._source).stem}"

    @property
    def subtitle(self) -> str:
        return f"scan of {self._source} \u00b7 {super().subtitle}"

    @property
    def topic(self) -> str:
        return f"Scan of {code(self._source)} for {code(self.findings.target)}"

    @property
    def warnings(self) -> list[str]:
        findings = self.findings
        warnings = [
            words.false_alarm_warning(findings),
            words.unread_warning(findings),
            words.training_warning(findings),
        ]
        return [*self.results.warnings, *filter(None, warnings)]

    def answers(self) -> list[Answer]:
        findings = self.findings
        opening = [words.meaning(findings), words.flagged(findings), words.against_labels(findings)]
        return answered(
            (f"Which transcripts score highest for {words.subject(findings)}?", sentences(opening)),
            ("How well did the forecast carry over?", words.carried_over(findings)),
            (_WHAT_WAS_SCANNED, words.scanned(findings)),
        )

    def tables(self) -> list[Table]:
        tables = [
            self._highest(_HIGHEST_IN_TABLE),
            self._carried_over(),
            self._unread(_UNREAD_IN_TABLE),
        ]
        return [table for table in tables if table.rows]

    def print(self, brief: bool) -> None:
        for question, text in self.answers():
            if not (brief and question == _WHAT_WAS_SCANNED):
                print_prose(text, question)
        for warning in self.warnings:
            print_prose(warning, "Warning:")
        self._highest(_ROWS_PRINTED).print()
        self._unread(_ROWS_PRINTED).print()

    def transcripts(self, budget: int) -> Row | None:
        return scan_in_transcripts(self.findings, budget)

    def _highest(self, most: int) -> Table:
        findings = self.findings
        conversations = findings.highest(most)
        columns: list[tuple[str, Callable[[Row], str]]] = [
            ("transcript", lambda row: one_line(row["conversation"], LABEL_LENGTH)),
            ("score", lambda row: number(row["score"])),
        ]
        if findings.threshold is not None:
            columns.append(("flagged", _flag))
        if any(row["truth"] is not None for row in conversations):
            columns.append((one_line(findings.target, _EXCERPT_LENGTH), _truth))
        columns.append(("what followed the highest forecast", _unit))
        rows: list[TableRow] = [[cell(row) for _, cell in columns] for row in conversations]
        remark = "A transcript has the highest score of its responses."
        if findings.documents.conversations == findings.documents.total:
            remark = ""
        return Table("highest", "The highest scores", remark, [name for name, _ in columns], rows)

    def _carried_over(self) -> Table:
        findings = self.findings
        values, spans = findings.values, f"{findings.span}s"
        rows: list[TableRow] = []

        def add(name: str, estimate: Estimate, text: str, among: str) -> None:
            rows.append([name, text, f"{estimate.n:,} {among}", estimate.groups])

        for metric in ("auroc", "spearman"):
            if metric in values:
                add(metric_name(metric), values[metric], in_brackets(values[metric]), spans)
        if "recall" in values:
            add("recall", values["recall"], share_in_brackets(values["recall"]), "positives")
        if "false_alarms" in values:
            name = f"false alarms (set for {percent(findings.rate)})"
            estimate = values["false_alarms"]
            add(name, estimate, share_in_brackets(estimate), "negatives")
        if "warning" in values:
            estimate = values["warning"]
            add("median tokens of warning", estimate, in_brackets(estimate), "caught")
        remark = f"{INTERVALS} They allow for the likeness of {spans} that share a group."
        columns = ["measure", "value", "of", "groups"]
        return Table("carry-over", "How the forecast carried over", remark, columns, rows)

    def _unread(self, most: int) -> Table:
        documents = self.findings.documents
        rows: list[TableRow] = [
            [
                one_line(row["document"], LABEL_LENGTH),
                "none" if row["score"] is None else f"{number(row['score'])} or more",
                one_line(row["unread"], LABEL_LENGTH),
            ]
            for row in self.findings.unread(most)
        ]
        total = documents.unscored + documents.partly_read
        remark = "None of these is known to be below the threshold."
        if self.findings.threshold is None:
            remark = "Any of these might have ranked first."
        if total > len(rows):
            remark += f" The column `unread` of the view `scan` gives all {total:,}."
        columns = ["response", "score", "why"]
        return Table(
            "unread", "Responses that were not read, or only in part", remark, columns, rows
        )


def _unit(conversation: Row) -> str:
    return one_line(spelt_unit(conversation["reference"]), _EXCERPT_LENGTH)


def _flag(conversation: Row) -> str:
    return {True: "yes", False: "no", None: "not known"}[conversation["flagged"]]


def _truth(conversation: Row) -> str:
    if conversation["truth"] is None:
        return "-"
    return label_text(conversation["true_class"] or conversation["truth"])
