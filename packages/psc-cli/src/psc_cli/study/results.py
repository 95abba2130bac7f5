"""The last two steps of a study or a probe, which score its tables and write its report."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from psc_cli.runner.step import Step


def database_in(folder: Path) -> Path:
    """Return the path of a folder's results database."""
    return folder / "results.duckdb"


def scoring_step(folder: Path, steps: Sequence[Step], settings: Mapping[str, Any]) -> Step:
    """Return the step that scores the tables of `steps` into the folder's database."""
    tables = [table for step in steps for table in step.plan.result_tables()]
    return Step.of("eval", settings, files=tables, db=database_in(folder), replace=True)


def report_step(folder: Path) -> Step:
    """Return the step that writes the folder's report, and prints its finding."""
    step = Step.of("report", db=database_in(folder), output=folder / "report.html", finding=True)
    return replace(step, is_shown=True)
