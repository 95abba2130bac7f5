"""A study's TOML file. Each table holds the settings of one stage."""

import re
import tomllib
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ConfigDict, ValidationError

from psc_core import PscError
from psc_core.kit import unknown

PRESETS = Path(__file__).with_name("presets")
SOURCES = ("chunks", "prompts", "corpus")
BUILT_IN = ("built-in", "built-in-questions", "built-in-arithmetic")
_SAMPLING = ("max_new_tokens", "temperature", "top_k")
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
    estimate: dict[str, int] = {}
    """`layers` and `d_model`, for a dry run that cannot fetch the model's configuration."""


def presets() -> list[str]:
    return sorted(file.stem for file in PRESETS.glob("*.toml"))


def load_study(source: str | Path, overrides: Table) -> Study:
    """A preset by its name, or a TOML file. Paths in a file are relative to that file."""
    path = Path(source)
    if str(source) in presets():
        path = PRESETS / f"{source}.toml"
    elif not path.is_file():
        absent = PscError(f"{path} does not exist.")
        raise absent if path.suffix else unknown("preset", str(source), presets())
    try:
        study = Study.model_validate({"name": path.stem} | _merge(_read(path), overrides))
    except ValidationError as error:
        fault = error.errors()[0]
        raise PscError(f"{path}: {'.'.join(map(str, fault['loc']))}: {fault['msg']}.") from None
    if not (study.decoders or study.maps or study.stages):
        raise PscError(f"{path} has no [decoders], [maps] or [stages], so it would study nothing.")
    for key in study.sampling.keys() - set(_SAMPLING):
        raise PscError(f"{path}: {unknown('sampling key', key, _SAMPLING)}")
    for name in (*study.maps, *study.trained, *study.decoders, *study.stages):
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
    for key in table.keys() - Study.model_fields.keys():
        raise PscError(f"{path}: {unknown('key', key, Study.model_fields)}")
    given = [key for key in SOURCES if key in table]
    if len(given) > 1:
        raise PscError(f"{path} has both {given[0]} and {given[1]}. A study starts from one.")
    for key in (*given, "model"):
        if isinstance(table.get(key), str) and table[key] not in BUILT_IN:
            beside = path.parent / Path(table[key]).expanduser()
            table[key] = str(beside) if key != "model" or beside.is_dir() else table[key]
    if "base" not in table:
        return table
    if table["base"] not in presets():
        raise unknown("preset", str(table["base"]), presets())
    return _merge(_read(PRESETS / f"{table['base']}.toml"), table)


def _merge(base: Table, changes: Table) -> Table:
    dropped = [*SOURCES * bool(changes.keys() & SOURCES), *["estimate"] * ("model" in changes)]
    merged = {key: value for key, value in base.items() if key not in dropped}
    for key, value in changes.items():
        adds = isinstance(value, dict) and key not in ("maps", "decoders")
        merged[key] = (
            merged.get(key, {}) | value if adds and isinstance(merged.get(key, {}), dict) else value
        )
    return merged
