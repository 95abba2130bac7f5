"""The plans and Python functions of `psc eval` and `psc report`."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

from psc_core import internal, kit, plugins
from psc_eval.pipeline import add_to_run, drop_run, run_status, take_out_of_run
from psc_eval.report.contents import print_findings
from psc_eval.report.page import write_page
from psc_eval.report.ranking_export import write_ranking
from psc_eval.results import Results
from psc_eval.scorer_choice import scorer_names
from psc_eval.settings import Evaluate, WriteReport

# The names of the database and the report in the folder of a study, a probe or a forecast.
_DATABASE = "results.duckdb"
_REPORT = "report.html"

# Rough sizes on disk, for a dry run.
_EMPTY_DATABASE_BYTES = 4_000_000
_BYTES_PER_SCORED_GUESS = 800
_REPORT_BYTES = 4_000_000


class EvaluatePlan(kit.Plan[Evaluate, Results]):
    """The plan of `psc eval`, whose output is one run of a database."""

    title = "Score the results"
    needs_free_memory = True

    def outputs(self) -> list[Path]:
        return [Path(self.settings.db)]

    def check(self) -> None:
        for scorer in (*self.settings.scorers, *self.settings.options_by_scorer()):
            plugins().find("scorer", scorer)

    def run(self) -> Results:
        add_to_run(self.settings)
        return Results(self.settings.db, self.settings.run)

    def show(self, result: Results) -> None:
        if not self.settings.quiet:
            print_findings(Path(self.settings.db), self.settings.run, brief=False)

    def work_left(self) -> str:
        return run_status(self.settings)

    def discard(self) -> None:
        """Remove only this run. The database keeps its other runs, and its cached scores."""
        drop_run(self.settings)

    def without_caches(self) -> Self:
        return type(self)(replace(self.settings, rescore=True))

    def estimate_bytes(self, size: internal.StudySize) -> int:
        guesses = size.test_examples * len(self.settings.files)
        return _EMPTY_DATABASE_BYTES + _BYTES_PER_SCORED_GUESS * guesses

    def leftovers(self, successors: Sequence[Evaluate], folder: Path) -> list[internal.Leftover]:
        """The files and scorers that have been taken out of a run are still in the database."""
        same_run = [successor for successor in successors if successor.run == self.settings.run]
        files = _file_names(self.settings)
        scorers = set(scorer_names(self.settings))
        for successor in same_run:
            files -= _file_names(successor)
            scorers -= set(scorer_names(successor))
        if not files and not scorers:
            return []
        names = [file.removesuffix(".parquet") for file in sorted(files)] + sorted(scorers)
        description = ", ".join(names)

        def remove() -> None:
            run = self.settings.run
            kit.note(f"Taking out of the run {run!r} what is no longer named: {description}.")
            # First, so that an interruption leaves no page that still shows them.
            (folder / _REPORT).unlink(missing_ok=True)
            take_out_of_run(Evaluate([], folder / _DATABASE, run=run), files, scorers)

        holder = same_run[0] if same_run else None
        return [internal.Leftover(description, folder / _DATABASE, holder, remove)]


def _file_names(settings: Evaluate) -> set[str]:
    return {Path(file).name for file in settings.files}


class WriteReportPlan(kit.Plan[WriteReport, None]):
    """The plan of `psc report`."""

    title = "Write the report"

    def outputs(self) -> list[Path]:
        return [Path(self.settings.output)]

    def run(self) -> None:
        write_page(self.settings)

    def show(self, result: None) -> None:
        if self.settings.finding:
            print_findings(Path(self.settings.db), self.settings.run, brief=True)
            print(f"\nThe report is {self.settings.output}")
        else:
            print(self.settings.output)

    def work_left(self) -> str:
        report = Path(self.settings.output)
        database = Path(self.settings.db)
        page = report.read_bytes()
        if b"\0" in page or not page.rstrip().endswith(b"</html>"):
            return f"{report} is cut short or damaged"
        if database.stat().st_mtime_ns > report.stat().st_mtime_ns:
            return f"{database} has changed since"
        return ""

    def estimate_bytes(self, size: internal.StudySize) -> int:
        return _REPORT_BYTES


class FolderReportPlan(kit.Plan[WriteReport, None]):
    """A follow-up that gives the folder of another stage's tables a database and a report."""

    def __init__(self, stage: kit.Plan[Any, Any]) -> None:
        self._stage = stage
        self._folder = stage.outputs()[0]
        report = WriteReport(self._folder / _DATABASE, self._folder / _REPORT, finding=True)
        super().__init__(report)

    def outputs(self) -> list[Path]:
        return [Path(self.settings.output), Path(self.settings.db)]

    def run(self) -> None:
        self._scoring().execute()
        WriteReportPlan(self.settings).execute()
        internal.clear_locks(self._folder)

    def show(self, result: None) -> None:
        WriteReportPlan(self.settings).show(None)

    def work_left(self) -> str:
        return self._scoring().status() or WriteReportPlan(self.settings).status()

    def _scoring(self) -> EvaluatePlan:
        """Return the plan that scores the tables that the stage has written by now."""
        return EvaluatePlan(Evaluate(self._stage.result_tables(), self.settings.db, replace=True))


class ScanReportPlan(FolderReportPlan):
    """The follow-up of `psc scan`, which also saves the ranked views as CSV."""

    def outputs(self) -> list[Path]:
        return [*super().outputs(), *self._tables().values()]

    def run(self) -> None:
        super().run()
        for view, file in self._tables().items():
            write_ranking(Path(self.settings.db), view, file)
        internal.clear_locks(self._folder)

    def show(self, result: None) -> None:
        super().show(result)
        print(f"The ranked tables are {' and '.join(map(str, self._tables().values()))}")

    def work_left(self) -> str:
        return super().work_left() or self._stale_table()

    def _stale_table(self) -> str:
        scored = Path(self.settings.db).stat().st_mtime_ns
        for file in self._tables().values():
            if not file.is_file() or file.stat().st_mtime_ns < scored:
                return f"{file} is missing, or older than the database"
        return ""

    def _tables(self) -> dict[str, Path]:
        return {view: self._folder / f"{view}.csv" for view in ("scan", "scan_conversations")}


evaluate = kit.as_function(Evaluate, "evaluate", EvaluatePlan)
write_report = kit.as_function(WriteReport, "write_report", WriteReportPlan)
