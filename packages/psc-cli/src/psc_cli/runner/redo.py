"""Makes steps start again: those that `--redo` names, and those whose output cannot be resumed."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from psc_cli.runner.step import Step
from psc_core import PscError, kit


def named_steps(steps: Sequence[Step], names: Sequence[str]) -> list[Step]:
    """Return the steps that `--redo` names. Raises for a name that no step has."""
    known = {name for step in steps for name in step.redo_names}
    unknown_names = sorted(set(names) - known)
    if unknown_names:
        short_names = [name for name in known if "/" not in name]
        raise kit.unknown("stage", unknown_names[0], short_names)
    return [step for step in steps if step.redo_names.intersection(names)]


def with_dependents(chosen: Sequence[Step], steps: Sequence[Step]) -> list[Step]:
    """Return those of `steps` that are chosen, or that depend on a chosen step, in their order."""
    affected: list[Step] = []
    for step in steps:
        if step in chosen or any(step.needs(earlier) for earlier in affected):
            affected.append(step)
    return affected


def start_again(named: Sequence[Step], steps: Sequence[Step], folder: Path) -> None:
    """Remove the outputs of the named and the damaged steps, and of all that depend on them."""
    chosen = list(named)
    for step in steps:
        reason = _why_source_is_lost(step, steps) or step.plan.damage()
        if reason and not _outputs_outside(step, folder):
            kit.note(f"Starting `psc {step.name}` again: {reason}.")
            chosen.append(step)
    chosen = with_dependents(chosen, steps)
    for step in chosen:
        outside = _outputs_outside(step, folder)
        if outside:
            raise PscError(
                f"--redo removes nothing outside {folder}. Delete {outside[0]} yourself."
            )
        step.plan.require_own()
    # The last first, so that an interruption leaves no result whose source has gone.
    for step in reversed(chosen):
        step.plan.discard()
    if chosen:
        kit.note(f"Redoing {len(chosen)} of the {len(steps)} stages.")


def without_caches(steps: Sequence[Step], names: Sequence[str]) -> list[Step]:
    """Return the steps to run. A step ignores its caches if `--redo` names its stage."""
    return [_without_caches(step) if step.name in names else step for step in steps]


def _without_caches(step: Step) -> Step:
    plan = step.plan.without_caches()
    plan.follow_ups = step.plan.follow_ups  # The plan may be a new one, which has none.
    return replace(step, plan=plan)


def _why_source_is_lost(step: Step, steps: Sequence[Step]) -> str:
    """Say that a step's output came from a fit that has been deleted, or return "".

    A new fit would not be the same file, so the output has to be made again from it.
    """
    outputs = step.plan.outputs()
    if not outputs or step.plan.is_absent():
        return ""
    inputs = step.plan.inputs()
    for source in steps:
        if source.plan.is_reproducible:
            continue
        fit = source.plan.outputs()[0]
        if fit in inputs and not fit.exists():
            return f"the fit behind {outputs[0]} is gone"
    return ""


def _outputs_outside(step: Step, folder: Path) -> list[Path]:
    return [path for path in step.plan.outputs() if folder.resolve() not in path.resolve().parents]
