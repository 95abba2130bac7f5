"""Finds the installed plugins, and looks their registrations up by name."""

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
from psc_core.registry.hooks import Factory

KINDS = (
    "stage",
    "command",
    "decoder",
    "autoencoder",
    "scorer",
    "reader",
    "outcome",
    "unit",
    "importer",
    "model",
)
"""The kinds of thing that `psc plugins` lists."""
_HOOKED_KINDS = (*KINDS, "follow_up", "opponent", "rollout")

# Where the built-in names come from, so that a missing one gets the line that installs it.
_BUILT_IN = {
    "psc-capture": "prompts, generate, capture, intervene, nnsight, "
    "continuation, blank, cheat, regenerated, steered, previous",
    "psc-maps": "map, map fit, guided, auto-decoded, nearest-paragraph, keyword-writer, sonar, "
    "oracle, forecast, scan, resample, contest, activations, words, context, position, "
    "answer, correct, matches, mentions, calls, tool, next, kind, last, remaining",
    "psc-eval": "eval, report, sql, serve, "
    "cosine, bleu, rouge, bleurt, rubric, length, fluency, repetition",
}


@dataclass(frozen=True)
class Registration:
    """One name that a plugin has registered."""

    kind: str
    name: str
    help: str
    plugin: str
    factory: Factory
    plan: Factory | None

    def load(self) -> Any:
        """Import the factory."""
        return self._import(self.factory)

    def load_plan(self) -> Any:
        """Import the function that plans a stage. Returns None if none was registered."""
        return self._import(self.plan) if self.plan else None

    def _import(self, factory: Factory) -> Any:
        depends_on("plugin", self.plugin)
        if not isinstance(factory, str):
            return factory
        try:
            return resolve_name(factory)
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
        added: list[Registration] = []  # Kept apart, so that a plugin that fails adds nothing.

        def register(
            kind: str, /, name: str, help: str, factory: Factory, plan: Factory | None = None
        ) -> None:
            added.append(Registration(kind, name, help, source, factory, plan))
            if kind == "stage":
                added.append(Registration("command", name, help, source, factory, plan))

        for kind in _HOOKED_KINDS:
            call_hook = getattr(manager.hook, f"register_{kind}s")
            call_hook(register=partial(register, kind))
        self.registrations += added
        self._sources.add(source)

    def of_kind(self, kind: str) -> list[Registration]:
        """Return the registrations of one kind, such as `decoder`."""
        return [entry for entry in self.registrations if entry.kind == kind]

    def problems(self) -> list[tuple[str, str]]:
        """Return the plugins that failed to load and the unusable names, each with its reason."""
        reasons = {name: f"Failed to load: {reason}" for name, reason in self.failures.items()}
        for kind in KINDS:
            for entry in self.of_kind(kind):
                try:
                    self.find(kind, entry.name)
                except PscError as error:
                    reasons[entry.name] = str(error)
        return list(reasons.items())

    def find(self, kind: str, name: str) -> Registration:
        """Return the registration of a name. Raises unless there is exactly one."""
        matches = [entry for entry in self.of_kind(kind) if entry.name == name]
        if not matches:
            raise self._missing(kind, name)
        if len(matches) > 1:
            sources = " and ".join(entry.plugin for entry in matches)
            raise PscError(f"The {kind} {name!r} is registered by both {sources}. Remove one.")
        return matches[0]

    def _missing(self, kind: str, name: str) -> PscError:
        for package, names in _BUILT_IN.items():
            is_installed = package in self._sources or package in self.failures
            if name in names.split(", ") and not is_installed:
                return not_installed(f"The {kind} {name!r}", package)
        error = unknown(kind, name, {entry.name for entry in self.of_kind(kind)})
        if self.failures:
            failed = ", ".join(self.failures)
            return PscError(f"{error}\n{failed} failed to load: see `psc plugins`.")
        return error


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
