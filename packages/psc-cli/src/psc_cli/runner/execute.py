"""Does steps in order, under a checklist, and prints their results."""

import sys
from collections.abc import Sequence
from contextlib import redirect_stdout
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from psc_cli.runner.checklist import Checklist
from psc_cli.runner.history import History
from psc_cli.runner.step import Step
from psc_core import internal


@dataclass(frozen=True)
class StepResult:
    """What a step returned."""

    step: Step
    value: Any


def run_steps(steps: Sequence[Step], folder: Path) -> None:
    """Check all the steps, run them into a folder that they may share, and print the results."""
    for step in steps:
        step.plan.check()
    history = History(folder)
    history.update(steps, history.leftovers(steps, supersedes=False))
    show_results(execute_steps(steps, folder))


def execute_steps(steps: Sequence[Step], folder: Path) -> list[StepResult]:
    """Run the steps, and return the results of those that are shown."""
    results = []
    with Checklist(steps) as checklist:
        for step in steps:
            with checklist.doing_next_step():
                value = _execute(step)
            if step.is_shown:
                results.append(StepResult(step, value))
    for place in (folder, *folder.glob("[!.]*/"), *folder.glob("[!.]*/[!.]*/")):
        internal.clear_locks(place)
    return results


def _execute(step: Step) -> Any:
    if step.plan.needs_free_memory:
        internal.unload_model()
    with redirect_stdout(sys.stderr):  # What a stage prints as it works is only progress.
        return step.plan.execute()


def show_results(results: Sequence[StepResult]) -> None:
    """Print the results, with a blank line between them."""
    for index, result in enumerate(results):
        if index > 0:
            print()
        result.step.plan.present(result.value)
