"""Builds a registered decoder, autoencoder or scorer from the options that a user gave."""

from collections.abc import Mapping
from dataclasses import dataclass
from inspect import Parameter, signature
from pathlib import Path
from typing import Any

from psc_core.base.errors import PscError, unknown
from psc_core.base.options import typed
from psc_core.io.digests import file_digest
from psc_core.io.paths import is_input, paths_in
from psc_core.registry.installed import plugins

_CHECKPOINT = Parameter("checkpoint", Parameter.KEYWORD_ONLY, default=None, annotation=Path | None)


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
        """Check a user's options against the parameters of the factory that has this name."""
        return cls(kind, name, bind(kind, name, option_parameters(kind, name), options))

    @classmethod
    def spelt(cls, kind: str, spelling: str) -> "Recipe":
        """Read a name such as `tokens:16`, in which the factory's first option follows a colon."""
        name, colon, argument = spelling.partition(":")
        option = first_option(kind, name)
        if colon:
            if option is None:
                raise PscError(f"The {kind} {name!r} takes nothing after a colon.")
            return cls.of(kind, name, {option.name: argument})
        if option is not None and option.default is option.empty:
            raise PscError(
                f"The {kind} {name!r} needs its {option.name}: write {usage_of(kind, name)}."
            )
        return cls.of(kind, name)

    @property
    def is_trained(self) -> bool:
        return is_trained(self.kind, self.name)

    def build(self, *arguments: Any) -> Any:
        """Call the factory with `arguments`, and then the options."""
        options = dict(self.options)
        if self.is_trained:
            options.pop("checkpoint", None)  # That option is psc's, which loads the weights.
        factory = plugins().find(self.kind, self.name).load()
        return factory(*arguments, **options)

    def build_on(self, device: str) -> Any:
        """Build an autoencoder or a scorer, and tell it where its models go."""
        built = self.build()
        built.use_device(device)
        return built

    @property
    def settings(self) -> dict[str, Any]:
        """The name and the options, as an output records them. A file counts by its content."""
        settings = {"name": self.name}
        for key, value in self.options.items():
            if isinstance(value, Path):
                settings[key] = file_digest(value) if value.is_file() else str(value)
            else:
                settings[key] = value
        return settings

    @property
    def files(self) -> dict[str, str]:
        """The digest of each file or folder that an option names, whatever the option's type."""
        digests = {}
        for key, value in self.options.items():
            paths = [path for path in paths_in(value) if is_input(path)]
            if paths:
                digests[key] = " ".join(file_digest(path) for path in paths)
        return digests

    @property
    def defaults(self) -> dict[str, Any]:
        """The default of each option that has one."""
        return {
            key: parameter.default
            for key, parameter in option_parameters(self.kind, self.name).items()
            if parameter.default is not Parameter.empty
        }


def bind(
    kind: str, name: str, parameters: Mapping[str, Parameter], options: Mapping[str, Any] | None
) -> dict[str, Any]:
    """Return a value of the right type for each parameter, from the options or its default."""
    given = {key.replace("-", "_"): value for key, value in (options or {}).items()}
    named = {
        key: parameter
        for key, parameter in parameters.items()
        if parameter.kind is not Parameter.VAR_KEYWORD
    }
    takes_any_keyword = len(named) < len(parameters)
    bound = {}
    for key, value in given.items():
        if key in named:
            continue
        if not takes_any_keyword:
            raise unknown(f"{name} option", key, parameters)
        bound[key] = value
    for key, parameter in named.items():
        value = given.get(key, parameter.default)
        if value is Parameter.empty:
            raise PscError(f"The {kind} {name!r} needs an option: add -O {key}=...")
        hint = Any if parameter.annotation is Parameter.empty else parameter.annotation
        bound[key] = typed(value, hint, f"Option {key}={value} of the {kind} {name!r}")
    return bound


def is_trained(kind: str, name: str) -> bool:
    """Return whether the factory of this name is a class that has to be trained."""
    factory = plugins().find(kind, name).load()
    return isinstance(factory, type) and issubclass(factory, Trainable)


def fit_parameters(name: str) -> dict[str, Parameter]:
    """Return the options that a trained decoder takes only while it learns."""
    if not is_trained("decoder", name):
        raise PscError(f"The decoder {name!r} has nothing to learn. For a map, use `psc map fit`.")
    decoder_class = plugins().find("decoder", name).load()
    parameters = list(signature(decoder_class.fit, eval_str=True).parameters.values())
    options = parameters[2:]  # After `self` and the lessons.
    return {option.name: option for option in options}


def first_option(kind: str, name: str) -> Parameter | None:
    """Return the option that may follow a name after a colon, if its factory has any."""
    return next(iter(option_parameters(kind, name).values()), None)


def usage_of(kind: str, name: str) -> str:
    """Return a name with a placeholder for what has to follow it, as in `matches:REGEX`."""
    option = first_option(kind, name)
    if option is None or option.default is not option.empty:
        return name
    return f"{name}:{option.name.upper()}"


def option_parameters(kind: str, name: str) -> dict[str, Parameter]:
    """Return the parameters of a factory that users may set."""
    factory = plugins().find(kind, name).load()
    parameters = list(signature(factory, eval_str=True).parameters.values())
    if kind == "decoder":
        parameters = parameters[1:]  # The first is the subject.
    if is_trained(kind, name):
        parameters.append(_CHECKPOINT)
    return {
        parameter.name: parameter
        for parameter in parameters
        if parameter.kind is not Parameter.VAR_POSITIONAL
    }
