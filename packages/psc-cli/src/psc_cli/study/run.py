"""`psc run`: a whole study."""

from os import fspath
from pathlib import Path

from psc_cli.runner.execute import execute_steps, show_results
from psc_cli.runner.finished import record_if_finished, recorded_results
from psc_cli.runner.history import History
from psc_cli.runner.redo import named_steps, start_again, with_dependents, without_caches
from psc_cli.runner.status import statuses
from psc_cli.settings import RunStudy
from psc_cli.study.built_in_prompts import write_built_in_prompts
from psc_cli.study.dry_run import print_steps
from psc_cli.study.file import BUILT_IN, SOURCES, Table, folder_of, load_runs
from psc_cli.study.labels import check_labels
from psc_cli.study.layout import STAGES_WITH_OPPONENTS, Layout, last_ran_a_study
from psc_cli.study.run_steps import Run
from psc_core import PscError, kit


def run_or_describe(settings: RunStudy) -> Path:
    """Run a study, or in a dry run describe it. Returns its folder."""
    studies = load_runs(fspath(settings.study), _overrides(settings))
    source = folder_of(fspath(settings.study))
    unknown_runs = sorted(set(settings.only) - studies.keys())
    if unknown_runs:
        raise kit.unknown("run", unknown_runs[0], [name for name in studies if name])
    first_study = next(iter(studies.values()))
    folder = Path(settings.output or Path("runs", first_study.name))
    # As text, since the order of the tables is that of the stages, and a digest would sort them.
    description = repr((studies, source))

    if not (settings.redo or settings.only or settings.dry_run):
        printed = recorded_results(description, folder)
        if printed:
            kit.note(f"Nothing has changed since the study in {folder} was finished.")
            print(printed, end="")
            return folder

    layout = Layout(studies, folder, source)
    _note_unused_keys(layout)
    if settings.dry_run:
        _describe(layout, settings, folder)
    else:
        _run(layout, settings, folder, description)
    return folder


def _note_unused_keys(layout: Layout) -> None:
    unused = {key for run in layout.runs.values() for key in run.unused_keys()}
    for key in sorted(unused):
        kit.note(f"Warning: the key `{key}` has no effect, since no stage has such a setting.")


def _describe(layout: Layout, settings: RunStudy, folder: Path) -> None:
    for run in layout.chosen_runs(settings.only):
        _check_peers(run)
        check_labels(run)
    steps = layout.steps(settings.only)
    redone = with_dependents(named_steps(steps, settings.redo), steps)
    history = History(folder)
    leftovers = history.leftovers(layout.steps(), supersedes=last_ran_a_study(history))
    print_steps(layout, steps, statuses(steps, redone, leftovers))


def _run(layout: Layout, settings: RunStudy, folder: Path, description: str) -> None:
    all_steps = layout.steps()
    chosen_steps = layout.steps(settings.only)
    for run in layout.runs.values():
        if not (run.study.chunks or run.study.prompts or run.study.corpus):
            raise PscError(
                f"The study {run.study.name!r} needs your text: add --chunks, --prompts or "
                "--corpus.\ndocs/studies.md says where to get one."
            )
    for step in chosen_steps:
        step.plan.check()
    for run in layout.chosen_runs(settings.only):
        _check_peers(run)
        check_labels(run)

    for run in layout.runs.values():
        if run.study.prompts in BUILT_IN:
            write_built_in_prompts(run.prompts_file, str(run.study.prompts))
    start_again(named_steps(chosen_steps, settings.redo), all_steps, folder)
    history = History(folder)
    history.update(all_steps, history.leftovers(all_steps, supersedes=last_ran_a_study(history)))

    results = execute_steps(without_caches(chosen_steps, settings.redo), folder)
    record_if_finished(description, all_steps, results, folder)
    show_results(results)


def _check_peers(run: Run) -> None:
    """Refuse a peer that is the studied model, which a stage would learn only from the store."""
    for step in run.steps:
        peer = step.settings.flags().get("against")
        is_ours = step.name in (*STAGES_WITH_OPPONENTS, "fit")
        if is_ours and peer and Path(peer).resolve() == Path(run.study.model).resolve():
            raise PscError(
                f"The peer {peer} is the studied model. Name another under `against`, if need be "
                "for each run."
            )


def _overrides(settings: RunStudy) -> Table:
    """Return the keys of the study's file that the command's flags replace."""
    flags = settings.flags()
    overrides: Table = {key: fspath(flags[key]) for key in ("model", *SOURCES) if flags.get(key)}
    if len(overrides.keys() & SOURCES) > 1:
        raise PscError("A study starts from one of --chunks, --prompts and --corpus.")
    if settings.device:
        overrides["model_options"] = {"device": settings.device}
    if settings.api_base:
        overrides["api_base"] = settings.api_base
    return overrides
