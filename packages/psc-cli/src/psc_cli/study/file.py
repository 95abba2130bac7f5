"""A study's TOML file. Each table holds the settings of one stage."""

import re
import tomllib
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, PositiveInt, ValidationError

from psc_cli.study.paths import StudyFolder
from psc_cli.study.series import expand_series
from psc_core import PscError
from psc_core.kit import unknown

PRESETS = Path(__file__).with_name("presets")
SOURCES = ("chunks", "prompts", "corpus")
BUILT_IN = ("built-in", "built-in-questions", "built-in-arithmetic", "built-in-word-problems")
VERDICT_KEYS = ("folds", "against", "within", "hide", "horizon")
"""The keys that every stage gets if it has a setting of that name."""
_SAMPLING = ("max_new_tokens", "temperature", "top_k", "top_p", "min_p")
_REPLACED_WHOLE = ("maps", "decoders", "runs")
"""The tables that take the place of the base's. The others add to them."""
Table = dict[str, Any]


class Study(BaseModel):
    """The keys of a study's file. The stages check what is in the tables."""

    model_config = ConfigDict(extra="forbid", strict=True, protected_namespaces=())

    name: str
    base: str | None = None
    """A preset to start from. `maps` and `decoders` replace its tables; the others add to them."""
    model: str
    model_options: Table = {}
    """Such as `dtype` and `remote`, for every stage that runs the model."""
    api_base: str | None = None
    """A server, for every stage that has the model write and needs no activations."""
    concurrency: PositiveInt | None = None
    seed: int = 0
    folds: PositiveInt | None = None
    against: str | None = None
    within: str | None = None
    hide: Literal["system", "reasoning"] | None = None
    horizon: PositiveInt | None = None
    chunks: str | None = None
    prompts: str | None = None
    """A file, or one of `BUILT_IN`."""
    corpus: str | None = None
    write_prompts: Table = {}
    generate: Table = {}
    capture: Table = {}
    fit: Table = {}
    """For every map."""
    maps: dict[str, Table] = {}
    trained: dict[str, Table] = {}
    """Decoders to train with `psc fit`, by name. `decoder` defaults to that name."""
    decode: Table = {}
    """For every decoder."""
    sampling: Table = {}
    """Options such as `max_new_tokens`, for every decoder that has them."""
    decoders: dict[str, Table] = {}
    """By label. `decoder` is the registered name, and `map` or `trained` names a checkpoint."""
    contest: Table | bool | None = None
    """Further settings of `psc contest`, or false to leave it out."""
    eval: Table = {}
    stages: dict[str, Table] = {}
    """Further stages, such as a plugin's, by label. `stage` is the registered name."""
    runs: dict[str, Table] = {}
    """Variations to compare, by name. Each holds what it changes in this study."""
    estimate: dict[str, int] = {}
    """`layers` and `d_model`, for a dry run that cannot fetch the model's configuration."""

    def futures_stage(self, table: Table) -> str | None:
        """Return the label of the stage whose rollouts a table names as its `futures`, if any."""
        futures = table.get("futures")
        return futures if isinstance(futures, str) and futures in self.stages else None


def presets() -> list[str]:
    """Return the names of the studies that ship with psc."""
    return sorted(file.stem for file in PRESETS.glob("*.toml"))


def folder_of(source: str | Path) -> StudyFolder:
    """Return the folder that a study's paths start from."""
    return StudyFolder(None if str(source) in presets() else Path(source).parent)


def load_runs(source: str | Path, overrides: Table) -> dict[str, Study]:
    """Read a preset or a TOML file, and return a study for each of its runs, by name.

    A study without `[runs]` has one run, named "". `overrides` are the keys that flags replace.
    """
    path = _find_file(source)
    table = {"name": path.stem} | _read(path)
    study = _checked(_merge(table, overrides), str(path))
    if not study.runs:
        return {"": study}
    runs = {}
    for name, changes in study.runs.items():
        for key in changes:
            if key in ("name", "base", "runs"):
                raise PscError(f"{path}: the run {name} cannot change the study's `{key}`.")
            if key in overrides and key in ("model", *SOURCES):
                raise PscError(f"The run {name} of {path} has its own {key}. Leave --{key} out.")
        merged = table
        for layer in (changes, overrides, {"eval": {"run": name}}):
            merged = _merge(merged, layer)
        runs[name] = _checked(merged, f"{path}, in the run {name}")
    return runs


