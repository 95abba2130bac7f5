"""Reads the fields of a dataclass as settings: each with its type, default, flag and help.

pydantic converts and checks the values. It does not describe the fields too, since importing it
would make every `--help` take 50% longer.
"""

import ast
import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import MISSING, dataclass, fields, is_dataclass, replace
from functools import cache, cached_property
from itertools import pairwise
from os import PathLike
from textwrap import dedent
from types import UnionType
from typing import Annotated, Any, Union, get_args, get_origin, get_type_hints

from psc_core.base.errors import unknown
from psc_core.base.options import as_options, as_tuple, typed


@dataclass(frozen=True)
class Flag:
    """Stands in `Annotated` where a setting is not simply `--field-name VALUE`."""

    name: str = ""
    """The flag's name, where it is not the field's."""
    argument: bool = False
    """Whether the command takes it by position."""
    required: bool = False
    """Whether it is needed, though its field has a default because it follows an optional one."""
    choices: Sequence[str] = ()
    metavar: str | None = None
    help: str = ""
    """The help of each field of this type that has no docstring."""
    parse: Callable[[str], Any] | None = None
    """Turns the flag's text into the value."""
    spell: Callable[[Any], str] = str
    """Turns the value into the flag's text."""


@dataclass(frozen=True)
class Setting:
    """One field, as the command line, a study's file and Python all see it."""

    name: str
    hint: Any
    default: Any
    help: str
    flag: Flag
    within: str | None = None
    """The field that holds it, if it belongs to nested settings such as a `ModelSpec`."""

    @property
    def key(self) -> str:
        """The setting's name in a study file and, with dashes, its flag."""
        return self.flag.name or self.name

    @cached_property
    def parts(self) -> list[Any]:
        """The types and constraints that the annotation is made of, outermost first."""
        return list(_parts(self.hint))

    @property
    def is_required(self) -> bool:
        return self.default is MISSING or self.flag.required

    @property
    def is_path(self) -> bool:
        return PathLike in self.parts

    @property
    def is_mapping(self) -> bool:
        return Mapping in self.parts

    @property
    def is_sequence(self) -> bool:
        return Sequence in self.parts

    @property
    def nested_class(self) -> type | None:
        """The dataclass that this field holds, if it holds further settings."""
        for part in self.parts:
            if isinstance(part, type) and is_dataclass(part):
                return part
        return None

    def checked(self, value: Any) -> Any:
        """Return the value in this setting's type, from that type or from a flag's text."""
        if self.flag.parse and isinstance(value, str):
            value = self.flag.parse(value)
        if self.is_mapping and not isinstance(value, Mapping | None):
            value = as_options(value)
        elif self.is_sequence:
            value = as_tuple(value)
        value = typed(value, self.hint, f"The setting {self.key}")
        if self.flag.choices and value is not None and value not in self.flag.choices:
            raise unknown(self.key, value, self.flag.choices)
        return value


def own_settings(settings_class: Any) -> list[Setting]:
    """Return the fields of a dataclass, in the order of its signature."""
    hints = _field_hints(settings_class)
    docstrings = _field_docstrings(settings_class)
    settings = []
    for field in sorted(fields(settings_class), key=lambda field: bool(field.kw_only)):
        hint = hints[field.name]
        flag = next((part for part in _parts(hint) if isinstance(part, Flag)), Flag())
        default = field.default if field.default_factory is MISSING else field.default_factory()
        help = " ".join(docstrings.get(field.name, flag.help).split())
        settings.append(Setting(field.name, hint, default, help, flag))
    return settings


def flat_settings(settings_class: type) -> dict[str, Setting]:
    """Return the settings by key, with nested ones in place of the field that holds them.

    Of two settings with one key, the first counts.
    """
    by_key: dict[str, Setting] = {}
    for setting in own_settings(settings_class):
        if setting.nested_class is None:
            by_key.setdefault(setting.key, setting)
            continue
        for nested in own_settings(setting.nested_class):
            by_key.setdefault(nested.key, replace(nested, within=setting.name))
    return by_key


def find_setting(settings: Mapping[str, Setting], key: str) -> Setting | None:
    """Return the setting that a key of a study's file names, among `flat_settings`.

    A flag that may be repeated also goes by its field's plural, as `--scorer` does by `scorers`.
    """
    key = key.replace("-", "_")
    if key in settings:
        return settings[key]
    singular = settings.get(key.removesuffix("s"))
    if singular is not None and singular.name == key:
        return singular
    return None


def _parts(hint: Any) -> Iterator[Any]:
    origin = get_origin(hint)
    if origin not in (Annotated, Union, UnionType):
        yield origin or hint
    if origin not in (Mapping, tuple, PathLike):  # What these hold says nothing about the flag.
        for argument in get_args(hint):
            yield from _parts(argument)


@cache
def _field_hints(settings_class: type) -> dict[str, Any]:
    return get_type_hints(settings_class, include_extras=True)


@cache
def _field_docstrings(settings_class: type) -> dict[str, str]:
    """Read from the source the string that follows each field, since Python does not keep it."""
    docstrings = {}
    for base in filter(is_dataclass, reversed(settings_class.__mro__)):
        try:
            source = inspect.getsource(base)
        except (OSError, TypeError):  # A class that was typed into a notebook has no source.
            continue
        definition: Any = ast.parse(dedent(source)).body[0]
        for above, below in pairwise(definition.body):
            if isinstance(above, ast.AnnAssign) and isinstance(below, ast.Expr):
                docstrings[ast.unparse(above.target)] = ast.literal_eval(below.value)
    return docstrings
