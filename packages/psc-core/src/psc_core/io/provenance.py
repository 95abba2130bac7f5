"""What made an output, and the refusal to resume it with anything else."""

import hashlib
import json
import os
from collections.abc import Iterable, Iterator, Mapping
from functools import cache
from importlib.metadata import distributions
from pathlib import Path
from typing import Any, Self

from pydantic import BaseModel, Field, ValidationError, field_validator

from psc_core.base.dependencies import depends_on
from psc_core.base.errors import PscError, damaged
from psc_core.base.settings import Settings
from psc_core.io.methods import Method

FORMAT_VERSION = 2
_LIBRARIES = {"torch", "transformers", "nnsight", "sentence-transformers", "sonar-space"}
_LIBRARIES |= {"duckdb", "sacrebleu", "rouge-score", "math-verify"}


@cache
def package_versions() -> dict[str, str]:
    installed = {(found.name or "").replace("_", "-"): found for found in distributions()}
    return {
        name: found.version
        for name, found in sorted(installed.items())
        if name in _LIBRARIES or name.startswith("psc-")
    }


def digest(*values: Any) -> str:
    """A short hash of JSON values that is the same in every process and release."""
    return digest_all([values])


def digest_all(values: Iterable[Any]) -> str:
    state = hashlib.sha256()
    for value in values:
        state.update(json.dumps(value, sort_keys=True, default=str).encode())
    return state.hexdigest()[:16]


def file_digest(path: Path) -> str:
    """Of a file's content, or of a folder's: the names and content of all that is not hidden."""
    depends_on("path", str(path))
    if path.is_dir():
        return digest_all((one.name, file_digest(one)) for one in sorted(path.glob("[!.]*")))
    facts = path.stat()
    # A small file may be rewritten within one tick of the clock, and costs nothing to read.
    read = _hash_file if facts.st_size > 2**24 else _hash_file.__wrapped__
    return read(path.resolve(), (facts.st_size, facts.st_mtime_ns, facts.st_ctime_ns))


@cache
def _hash_file(path: Path, state: tuple[int, ...]) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:16]


def derive_seed(*values: Any) -> int:
    """A seed of one row's own, so that its sample does not depend on the batch that it is in."""
    return int(digest(*values), 16) >> 1


class Provenance(BaseModel):
    """The header of every file that psc writes."""

    format: str
    version: int = FORMAT_VERSION
    settings: dict[str, Any]
    """All that decides the content. A resumed run must have the same."""
    packages: dict[str, str] = Field(default_factory=package_versions)
    methods: dict[str, Method] = Field(default={}, exclude_if=lambda methods: not methods)
    """In a table of results, each decoder, map or reader by its name. It decides no content."""
    defaults: dict[str, Any] = Field(default={}, exclude=True)
    """What an output that was made before a setting existed has in its place."""
    observed: tuple[str, ...] = Field(default=(), exclude=True)
    """The settings that are compared only where both records have a value for them."""

    @classmethod
    def of(
        cls,
        stage: Settings,
        resolved: Mapping[str, Any],
        observed: Mapping[str, Any] | None = None,
        **fields: Any,
    ) -> Self:
        """Records a stage's settings, and what it `resolved` them to: a model, a hash, a recipe.

        `observed` is for facts that an earlier release did not record, or that are not known yet.
        """
        settings, defaults = stage.recorded()
        for key, value in resolved.items():
            settings[key] = getattr(value, "settings", value)
            defaults[key] = getattr(value, "defaults", defaults.get(key))
        settings |= observed or {}
        return cls(settings=settings, defaults=defaults, observed=tuple(observed or ()), **fields)

    @field_validator("settings", "defaults")
    @classmethod
    def _as_stored(cls, settings: dict[str, Any]) -> dict[str, Any]:
        return json.loads(json.dumps(settings, default=str))

    @classmethod
    def parse(cls, text: str | bytes, source: object) -> Self:
        try:
            version = Provenance.model_validate_json(text).version
            if version > FORMAT_VERSION:
                raise PscError(f"{source} has format version {version}. Upgrade psc to read it.")
            return cls.model_validate_json(text)
        except ValidationError:
            raise damaged(source, "its header is not one of psc's") from None

    def require_same(self, wanted: "Provenance", output: Path) -> None:
        """Refuse to go on with `output`, which this header describes, under other settings."""
        unknown = {
            key: None
            for key in wanted.observed
            if self.settings.get(key) in (None, "auto") or wanted.settings.get(key) is None
        }
        old, new = self.settings | unknown, wanted.settings | unknown
        if changes := list(_differences(old, new, wanted.defaults, "")):
            raise PscError(
                f"{output} was made with other settings: {'; '.join(changes[:3])}.\n"
                "Choose another output, or delete this one. In a study, use --redo."
            )


def _differences(old: Any, new: Any, defaults: Any, key: str) -> Iterator[str]:
    if isinstance(old, dict) and isinstance(new, dict):
        for name in old | new:
            default = defaults.get(name) if isinstance(defaults, dict) else None
            inner = f"{key} {name}".strip()
            yield from _differences(old.get(name, default), new.get(name), default, inner)
    elif not _is_same(old, new):
        yield f"{key} was {str(old)[:80]}, now {str(new)[:80]}"


def _is_same(old: Any, new: Any) -> bool:
    if old == new or str(old) == str(new):  # An untyped option is text if it came as a flag.
        return True
    if not (isinstance(old, str) and isinstance(new, str) and old and new):
        return False
    # A study spells its paths in full, and a command may name the same folder from where it runs.
    return os.path.isabs(old) != os.path.isabs(new) and os.path.realpath(old) == os.path.realpath(
        new
    )
