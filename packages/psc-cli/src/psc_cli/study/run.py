"""`psc run`: a whole study."""

from collections.abc import Sequence
from os import fspath
from pathlib import Path

from psc_cli.stages import RunStudy
from psc_cli.study.built_in_prompts import write_built_in_prompts
from psc_cli.study.dry_run import print_plan
from psc_cli.study.file import BUILT_IN, SOURCES, Table, folder_of, load_runs
from psc_cli.study.finished import record_if_finished, recorded_results
from psc_cli.study.labels import check_labels
from psc_cli.study.plan import Plan
from psc_cli.study.redo import discard, reasons
from psc_cli.study.steps import execute_steps, show_results
from psc_core import PscError
from psc_core.kit import note, unknown


def run(stage: RunStudy) -> Path:
    runs = load_runs(fspath(stage.study), _overrides(stage))
    source = folder_of(fspath(stage.study))
    if strays := sorted(set(stage.only) - runs.keys()):
        raise unknown("run", strays[0], filter(None, runs))
    folder = Path(stage.output or Path("runs", next(iter(runs.values())).name))
    is_plain = not (stage.redo or stage.only or stage.dry_run)
    if is_plain and (printed := recorded_results((runs, source), folder)):
        note(f"Nothing has changed since the study in {folder} was finished.")
        print(printed, end="")
        return folder
    plan = Plan(runs, folder, source)
    steps, whole = plan.steps(stage.only), plan.steps()
    if stage.dry_run:
        _check_labels(plan, stage.only)
        print_plan(plan, steps, reasons(steps, stage.redo, folder, whole))
        return folder
    for study in runs.values():
        if not (study.chunks or study.prompts or study.corpus):
            raise PscError(
                f"The study {study.name!r} needs your text: add --chunks, --prompts or --corpus.\n"
                "docs/studies.md says where to get one."
            )
    for step in steps:
        step.stage.check()
    _check_labels(plan, stage.only)
    for name, study in runs.items():
        if study.prompts in BUILT_IN:
            write_built_in_prompts(plan.by_run[name][0].stage.prompts, str(study.prompts))
    results = execute_steps(discard(steps, stage.redo, folder, whole), folder, whole)
    record_if_finished((runs, source), whole, folder)
    show_results(results)
    return folder


def _check_labels(plan: Plan, only: Sequence[str]) -> None:
    for name in only or plan.runs:
        check_labels(plan.runs[name], plan.by_run[name])


def _overrides(stage: RunStudy) -> Table:
    given: Table = {key: fspath(one) for key in ("model", *SOURCES) if (one := vars(stage)[key])}
    if len(given.keys() & SOURCES) > 1:
        raise PscError("A study starts from one of --chunks, --prompts and --corpus.")
    return given | ({"model_options": {"device": stage.device}} if stage.device else {})
