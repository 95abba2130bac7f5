"""Lays a study's runs out in its folder: where each writes, and which outputs they share."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from psc_cli.runner.history import History
from psc_cli.runner.step import Step
from psc_cli.study.file import SOURCES, Study, Table
from psc_cli.study.paths import StudyFolder
from psc_cli.study.results import report_step
from psc_cli.study.run_steps import Run, RunFolders
from psc_cli.study.server import SERVER_KEYS
from psc_core import kit

STAGES_WITH_OPPONENTS = ("contest", "forecast")
_KEYS_OF_MODEL = {"model", "model_options", "seed", *SERVER_KEYS}
_KEYS_OF_CORPUS = _KEYS_OF_MODEL | {*SOURCES, "write_prompts", "generate"}
_KEYS_OF_STORE = _KEYS_OF_CORPUS | {"capture"}
_KEYS_OF_CONTEST = _KEYS_OF_STORE | {"contest", "folds", "against", "within", "hide"}


class Layout:
    """The runs of a study. Those with the same corpus, store or contest share the first's."""

    def __init__(self, studies: Mapping[str, Study], folder: Path, source: StudyFolder) -> None:
        self._folder = folder
        self.runs: dict[str, Run] = {}
        first_folders: dict[str, Path] = {}  # By a digest of settings.

        def first_with_same(keys: set[str], study: Study, run_folder: Path) -> Path:
            """Return the folder of the first run that agrees with this one in these keys."""
            settings = kit.digest(study.model_dump(include=keys))
            return first_folders.setdefault(settings, run_folder)

        for name, given in studies.items():
            study = _locate_paths(given, source)
            run_folder = folder / name
            folders = RunFolders(
                results=folder,
                run=run_folder,
                texts=first_with_same(_KEYS_OF_CORPUS, study, run_folder),
                store=first_with_same(_KEYS_OF_STORE, study, run_folder) / "activations",
                contest=first_with_same(_KEYS_OF_CONTEST, study, run_folder) / "contest.parquet",
            )
            self.runs[name] = Run(name, study, folders)

    def chosen_runs(self, only: Sequence[str]) -> list[Run]:
        """Return the runs that `--only` names, or all if it names none."""
        return [run for name, run in self.runs.items() if name in only or not only]

    def steps(self, only: Sequence[str] = ()) -> list[Step]:
        """Return the steps of some runs or of all, each once, and then the report."""
        runs = self.chosen_runs(only)
        steps: list[Step] = []
        for run in runs:
            steps += [step for step in run.steps if step not in steps]
        if any(run.has_scores for run in runs):
            steps.append(report_step(self._folder))
        return steps


def last_ran_a_study(history: History) -> bool:
    """Return whether a folder's last run was a study. A probe differs by having no `capture`."""
    return history.ran("capture")


def _locate_paths(study: Study, source: StudyFolder) -> Study:
    """Return the study with its tables' paths spelt in full, and `fit` and `decode` merged in."""
    tables: Table = {
        "model_options": source.locate("capture", study.model_options),
        "write_prompts": source.locate("prompts", study.write_prompts),
        "generate": source.locate("generate", study.generate),
        "capture": source.locate("capture", study.capture),
        "eval": _locate_stage("eval", study.eval, study, source),
        "against": source.locate_peer(study.against),
        "maps": {},
        "trained": {},
        "decoders": {},
        "stages": {},
    }
    if isinstance(study.contest, dict):
        tables["contest"] = source.locate("contest", study.contest)
    for name, table in study.maps.items():
        tables["maps"][name] = source.locate("map fit", study.fit | table)
    for name, table in study.trained.items():
        tables["trained"][name] = source.locate("fit", {"decoder": name} | table)
    for label, table in study.decoders.items():
        defaults = {"decoder": label, "name": label} | study.decode
        tables["decoders"][label] = source.locate("decode", defaults | table)
    for label, table in study.stages.items():
        tables["stages"][label] = _locate_stage(table.get("stage", label), table, study, source)
    return study.model_copy(update=tables)


def _locate_stage(stage: str, table: Table, study: Study, source: StudyFolder) -> Table:
    """Return a table with its paths spelt in full, but for those that name one of the stages."""
    located = source.locate(stage, table)
    label = study.futures_stage(table)
    if label:
        located["futures"] = label
    forecast = table.get("forecast")
    if isinstance(forecast, str) and forecast in study.stages:
        located["forecast"] = forecast
    return located
