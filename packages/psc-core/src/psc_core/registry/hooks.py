"""The hooks that a plugin may implement, under the entry-point group `psc`."""

from collections.abc import Callable
from typing import Any, Protocol

import pluggy

hookspec = pluggy.HookspecMarker("psc")
hookimpl = pluggy.HookimplMarker("psc")

Factory = str | Callable[..., Any]


class Register(Protocol):
    """Adds one name, with a line of help and a factory.

    A factory is a callable, or a `"module:object"` string that is imported only when it is used.
    Its keyword parameters are the options that users set with `-O key=value`.
    `plan` is only for a stage whose factory is its settings alone: it takes those, and returns a
    `Plan`.
    """

    def __call__(
        self, name: str, help: str, factory: Factory, plan: Factory | None = None
    ) -> None: ...


@hookspec
def register_stages(register: Register) -> None:
    """Add stages, each of which is a command too. The factory is a `Stage`, or has a `plan`."""


@hookspec
def register_follow_ups(register: Register) -> None:
    """Add work that follows the stage of that name. The factory takes its `Plan`, and gives one."""


@hookspec
def register_commands(register: Register) -> None:
    """Add other subcommands of `psc`. The factory is a `click.Command`, or returns one."""


@hookspec
def register_decoders(register: Register) -> None:
    """Add decoders. The factory takes a `Subject` and options, and returns a `Decoder`."""


@hookspec
def register_autoencoders(register: Register) -> None:
    """Add text autoencoders. The factory takes options and returns an `Autoencoder`."""


@hookspec
def register_scorers(register: Register) -> None:
    """Add scorers. The factory takes options and returns a `Scorer`."""


@hookspec
def register_readers(register: Register) -> None:
    """Add readers for forecasts. The factory takes options and returns a `Reader`."""


@hookspec
def register_outcomes(register: Register) -> None:
    """Add outcomes. The factory returns an `Outcome`, and takes what follows its name's colon."""


@hookspec
def register_units(register: Register) -> None:
    """Add units. The factory returns a `Unit`, and takes what follows a colon in `--unit`."""


@hookspec
def register_importers(register: Register) -> None:
    """Add formats of prompts and corpora. The factory takes nothing, and returns an `Importer`."""


@hookspec
def register_models(register: Register) -> None:
    """Add ways to run a model. The factory takes a `ModelSpec` and returns a `LanguageModel`."""


@hookspec
def register_opponents(register: Register) -> None:
    """For psc-capture alone: add what runs a store's opponents, as an `OpponentCapture`."""


@hookspec
def register_rollouts(register: Register) -> None:
    """For psc-maps alone: add what draws an `Explorer`'s rollouts, as a `RolloutDrawer`."""
