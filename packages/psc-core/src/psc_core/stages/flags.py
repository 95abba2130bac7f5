"""Turns a stage's settings into Click's parameters, and back into a command line."""

import shlex
from collections.abc import Collection, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import click
from annotated_types import Ge

from psc_core.base.fields import Setting, flat_settings
from psc_core.base.settings import Settings

COMMANDS_FILE = "psc-commands.txt"
_SHORT_FLAGS = {"output": "-o", "model": "-m", "decoder": "-d", "scorer": "-s", "option": "-O"}


class _PathOrAddress(click.Path):
    """A path, or an address such as hf://datasets/OWNER/NAME, whose slashes `Path` would merge."""

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        if "://" in str(value):
            return value
        return Path(str(super().convert(value, param, ctx)))


def parameters_of(settings_class: type, many: Collection[str] = ()) -> dict[str, click.Parameter]:
    """Return a Click parameter for each setting, by key. The keys in `many` may be repeated."""
    return {
        key: _parameter(setting, is_swept=key in many)
        for key, setting in flat_settings(settings_class).items()
    }


def _parameter(setting: Setting, is_swept: bool) -> click.Parameter:
    """`is_swept` lets the user repeat a flag whose setting takes only one value."""
    click_type = _click_type(setting)
    is_repeatable = is_swept or setting.is_mapping or setting.is_sequence
    keywords: dict[str, Any] = {"type": click_type, "required": setting.is_required}
    if not (setting.is_required or is_swept or setting.is_mapping):
        default = setting.default
        keywords["default"] = setting.flag.spell(default) if setting.flag.parse else default
    if setting.flag.argument:
        count = -1 if is_repeatable else 1
        return click.Argument([setting.key], nargs=count, metavar=setting.flag.metavar, **keywords)
    if setting.default == "":
        keywords["show_default"] = False
    if setting.parts[0] is bool:
        keywords["is_flag"] = True
    return click.Option(
        [*_flag_names(setting), setting.key],
        multiple=is_repeatable,
        metavar=_metavar(setting, click_type),
        help=setting.help,
        **keywords,
    )


def _flag_names(setting: Setting) -> list[str]:
    """Return the setting's short flag, if it has one, and its long flag."""
    long_flag = "--" + setting.key.replace("_", "-")
    if setting.key in _SHORT_FLAGS:
        return [_SHORT_FLAGS[setting.key], long_flag]
    return [long_flag]


def _click_type(setting: Setting) -> Any:
    if setting.flag.choices:
        return click.Choice(setting.flag.choices)
    if setting.is_path:
        return _PathOrAddress()
    scalar = next((part for part in setting.parts if part in (bool, int, float, str)), str)
    minimum: Any = next((part.ge for part in setting.parts if isinstance(part, Ge)), None)
    if minimum is None:
        return scalar
    return click.IntRange(minimum) if scalar is int else click.FloatRange(minimum)


def _metavar(setting: Setting, click_type: Any) -> str | None:
    """Return the word that stands for the value in the help, or None for Click's own."""
    if setting.is_mapping:
        return "KEY=VALUE"
    if setting.flag.metavar:
        return setting.flag.metavar
    if isinstance(click_type, click.IntRange):
        return "INTEGER"
    if isinstance(click_type, click.FloatRange):
        return "FLOAT"
    return None


def command_line(name: str, settings: Settings) -> str:
    """Return the command that runs the stage `name` with these settings."""
    known = flat_settings(type(settings))
    words = []
    for key, value in settings.flags().items():
        words += _words(known[key], value)
    return f"psc {name} {shlex.join(words)}"


def _words(setting: Setting, value: Any) -> list[str]:
    flag = _flag_names(setting)[0]
    if value is True:
        return [flag]
    if isinstance(value, Mapping):
        items = list(_key_value_pairs(value))
    elif setting.is_sequence:
        items = list(value)
    else:
        items = [value]
    words = []
    for item in items:
        if not setting.flag.argument:
            words.append(flag)
        words.append(setting.flag.spell(item))
    return words


def _key_value_pairs(table: Mapping[str, Any], prefix: str = "") -> Iterator[str]:
    for key, value in table.items():
        if isinstance(value, Mapping):
            yield from _key_value_pairs(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}={value}"


def record_commands(folder: Path, commands: Iterable[str]) -> None:
    """Keep the commands that made a folder's results beside them, for its report to show."""
    from psc_core.io.files import write_text  # Its libraries are too slow for `--help`.

    text = "".join(f"{command}\n" for command in commands)
    file = folder / COMMANDS_FILE
    if not file.is_file() or file.read_bytes() != text.encode():
        write_text(file, text)
