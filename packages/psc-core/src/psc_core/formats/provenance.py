"""What made an output, and the refusal to resume it with anything else."""

import hashlib
import json
from collections.abc import Iterable, Iterator, Mapping
from functools import cache
from importlib.metadata import distributions
from pathlib import Path
from typing import Any, Self

from pydantic import BaseModel, Field, ValidationError, field_validator

from psc_core.contracts.errors import PscError
from psc_core.contracts.stage import Stage

FORMAT_VERSION = 1
_LIBRARIES = {"torch", "transformers", "nnsight", "sentence-transformers", "sonar-space"}
_LIBRARIES |= {"duckdb", "sacrebleu", "rouge-score"}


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
    defaults: dict[str, Any] = Field(default={}, exclude=True)
    """What an output that was made before a setting existed has in its place."""

    @classmethod
    def of(cls, stage: Stage, resolved: Mapping[str, Any], **fields: Any) -> Self:
        """Records a stage's settings, and what it `resolved` them to: a model, a hash, a recipe."""
        settings, defaults = stage.recorded()
        for key, value in resolved.items():
            settings[key] = getattr(value, "settings", value)
            defaults[key] = getattr(value, "defaults", defaults.get(key))
        return cls(settings=settings, defaults=defaults, **fields)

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
            raise PscError(f"{source} is damaged, or is another kind of file.") from None

    def require_same(self, wanted: "Provenance", output: Path) -> None:
        """Refuse to go on with `output`, which this header describes, under other settings."""
        if changes := list(_differences(self.settings, wanted.settings, wanted.defaults, "")):
            raise PscError(
                f"{output} was made with other settings: {'; '.join(changes[:3])}.\n"
                "Choose another output, or delete this one to start again."
            )


def _differences(old: Any, new: Any, defaults: Any, key: str) -> Iterator[str]:
    if isinstance(old, dict) and isinstance(new, dict):
        for name in old | new:
            default = defaults.get(name) if isinstance(defaults, dict) else None
            inner = f"{key} {name}".strip()
            yield from _differences(old.get(name, default), new.get(name), default, inner)
    elif old != new and str(old) != str(new):  # An untyped option is text if it came as a flag.
        yield f"{key} was {str(old)[:80]}, now {str(new)[:80]}"
