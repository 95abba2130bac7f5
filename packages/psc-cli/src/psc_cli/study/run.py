"""`psc run`: a whole study."""

from os import fspath
from pathlib import Path

from psc_cli.stages import RunStudy
from psc_cli.study.built_in_prompts import write_built_in_prompts
from psc_cli.study.dry_run import print_plan
from psc_cli.study.file import BUILT_IN, SOURCES, load_study
from psc_cli.study.finished import record_if_finished, recorded_results
from psc_cli.study.plan import plan
from psc_cli.study.redo import discard, reasons
from psc_cli.study.steps import run_steps
from psc_core import PscError
from psc_core.kit import note


def run(stage: RunStudy) -> Path:
    overrides = {key: fspath(value) for key in ("model", *SOURCES) if (value := vars(stage)[key])}
    if len(overrides.keys() & SOURCES) > 1:
        raise PscError("A study starts from one of --chunks, --prompts and --corpus.")
    loaded = load_study(fspath(stage.study), overrides)
    if stage.device:
        loaded.model_options = loaded.model_options | {"device": stage.device}
    folder = Path(stage.output or Path("runs", loaded.name))
    if not (stage.dry_run or stage.redo) and (printed := recorded_results(loaded, folder)):
        note(f"Nothing has changed since the study in {folder} was finished.")
        print(printed, end="")
        return folder
    steps = plan(loaded, folder)
    if stage.dry_run:
        print_plan(loaded, steps, reasons(steps, stage.redo))
        return folder
    if not (loaded.chunks or loaded.prompts or loaded.corpus):
        raise PscError(
            f"The study {loaded.name!r} needs your text: add --chunks, --prompts or --corpus.\n"
            "docs/studies.md says where to get one."
        )
    if loaded.prompts in BUILT_IN:
        write_built_in_prompts(folder / "prompts.jsonl", str(loaded.prompts))
    for step in steps:
        step.stage.check()
    run_steps(discard(steps, stage.redo, folder), folder)
    record_if_finished(loaded, steps, folder)
    return folder
