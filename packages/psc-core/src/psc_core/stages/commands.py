"""The door for the command line: Click commands, made from stages."""

import inspect
import re
import shlex
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import MISSING
from os import PathLike
from pathlib import Path
from typing import Any

import click
from annotated_types import Ge

from psc_core.base.settings import Setting, Settings, flat_settings
from psc_core.registry.installed import plugins
from psc_core.stages.stage import plan_stage

COMMANDS_FILE = "psc-commands.txt"
_WORDS = {
    "corpus": "A corpus is a table of prompts with their responses.",
    "units?\\b": "A unit is the stretch of text that is guessed, such as a paragraph.",
    "boundar": "A boundary is the last token before a paragraph or other unit.",
    "store": "A store is the folder of activations that `psc capture` writes.",
    "decoder": "A decoder guesses what the model wrote next.",
    "maps?\\b": "A map predicts a vector for the meaning of the next unit.",
    "autoencoder": "An autoencoder turns text into such a vector, and back.",
    "scorer": "A scorer compares a guess with the true text.",
    "split": "The examples are split into train, validation and test.",
}
"""By pattern, what a command's help adds for the words that it uses."""
_SHORT = {"output": "-o", "model": "-m", "decoder": "-d", "scorer": "-s", "option": "-O"}


def parameters_of(kind: type, many: Collection[str] = ()) -> dict[str, click.Parameter]:
    """A Click parameter for each setting, by key. Those in `many` may be given several times."""
    return {key: _parameter(one, key in many) for key, one in flat_settings(kind).items()}


def _parameter(one: Setting, repeated: bool) -> click.Parameter:
    table, required = Mapping in one.parts, one.default is MISSING
    many = repeated or table or Sequence in one.parts
    given: dict[str, Any] = {"type": _type(one), "required": required}
    if not (required or repeated or table):
        given["default"] = one.flag.spell(one.default) if one.flag.parse else one.default
    if one.flag.argument:
        return click.Argument([one.key], nargs=-1 if many else 1, metavar=one.flag.metavar, **given)
    plain = {click.IntRange: "INTEGER", click.FloatRange: "FLOAT"}.get(type(given["type"]))
    given |= {"metavar": "KEY=VALUE" if table else one.flag.metavar or plain, "help": one.help}
    if one.default == "":
        given["show_default"] = False
    is_flag = one.parts[0] is bool or None
    return click.Option([*_flags(one), one.key], multiple=many, is_flag=is_flag, **given)


def _flags(one: Setting) -> list[str]:
    return [*filter(None, [_SHORT.get(one.key)]), f"--{one.key.replace('_', '-')}"]


def _type(one: Setting) -> Any:
    if one.flag.choices:
        return click.Choice(one.flag.choices)
    if PathLike in one.parts:
        return click.Path(path_type=Path)
    kind = next((part for part in one.parts if part in (bool, int, float, str)), str)
    least: Any = next((part.ge for part in one.parts if isinstance(part, Ge)), None)
    return kind if least is None else (click.IntRange if kind is int else click.FloatRange)(least)


def command_of(kind: type[Settings], name: str) -> click.Command:
    def run(**flags: Any) -> None:
        plan = plan_stage(name, kind.from_flags(flags))
        plan.present(plan.execute())

    help = (inspect.getdoc(kind) or "").partition("\n\n")[0]
    parameters = [*parameters_of(kind).values()]
    said = " ".join([help, *(getattr(one, "help", None) or one.name or "" for one in parameters)])
    words = " ".join(text for word, text in _WORDS.items() if re.search(rf"\b{word}", said))
    return click.Command(name, callback=run, params=parameters, help=help, epilog=words)


def command_line(name: str, settings: Settings) -> str:
    """The command that has these settings."""
    known, words = flat_settings(type(settings)), []
    for key, value in settings.flags().items():
        one = known[key]
        if value is True:
            words.append(_flags(one)[0])
            continue
        values = value if Sequence in one.parts else [value]
        for each in _pairs(value) if isinstance(value, Mapping) else values:
            words += [*_flags(one)[: not one.flag.argument], one.flag.spell(each)]
    return f"psc {name} {shlex.join(words)}"


def record_commands(folder: Path, commands: Iterable[str]) -> None:
    """Keep the commands that made a folder's results beside them, for its report to show."""
    from psc_core.io.files import write_text

    text, file = "".join(f"{line}\n" for line in commands), folder / COMMANDS_FILE
    if not file.is_file() or file.read_bytes() != text.encode():
        write_text(file, text)


def _pairs(table: Mapping[str, Any], prefix: str = "") -> Iterator[str]:
    for key, value in table.items():
        nested = isinstance(value, Mapping)
        yield from _pairs(value, f"{prefix}{key}.") if nested else [f"{prefix}{key}={value}"]


class CommandGroup(click.Group):
    """The registered commands whose names start with a word, such as `map`. They load on use."""

    prefix = ""

    def _helps(self) -> dict[str, str]:
        helps = {
            one.name.removeprefix(self.prefix): one.help
            for one in plugins().of_kind("command")
            if one.name.startswith(self.prefix)
        }
        return {name: helps[name] for name in sorted(helps) if " " not in name}

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self._helps())

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command:
        return find_command(self.prefix + cmd_name)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl(list(self._helps().items()))


def find_command(name: str) -> click.Command:
    entry = plugins().find("command", name)
    factory: Any = entry.load()
    if factory is CommandGroup:
        group = CommandGroup(name, help=entry.help)
        group.prefix = f"{name} "
        return group
    if isinstance(factory, type) and issubclass(factory, Settings):
        return command_of(factory, name)
    return factory if isinstance(factory, click.Command) else factory()
