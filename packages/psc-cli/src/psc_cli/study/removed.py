"""Takes out of a folder's results whatever has been taken out of its study or probe.

The commands that the folder records say what it had before. Only what they name is removed, so
the guesses and scorers that a user has added to the database by hand stay.
"""

import shlex
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from psc_core import PscError, kit, plugins

if TYPE_CHECKING:
    from psc_cli.study.steps import Step


@dataclass(frozen=True)
class Removal:
    """What a run of the database has, and the steps no longer name."""

    run: str
    files: list[str]
    scorers: list[str]

    def __str__(self) -> str:
        names = [file.removesuffix(".parquet") for file in self.files]
        return ", ".join([*names, *self.scorers])


def find_removals(steps: Sequence["Step"], folder: Path) -> list[Removal]:
    earlier = _recorded_stages(folder, "eval")
    current = [step.stage for step in steps if step.name == "eval"]
    runs = {stage.run for stage in earlier}
    # A probe may share a study's folder, and then neither speaks for the other's runs.
    if not (_recorded_stages(folder, "capture") and any(s.name == "capture" for s in steps)):
        runs &= {stage.run for stage in current}
    removals = []
    for run in sorted(runs):
        files = _file_names(earlier, run) - _file_names(current, run)
        scorers = _scorer_names(earlier, run) - _scorer_names(current, run)
        if files or scorers:
            removals.append(Removal(run, sorted(files), sorted(scorers)))
    return removals


def take_out_removed(steps: Sequence["Step"], folder: Path) -> None:
    """Remove from the database and the report what the steps no longer name."""
    evaluate = plugins().find("stage", "eval").load()
    removals = find_removals(steps, folder)
    if removals:  # First, so that an interruption leaves no page that still shows them.
        (folder / "report.html").unlink(missing_ok=True)
    for removal in removals:
        kit.note(f"Taking out of the run {removal.run!r} what is no longer named: {removal}.")
        stage = evaluate([], folder / "results.duckdb", run=removal.run)
        stage.take_out(removal.files, removal.scorers)


def has_lost_its_steering(step: "Step", folder: Path) -> bool:
    """Return whether a forecast had a steering test when the study last ran, and now has none."""
    if step.name != "forecast" or step.stage.flags().get("steer"):
        return False
    return any(
        stage.flags().get("steer") and Path(stage.output).name == Path(step.stage.output).name
        for stage in _recorded_stages(folder, "forecast")
    )


def _file_names(evaluations: Sequence[Any], run: str) -> set[str]:
    return {Path(file).name for stage in evaluations if stage.run == run for file in stage.files}


def _scorer_names(evaluations: Sequence[Any], run: str) -> set[str]:
    return {name for stage in evaluations if stage.run == run for name in stage.scorer_names()}


def _recorded_stages(folder: Path, name: str) -> list[Any]:
    """Return the stages of one name among the commands that a folder records."""
    file = folder / kit.COMMANDS_FILE
    if not file.is_file():
        return []
    stages = []
    for command in file.read_text("utf-8", "replace").split("\npsc "):
        command = command.removeprefix("psc ")
        if not command.startswith(f"{name} "):
            continue
        kind = plugins().find("stage", name).load()
        parser = click.Command(name, params=list(kit.parameters_of(kind).values()))
        with suppress(ValueError, click.ClickException, PscError):  # The record is damaged.
            flags = parser.make_context(name, shlex.split(command)[1:]).params
            stages.append(kind.from_flags(flags))
    return stages
