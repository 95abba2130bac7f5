"""A step is a `psc` command line. Studies and probes are lists of steps, run in this process."""

import shlex
import sys
from collections.abc import Iterable, Mapping, Sequence
from contextlib import redirect_stdout
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import click

from psc_core.errors import PscError, unknown
from psc_core.factories import Recipe
from psc_core.models import ModelSpec, unload_model
from psc_core.registry import find_command, plugins
from psc_core.terminal import note


@dataclass(frozen=True)
class Step:
    command: str
    """Such as `map fit`."""
    arguments: Sequence[object]
    settings: Mapping[str, Any] = field(default_factory=dict)
    """By flag, with `_` for `-`. A list repeats its flag, and a table gives `key=value` pairs."""

    def _find(self) -> click.Command:
        name, *inner = self.command.split()
        found: Any = find_command(name)
        return found.commands[inner[0]] if inner else found

    def words(self) -> list[str]:
        options = {
            name: option
            for option in self._find().params
            if isinstance(option, click.Option)
            for name in [max(option.opts, key=len).lstrip("-").replace("-", "_")]
        }
        words = [str(one) for one in self.arguments]
        for key, value in self.settings.items():
            option = options.get(key.replace("-", "_")) or options.get(key.removesuffix("s"))
            if option is None:
                raise unknown(f"`psc {self.command}` setting", key, options)
            if option.is_flag:
                if not isinstance(value, bool):
                    raise PscError(f"The setting {key} of `psc {self.command}` is true or false.")
                words += option.opts[:1] * value
                continue
            if isinstance(value, Mapping):
                value = list(_pairs(value))
            for one in value if isinstance(value, list | tuple) else [value]:
                words += [] if one is None else [option.opts[0], str(one)]
        return words

    def __str__(self) -> str:
        return f"psc {self.command} {shlex.join(self.words())}"

    def parsed(self) -> click.Context:
        try:
            return self._find().make_context(f"psc {self.command}", self.words())
        except click.UsageError as error:
            raise PscError(f"In `psc {self.command}`: {error.format_message()}") from error

    def run(self) -> None:
        if self.command in ("map fit", "eval"):  # They have their own use for the memory.
            unload_model()
        note(f"$ {self}", style="dim")
        # What the other steps print is, for the whole, only progress.
        stream = sys.stdout if self.command in ("eval", "report") else sys.stderr
        with self.parsed() as context, redirect_stdout(stream):
            context.command.invoke(context)


def _pairs(table: Mapping[str, Any], prefix: str = "") -> Iterable[str]:
    for key, value in table.items():
        if isinstance(value, Mapping):
            yield from _pairs(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}={value}"


def run_steps(steps: Sequence[Step]) -> None:
    """A mistake in the last step's settings is reported before the first has run."""
    for step in steps:
        given = step.parsed().params
        for scorer in given.get("scorers", ()):
            plugins().find("scorer", scorer)
        if given.get("autoencoder"):
            Recipe.of("autoencoder", given["autoencoder"], given["options"]).build()
    for step in steps:
        step.run()


def model_flags(model: ModelSpec) -> dict[str, Any]:
    """The settings that give this spec."""
    default = vars(ModelSpec(name=""))
    changed = {key: value for key, value in vars(model).items() if value != default[key]}
    return {"model" if key == "name" else key: value for key, value in changed.items()}


def closing_steps(folder: Path, tables: Sequence[Path], settings: Mapping[str, Any]) -> list[Step]:
    """Score the tables, and write the report."""
    db = folder / "results.duckdb"
    return [
        Step("eval", tables, {"db": db, **settings}),
        Step("report", [], {"db": db, "output": folder / "report.html"}),
    ]
