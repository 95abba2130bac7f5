"""Finds the installed plugins, and looks their registrations up by name."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from importlib.metadata import entry_points
from pkgutil import resolve_name
from typing import Any

import pluggy

from psc_core.base.dependencies import depends_on
from psc_core.base.errors import PscError, first_line, unknown
from psc_core.base.missing_package import not_installed
from psc_core.registry import hooks

KINDS = ("stage", "command", "decoder", "autoencoder", "scorer", "reader", "unit", "model")

# Where the built-in names come from, so that a missing one gets the line that installs it.
_BUILT_IN = {
    "psc-capture": "prompts, generate, capture, intervene, nnsight, "
    "continuation, blank, cheat, regenerated, steered, previous",
    "psc-maps": "map, map fit, guided, auto-decoded, nearest-paragraph, keyword-writer, sonar, "
    "oracle, forecast, activations, words, context, position",
    "psc-eval": "eval, report, sql, "
    "cosine, bleu, rouge, bleurt, rubric, length, fluency, repetition",
}


@dataclass(frozen=True)
class Registration:
    kind: str
    name: str
    help: str
    plugin: str
    factory: str | Callable[..., Any]

    def load(self) -> Any:
        """Import the factory."""
        depends_on("plugin", self.plugin)
        if not isinstance(self.factory, str):
            return self.factory
        try:
            return resolve_name(self.factory)
        except (ImportError, AttributeError) as error:
            raise PscError(
                f"The {self.kind} {self.name!r} of {self.plugin} failed to import: "
                f"{first_line(error)}"
            ) from error


class Registry:
    """Everything that plugins have registered, and the plugins that failed to."""

    def __init__(self) -> None:
        self.registrations: list[Registration] = []
        self.failures: dict[str, str] = {}
        self._sources: set[str] = set()

    def add(self, source: str, plugin: object) -> None:
        """Call the hooks of a plugin: a module or object with `@hookimpl` functions."""
        manager = pluggy.PluginManager("psc")
        manager.add_hookspecs(hooks)
        manager.register(plugin, source)
        manager.check_pending()
        found: list[Registration] = []

        def register(kind: str, /, name: str, help: str, factory: Any) -> None:
            for role in ("stage", "command") if kind == "stage" else (kind,):
                found.append(Registration(role, name, help, source, factory))

        for kind in KINDS:
            getattr(manager.hook, f"register_{kind}s")(register=partial(register, kind))
        self.registrations += found
        self._sources.add(source)

    def of_kind(self, kind: str) -> list[Registration]:
        return [entry for entry in self.registrations if entry.kind == kind]

    def problems(self) -> list[tuple[str, str]]:
        """The plugins that failed to load, and the names that cannot be used, with the reasons."""
        found = {name: f"Failed to load: {reason}" for name, reason in self.failures.items()}
        for entry in self.registrations:
            try:
                self.find(entry.kind, entry.name)
            except PscError as error:
                found[entry.name] = str(error)
        return list(found.items())

    def find(self, kind: str, name: str) -> Registration:
        matches = [entry for entry in self.of_kind(kind) if entry.name == name]
        if len(matches) > 1:
            plugins = " and ".join(entry.plugin for entry in matches)
            raise PscError(f"The {kind} {name!r} is registered by both {plugins}. Remove one.")
        if matches:
            return matches[0]
        for package, names in _BUILT_IN.items():
            if name in names.split(", ") and package not in {*self.failures, *self._sources}:
                raise not_installed(f"The {kind} {name!r}", package)
        error = unknown(kind, name, {entry.name for entry in self.of_kind(kind)})
        if self.failures:
            raise PscError(
                f"{error}\n{', '.join(self.failures)} failed to load: see `psc plugins`."
            )
        raise error


@cache
def plugins() -> Registry:
    """The registry of this environment."""
    registry = Registry()
    for point in sorted(entry_points(group="psc"), key=lambda point: point.name):
        name = point.dist.name if point.dist else point.name
        try:
            registry.add(name, point.load())
        except Exception as error:  # Somebody else's code: it must not take the rest down.
            registry.failures[name] = f"{type(error).__name__}: {first_line(error)}"
    return registry
