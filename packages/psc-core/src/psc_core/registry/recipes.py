"""Builds a registered decoder, autoencoder or scorer from the options that a user gave."""

import inspect
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from psc_core.base.errors import PscError, unknown
from psc_core.base.settings import typed
from psc_core.io.paths import is_input, paths_in
from psc_core.io.provenance import file_digest
from psc_core.registry.installed import plugins

_CHECKPOINT = inspect.Parameter(
    "checkpoint", inspect.Parameter.KEYWORD_ONLY, default=None, annotation=Path | None
)


class Trainable:
    """Marks a class that learns with `fit`. psc gives it the option `checkpoint`."""


@dataclass(frozen=True)
class Recipe:
    """A registered name with all its options, typed and with the defaults filled in."""

    kind: str
    name: str
    options: dict[str, Any]

    @classmethod
    def of(cls, kind: str, name: str, options: Mapping[str, Any] | None = None) -> "Recipe":
        return cls(kind, name, bind(kind, name, option_parameters(kind, name), options))

    @property
    def is_trained(self) -> bool:
        return is_trained(self.kind, self.name)

    def build(self, *arguments: Any) -> Any:
        options = {
            k: v for k, v in self.options.items() if k != "checkpoint" or not self.is_trained
        }
        return plugins().find(self.kind, self.name).load()(*arguments, **options)

    def build_on(self, device: str) -> Any:
        """An autoencoder or a scorer, told where its models go."""
        built = self.build()
        getattr(built, "use_device", str)(device)  # It need not derive from our classes.
        return built

    @property
    def settings(self) -> dict[str, Any]:
        """What identifies the result. A file counts by its content, wherever it has been moved."""
        return {"name": self.name} | {key: _setting(value) for key, value in self.options.items()}

    @property
    def files(self) -> dict[str, str]:
        """The content of each file or folder that an option names, whatever the option's type."""
        found = {
            key: list(filter(is_input, paths_in(value))) for key, value in self.options.items()
        }
        return {key: " ".join(map(file_digest, paths)) for key, paths in found.items() if paths}

    @property
    def defaults(self) -> dict[str, Any]:
        parameters = option_parameters(self.kind, self.name).values()
        return {one.name: one.default for one in parameters if one.default is not one.empty}


def bind(
    kind: str,
    name: str,
    parameters: Mapping[str, inspect.Parameter],
    options: Mapping[str, Any] | None,
) -> dict[str, Any]:
    """A value of the right type for each parameter."""
    given = {key.replace("-", "_"): value for key, value in (options or {}).items()}
    named = {key: one for key, one in parameters.items() if one.kind is not one.VAR_KEYWORD}
    found = {key: value for key, value in given.items() if key not in named}
    if found and len(named) == len(parameters):
        raise unknown(f"{name} option", next(iter(found)), parameters)
    for key, parameter in named.items():
        value = given.get(key, parameter.default)
        if value is parameter.empty:
            raise PscError(f"The {kind} {name!r} needs an option: add -O {key}=...")
        annotation = Any if parameter.annotation is parameter.empty else parameter.annotation
        found[key] = typed(value, annotation, f"Option {key}={value} of the {kind} {name!r}")
    return found


def is_trained(kind: str, name: str) -> bool:
    factory = plugins().find(kind, name).load()
    return isinstance(factory, type) and issubclass(factory, Trainable)


def fit_parameters(name: str) -> dict[str, inspect.Parameter]:
    """The options that a trained decoder takes only while it learns."""
    if not is_trained("decoder", name):
        raise PscError(f"The decoder {name!r} has nothing to learn. For a map, use `psc map fit`.")
    signature = inspect.signature(plugins().find("decoder", name).load().fit, eval_str=True)
    return dict(list(signature.parameters.items())[2:])


def option_parameters(kind: str, name: str) -> dict[str, inspect.Parameter]:
    """The parameters of a factory that users may set."""
    signature = inspect.signature(plugins().find(kind, name).load(), eval_str=True)
    parameters = list(signature.parameters.values())[kind == "decoder" :]
    parameters += [_CHECKPOINT] * is_trained(kind, name)
    return {p.name: p for p in parameters if p.kind is not p.VAR_POSITIONAL}


def _setting(value: Any) -> Any:
    if isinstance(value, Path):
        return file_digest(value) if value.is_file() else str(value)
    return value
