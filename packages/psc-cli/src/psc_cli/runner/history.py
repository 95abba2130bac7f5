"""Finds what has been taken out of a study or a probe since it last ran.

A folder records the commands that made it. Only what those commands name is ever removed, so the
guesses and scorers that a user has added to the database by hand stay.
"""

import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click

from psc_cli.runner.step import Step
from psc_core import PscError, internal, kit, plugins


class History:
    """The commands of the last run into a folder."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._commands = _read_commands(folder / internal.COMMANDS_FILE)

    def ran(self, stage: str) -> bool:
        """Return whether the last run had a step of this stage."""
        return any(_stage_of(command) == stage for command in self._commands)

    def leftovers(self, steps: Sequence[Step], supersedes: bool) -> list[internal.Leftover]:
        """Return what the outputs hold from the last run, and `steps` no longer ask for.

        `supersedes` says that the steps take the place of all that ran before. Otherwise they only
        share the folder, and a leftover counts only if one of them writes the output that has it.
        """
        unchanged = {str(step) for step in steps}
        leftovers = []
        for command in self._commands:
            if command in unchanged:
                continue
            stage = _stage_of(command)
            plan = _parse(stage, command) if stage else None
            if plan is not None:
                successors = [step.settings for step in steps if step.name == stage]
                leftovers += plan.leftovers(successors, self._folder)
        return [leftover for leftover in leftovers if supersedes or leftover.holder is not None]

    def update(self, steps: Sequence[Step], leftovers: Sequence[internal.Leftover]) -> None:
        """Remove the leftovers, and only then record the steps in place of the last run."""
        for leftover in leftovers:
            leftover.remove()
        internal.record_commands(self._folder, map(str, steps))


def _read_commands(file: Path) -> list[str]:
    if not file.is_file():
        return []
    text = file.read_text("utf-8", "replace").removesuffix("\n")
    # A quoted value may have several lines, so a new line alone does not start a command.
    return [f"psc {rest}" for rest in f"\n{text}".split("\npsc ")[1:]]


def _stage_of(command: str) -> str | None:
    """Return the name of a command's stage, or None if no such stage is installed."""
    names = [entry.name for entry in plugins().of_kind("stage")]
    matches = [name for name in names if command.startswith(f"psc {name} ")]
    return max(matches, key=len, default=None)


def _parse(stage: str, command: str) -> kit.Plan[Any, Any] | None:
    """Return the plan of a recorded command, or None if the record is damaged."""
    try:
        settings_class = plugins().find("stage", stage).load()
        parser = click.Command(stage, params=list(internal.parameters_of(settings_class).values()))
        arguments = shlex.split(command.removeprefix(f"psc {stage} "))
        flags = parser.make_context(stage, arguments).params
        return internal.plan_stage(stage, settings_class.from_flags(flags))
    except (ValueError, click.ClickException, PscError):
        return None
