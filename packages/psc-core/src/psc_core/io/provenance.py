"""What made an output, and the refusal to resume it with anything else."""

import json
import os
from collections.abc import Iterator, Mapping
from functools import cache
from importlib.metadata import distributions
from pathlib import Path
from typing import Any, Protocol, Self, runtime_checkable

from pydantic import BaseModel, Field, ValidationError, field_validator

from psc_core.base.errors import PscError, damaged
from psc_core.base.settings import Settings
from psc_core.io.methods import Method

FORMAT_VERSION = 2
_RECORDED_LIBRARIES = {
    "duckdb",
    "math-verify",
    "nnsight",
    "rouge-score",
    "sacrebleu",
    "sentence-transformers",
    "sonar-space",
    "torch",
    "transformers",
}


@cache
def package_versions() -> dict[str, str]:
    """Return the versions of psc's packages, and of the libraries that can change a result."""
    installed = {(package.name or "").replace("_", "-"): package for package in distributions()}
    return {
        name: installed[name].version
        for name in sorted(installed)
        if name in _RECORDED_LIBRARIES or name.startswith("psc-")
    }


@runtime_checkable
class _HasOptions(Protocol):
    """A resolved value with settings of its own, as a decoder's `Recipe` has."""

    @property
    def settings(self) -> dict[str, Any]: ...

    @property
    def defaults(self) -> dict[str, Any]: ...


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
        """Record a stage's settings, and what it `resolved` them to: a model, a hash, a recipe.

        `observed` is for facts that an earlier release did not record, or that are not known yet.
        """
        settings, defaults = stage.recorded()
        for key, value in resolved.items():
            if isinstance(value, _HasOptions):
                settings[key] = value.settings
                defaults[key] = value.defaults
            else:
                settings[key] = value
        settings |= observed or {}
        return cls(settings=settings, defaults=defaults, observed=tuple(observed or ()), **fields)

    @field_validator("settings", "defaults")
    @classmethod
    def _as_stored(cls, settings: dict[str, Any]) -> dict[str, Any]:
        """Give new values the form of those that are read back, so that the two compare."""
        return json.loads(json.dumps(settings, default=str))

    @classmethod
    def parse(cls, text: str | bytes, source: object) -> Self:
        """Read a header from JSON. An error names `source` as the file that it came from."""
        try:
            version = Provenance.model_validate_json(text).version
            if version > FORMAT_VERSION:
                raise PscError(f"{source} has format version {version}. Upgrade psc to read it.")
            return cls.model_validate_json(text)
        except ValidationError:
            raise damaged(source, "its header is not one of psc's") from None

    def require_same(self, wanted: "Provenance", output: Path) -> None:
        """Refuse to go on with `output`, which this header describes, under other settings."""
        old = dict(self.settings)
        new = dict(wanted.settings)
        for key in wanted.observed:
            if old.get(key) in (None, "auto") or new.get(key) is None:
                old[key] = new[key] = None  # One record does not know, so they cannot differ.
        changes = list(_differences(old, new, wanted.defaults, ""))
        if changes:
            raise PscError(
                f"{output} was made with other settings: {'; '.join(changes[:3])}.\n"
                "Choose another output, or delete this one. In a study, use --redo."
            )


def _differences(old: Any, new: Any, defaults: Any, key: str) -> Iterator[str]:
    """Yield a phrase for each nested setting that differs. One that `old` lacks has its default."""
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
    if os.path.isabs(old) == os.path.isabs(new):
        return False
    return os.path.realpath(old) == os.path.realpath(new)
