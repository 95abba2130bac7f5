"""A study's TOML file. Each table holds the settings of one stage."""

import re
import tomllib
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ConfigDict, ValidationError

from psc_cli.study.paths import StudyFolder
from psc_core import PscError
from psc_core.kit import unknown

PRESETS = Path(__file__).with_name("presets")
SOURCES = ("chunks", "prompts", "corpus")
BUILT_IN = ("built-in", "built-in-questions", "built-in-arithmetic")
_SAMPLING = ("max_new_tokens", "temperature", "top_k", "top_p", "min_p")
Table = dict[str, Any]


class Study(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, protected_namespaces=())

    name: str
    base: str | None = None
    """A preset to start from. `maps` and `decoders` replace its tables; the others add to them."""
    model: str
    model_options: Table = {}
    """Such as `dtype` and `remote`, for every stage that runs the model."""
    seed: int = 0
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
    eval: Table = {}
    stages: dict[str, Table] = {}
    """Further stages, such as a plugin's, by label. `stage` is the registered name."""
    runs: dict[str, Table] = {}
    """Variations to compare, by name. Each holds what it changes in this study."""
    estimate: dict[str, int] = {}
    """`layers` and `d_model`, for a dry run that cannot fetch the model's configuration."""


def presets() -> list[str]:
    return sorted(file.stem for file in PRESETS.glob("*.toml"))


def folder_of(source: str | Path) -> StudyFolder:
    """Return the folder that a study's paths start from."""
    return StudyFolder(None if str(source) in presets() else Path(source).parent)


def load_runs(source: str | Path, overrides: Table) -> dict[str, Study]:
    """A preset or a TOML file, as a study for each of its runs. The only run has no name."""
    path = Path(source)
    if str(source) in presets():
        path = PRESETS / f"{source}.toml"
    elif not path.is_file():
        absent = PscError(f"{path} does not exist.")
        raise absent if path.suffix else unknown("preset", str(source), presets())
    table = {"name": path.stem} | _read(path)
    runs = {}
    for name, own in _checked(_merge(table, overrides), str(path)).runs.items():
        for key in own.keys() & {"name", "base", "runs"}:
            raise PscError(f"{path}: the run {name} cannot change the study's `{key}`.")
        for key in own.keys() & overrides.keys() & {"model", *SOURCES}:
            raise PscError(f"The run {name} of {path} has its own {key}. Leave --{key} out.")
        changed = _merge(_merge(_merge(table, own), overrides), {"eval": {"run": name}})
        runs[name] = _checked(changed, f"{path}, in the run {name}")
    return runs or {"": _checked(_merge(table, overrides), str(path))}


def _checked(table: Table, path: str) -> Study:
    try:
        study = Study.model_validate(table)
    except ValidationError as error:
        fault = error.errors()[0]
        raise PscError(f"{path}: {'.'.join(map(str, fault['loc']))}: {fault['msg']}.") from None
    if not (study.decoders or study.maps or study.stages or study.runs):
        raise PscError(f"{path} has no [decoders], [maps] or [stages], so it would study nothing.")
    for key in study.sampling.keys() - set(_SAMPLING):
        raise PscError(f"{path}: {unknown('sampling key', key, _SAMPLING)}")
    for name in (*study.maps, *study.trained, *study.decoders, *study.stages, *study.runs):
        if not re.fullmatch(r"\w[\w.+-]*", name):
            raise PscError(
                f"{path}: {name!r} names a file, so use only letters, digits and - _ + ."
            )
    return study


def _read(path: Path) -> Table:
    try:
        table = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except (tomllib.TOMLDecodeError, UnicodeError, RecursionError) as error:
        raise PscError(f"{path} is not TOML in UTF-8: {error}") from None
    runs = table["runs"].values() if isinstance(table.get("runs"), dict) else ()
    for one in (table, *(run for run in runs if isinstance(run, dict))):
        _locate(one, path)
    if "base" not in table:
        return table
    if table["base"] not in presets():
        raise unknown("preset", str(table["base"]), presets())
    return _merge(_read(PRESETS / f"{table['base']}.toml"), table)


def _locate(table: Table, path: Path) -> None:
    """Check the keys, and make the paths of the text and the model start from the file's folder."""
    if strays := sorted(table.keys() - Study.model_fields.keys()):
        raise PscError(f"{path}: {unknown('key', strays[0], Study.model_fields)}")
    sources = [key for key in SOURCES if key in table]
    if len(sources) > 1:
        raise PscError(f"{path} has both {sources[0]} and {sources[1]}. A study starts from one.")
    if path.parent == PRESETS:
        return
    folder = StudyFolder(path.parent)
    for key in sources:
        if isinstance(table[key], str) and table[key] not in BUILT_IN:
            table[key] = str(folder.join(table[key]))
    model = table.get("model")
    if isinstance(model, str) and folder.names_path("model", model):
        table["model"] = str(folder.join(model))


def _merge(base: Table, changes: Table) -> Table:
    dropped = [*SOURCES * bool(changes.keys() & SOURCES), *["estimate"] * ("model" in changes)]
    merged = {key: value for key, value in base.items() if key not in dropped}
    for key, value in changes.items():
        adds = isinstance(value, dict) and key not in ("maps", "decoders", "runs")
        merged[key] = (
            merged.get(key, {}) | value if adds and isinstance(merged.get(key, {}), dict) else value
        )
    return merged