def _find_file(source: str | Path) -> Path:
    if str(source) in presets():
        return PRESETS / f"{source}.toml"
    path = Path(source)
    if path.is_file():
        return path
    if path.suffix:
        raise PscError(f"{path} does not exist.")
    raise unknown("preset", str(source), presets())


def _checked(table: Table, place: str) -> Study:
    """Return the study that a table describes. An error starts with `place`."""
    try:
        study = Study.model_validate(table)
    except ValidationError as error:
        fault = error.errors()[0]
        if fault["loc"][0] == "contest":  # pydantic would name each of the types that it tried.
            raise PscError(f"{place}: contest must be a table, true or false.") from None
        key = ".".join(str(part) for part in fault["loc"])
        raise PscError(f"{place}: {key}: {fault['msg']}.") from None
    if study.concurrency and study.api_base is None:
        raise PscError(f"{place}: concurrency cannot take effect without api_base.")
    study.trained, study.decoders = expand_series(study.trained, study.decoders, place)
    _leave_out_unwanted_fits(study)
    has_asked_for_contest = study.contest not in (None, False)
    if not (study.decoders or study.maps or study.stages or study.runs or has_asked_for_contest):
        raise PscError(f"{place} has no [decoders], [maps] or [stages], so it would study nothing.")
    for key in study.sampling:
        if key not in _SAMPLING:
            raise PscError(f"{place}: {unknown('sampling key', key, _SAMPLING)}")
    for name in (*study.maps, *study.trained, *study.decoders, *study.stages, *study.runs):
        if not re.fullmatch(r"\w[\w.+-]*", name):
            raise PscError(
                f"{place}: {name!r} names a file, so use only letters, digits and - _ + ."
            )
    return study


def _leave_out_unwanted_fits(study: Study) -> None:
    """Take out the fits on a peer, with their decoders, if `against` says that there is none."""
    for name, table in list(study.trained.items()):
        if table.get("peer") is True and table.get("against", study.against) == "none":
            del study.trained[name]
            decoders = study.decoders.items()
            study.decoders = {
                label: kept for label, kept in decoders if kept.get("trained") != name
            }


def _read(path: Path) -> Table:
    """Return a file's table, merged into that of its `base`."""
    try:
        table = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except (tomllib.TOMLDecodeError, UnicodeError, RecursionError) as error:
        raise PscError(f"{path} is not TOML in UTF-8: {error}") from None
    for study_or_run in (table, *_tables_of_runs(table)):
        _check_keys(study_or_run, path)
        if path.parent != PRESETS:
            _locate_text_and_model(study_or_run, StudyFolder(path.parent))
    if "base" not in table:
        return table
    if table["base"] not in presets():
        raise unknown("preset", str(table["base"]), presets())
    return _merge(_read(PRESETS / f"{table['base']}.toml"), table)


def _tables_of_runs(table: Table) -> list[Table]:
    """Return the tables under `[runs]`. Whatever else stands there is for `Study` to refuse."""
    runs = table.get("runs")
    if not isinstance(runs, dict):
        return []
    return [run for run in runs.values() if isinstance(run, dict)]


def _check_keys(table: Table, path: Path) -> None:
    for key in sorted(table):
        if key not in Study.model_fields:
            raise PscError(f"{path}: {unknown('key', key, Study.model_fields)}")
    sources = [key for key in SOURCES if key in table]
    if len(sources) > 1:
        raise PscError(f"{path} has both {sources[0]} and {sources[1]}. A study starts from one.")


def _locate_text_and_model(table: Table, folder: StudyFolder) -> None:
    """Make the paths of the text and the model start from the file's folder, in place."""
    for key in SOURCES:
        text = table.get(key)
        if isinstance(text, str) and text not in BUILT_IN and "://" not in text:
            table[key] = str(folder.join(text))
    model = table.get("model")
    if isinstance(model, str) and folder.names_path("model", model):
        table["model"] = str(folder.join(model))


def _merge(base: Table, changes: Table) -> Table:
    """Return a study's table with changes laid over it."""
    merged = dict(base)
    if any(key in changes for key in SOURCES):
        for key in SOURCES:
            merged.pop(key, None)
    if "model" in changes:
        merged.pop("estimate", None)  # It is the shape of the base's model.
    for key, value in changes.items():
        earlier = merged.get(key)
        if isinstance(earlier, dict) and isinstance(value, dict) and key not in _REPLACED_WHOLE:
            merged[key] = earlier | value
        else:
            merged[key] = value
    return merged
