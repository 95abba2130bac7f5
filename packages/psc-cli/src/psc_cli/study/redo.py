"""Which steps of a study are current, and how some are made to start again."""

import json
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from psc_cli.study.removed import find_removals, has_lost_its_steering
from psc_cli.study.steps import Step
from psc_core import PscError, kit
from psc_core.kit import first_line, note, unknown


def to_redo(steps: list[Step], names: Sequence[str], whole: Sequence[Step] = ()) -> list[Step]:
    """Return the named steps, and all that depend on them in the `whole` study."""
    known = {name for step in steps for name in step.names}
    if strays := sorted(set(names) - known):
        raise unknown("stage", strays[0], (name for name in known if "/" not in name))
    named = [step for step in steps if set(names) & set(step.names)]
    return _with_dependents(named, whole or steps)


def _with_dependents(steps: list[Step], whole: Sequence[Step]) -> list[Step]:
    chosen: list[Step] = []
    for step in whole:
        if step in steps or any(map(step.needs, chosen)):
            chosen.append(step)
    return chosen


def _why_it_must_start_again(step: Step, folder: Path) -> str:
    """Say why a step's output cannot be mended in place, or return "" if it can.

    A fit that is made again is another file, so the guesses from the lost one have to go too.
    """
    if has_lost_its_steering(step, folder):
        return "its steering has been taken out of the study"
    for output in step.stage.outputs()[:1]:
        fitted = output / kit.FORECAST_FILE if step.name == "forecast" else output
        if fitted.suffix == ".safetensors" and fitted.is_file() and kit.is_damaged_tensors(fitted):
            return f"{fitted} is cut short or damaged"
        manifest = output / "manifest.json"
        if step.name == "capture" and manifest.is_file() and not _is_json(manifest):
            return f"{manifest} is cut short or damaged"
    return ""


def _is_orphaned(step: Step, whole: Sequence[Step]) -> bool:
    """Return whether a decoder's guesses are of a map or checkpoint that has been deleted."""
    if step.name != "decode" or not any(path.exists() for path in step.stage.outputs()):
        return False
    fits = [other for other in whole if other.name in ("map fit", "fit") and step.needs(other)]
    return any(not fit.stage.outputs()[0].exists() for fit in fits)


def _is_json(path: Path) -> bool:
    try:
        json.loads(path.read_bytes())
    except ValueError:
        return False
    return True


def discard(steps: list[Step], names: Sequence[str], folder: Path, whole: list[Step]) -> list[Step]:
    """Remove what is to be redone, or is beyond mending. Returns the steps to run."""
    chosen = to_redo(steps, names, whole)
    for step in whole:
        is_in_folder = all(folder.resolve() in p.resolve().parents for p in step.stage.outputs())
        reason = _why_it_must_start_again(step, folder)
        if _is_orphaned(step, whole):
            reason = f"the fit behind {step.stage.output} is gone"
        if reason and is_in_folder:
            note(f"Starting `psc {step.name}` again: {reason}.")
            chosen.append(step)
    chosen = _with_dependents(chosen, whole)
    for step in chosen:
        for path in step.stage.outputs():
            if folder.resolve() not in path.resolve().parents:
                raise PscError(f"--redo removes nothing outside {folder}. Delete {path} yourself.")
        step.stage.require_own()
    # The last first, so that an interruption leaves no result whose source has gone.
    for step in reversed(chosen):
        step.stage.discard()
    if chosen:
        note(f"Redoing {len(chosen)} of the {len(whole)} stages.")
    return [
        replace(step, stage=replace(step.stage, rescore=True))
        if step.name == "eval" and "eval" in names
        else step
        for step in steps
    ]


def reasons(
    steps: list[Step], redo: Sequence[str], folder: Path, whole: Sequence[Step] = ()
) -> list[str]:
    """Return for each step why it is not current, or "" if it is."""
    redone = to_redo(steps, redo)
    removals = {removal.run: removal for removal in find_removals(whole or steps, folder)}
    step_reasons: list[str] = []
    for step in steps:
        pending = [other for other, why in zip(steps, step_reasons, strict=False) if why]
        awaited = [other for other in pending if step.needs(other)]
        if step in redone:
            reason = "--redo"
        elif step.stage.outputs() and not any(path.exists() for path in step.stage.outputs()):
            reason = "it has not been run"
        elif awaited:
            reason = f"it depends on {awaited[0].stage.outputs()[0]}"
        elif step.name == "eval" and step.stage.run in removals:
            reason = f"it still holds {removals[step.stage.run]}"
        elif step.name == "report" and removals:
            reason = f"it still shows the run {min(removals)}"
        else:
            reason = _status(step, folder)
        step_reasons.append(reason)
    return step_reasons


def _status(step: Step, folder: Path) -> str:
    try:
        return _why_it_must_start_again(step, folder) or step.stage.status()
    except (PscError, OSError) as error:
        return first_line(error)
