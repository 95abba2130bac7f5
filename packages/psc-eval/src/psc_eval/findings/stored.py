"""Writes a run's statistics and findings to the database, together or not at all."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from psc_core.internal import lock
from psc_eval.database.connection import Connection, kept_open, reading, writing
from psc_eval.findings.decoders import DecoderFindings
from psc_eval.findings.finding import Finding
from psc_eval.findings.forecasts import ForecastFindings
from psc_eval.findings.run_results import RunResults
from psc_eval.statistics.summary import compute_statistics, replace_statistics


def catch_up(db: Path) -> None:
    """Summarise the runs that a migration has left without statistics and findings."""
    for run in _migrated_runs(db):
        summarize(db, run)


@contextmanager
def caught_up(db: Path) -> Iterator[None]:
    """Catch up if need be, and then hold the database open as `kept_open` does."""
    with kept_open(db):
        if not _migrated_runs(db):
            yield
            return
    catch_up(db)
    with kept_open(db):
        yield


def _migrated_runs(db: Path) -> list[str]:
    with reading(db) as connection:
        rows = connection.execute("SELECT run FROM _unfinished WHERE migrated").fetchall()
    return [run for (run,) in rows]


def summarize(db: Path, run: str) -> None:
    """Compute all the statistics and findings of a run, and mark it finished."""
    with lock(db):  # Of two evaluations at once, the later to read must be the later to write.
        statistics = compute_statistics(db, run)
        with writing(db) as connection:
            replace_statistics(connection, run, statistics)
            # These read what the open transaction has just written.
            results = RunResults(db, run)
            if results.has_decoder_findings:
                _insert(connection, run, None, DecoderFindings(results).published())
            for source in results.sources:
                if source.kind == "forecasts":
                    findings = ForecastFindings(results, source.name).published()
                    _insert(connection, run, source.name, findings)


def _insert(connection: Connection, run: str, target: str | None, findings: list[Finding]) -> None:
    for finding in findings:
        row = {
            "run": run,
            "target": target,
            "question": finding.question.value,
            "verdict": finding.verdict.value,
            "method": finding.method,
            "control": finding.control,
            "detectable": finding.detectable,
            "reason": finding.reason,
        }
        if finding.evidence:
            row |= {
                "metric": finding.evidence.metric,
                "difference": finding.evidence.value,
                "ci_low": finding.evidence.ci_low,
                "ci_high": finding.evidence.ci_high,
                "groups": finding.evidence.groups,
            }
        values = ", ".join(f"${column} AS {column}" for column in row)
        connection.execute(f"INSERT INTO _findings BY NAME SELECT {values}", row)
