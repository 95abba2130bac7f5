"""Says which steps are current.

Each step's plan judges its own output. This module adds only what no single plan can know: that an
input is about to change, or that something has been taken out of the study.
"""

from collections.abc import Sequence

from psc_cli.runner.step import Step
from psc_core import internal


def statuses(
    steps: Sequence[Step], redone: Sequence[Step] = (), leftovers: Sequence[internal.Leftover] = ()
) -> list[str]:
    """Return for each step why it is not current, or "" if it is.

    `redone` are the steps that `--redo` starts again. `leftovers` are what outputs still hold of
    things that have been taken out of the study.
    """
    reasons = []
    pending: list[Step] = []
    for step in steps:
        reason = "--redo" if step in redone else _status(step, pending, leftovers)
        reasons.append(reason)
        if reason:
            pending.append(step)
    return reasons


def _status(step: Step, pending: Sequence[Step], leftovers: Sequence[internal.Leftover]) -> str:
    """Return why a step is not current. `pending` are the earlier steps that have yet to run."""
    if step.plan.is_absent():
        return step.plan.status()
    for earlier in pending:
        if step.needs(earlier):
            return f"it depends on {earlier.plan.outputs()[0]}"
    for leftover in leftovers:
        if leftover.holder == step.settings:  # This step writes the output that holds it.
            return f"it still holds {leftover.description}"
        if leftover.output in step.plan.inputs():
            return f"it still shows {leftover.description}"
    return step.plan.status()
