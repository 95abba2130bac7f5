"""Settings are frozen dataclasses. A field's type, default and docstring are all that a setting is.

They give it a flag, a key in a study file, a keyword in Python, its checks and its help.
"""

import ast
import inspect
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import MISSING, dataclass, fields, is_dataclass, replace
from functools import cache, cached_property
from itertools import pairwise
from os import PathLike
from textwrap import dedent
from types import UnionType
from typing import Annotated, Any, ClassVar, Self, Union, get_args, get_origin, get_type_hints

from annotated_types import Ge, Le

from psc_core.base.errors import PscError, unknown


@dataclass(frozen=True)
class Flag:
    """Stands in `Annotated` where a setting is not simply `--field-name VALUE`."""

    name: str = ""
    argument: bool = False
    """Whether the command takes it by position."""
    choices: Sequence[str] = ()
    metavar: str | None = None
    help: str = ""
    """For a type that many fields share. A field's own docstring comes first."""
    parse: Callable[[str], Any] | None = None
    spell: Callable[[Any], str] = str


Location = str | PathLike[str]
Input = Annotated[Location, Flag(argument=True)]
Count = Annotated[int, Ge(1), Le(1_000_000_000)]
Seed = Annotated[int, Flag(help="All randomness starts from this number.")]
Device = Annotated[
    str,
    Flag(help="Compute here, such as on cpu, mps or cuda:0. With auto, any GPU is used."),
]
Options = Annotated[Mapping[str, Any] | None, Flag("option")]


@dataclass(frozen=True)
class Setting:
    """One field, as all three doors see it."""

    name: str
    hint: Any
    default: Any
    help: str
    flag: Flag
    within: str | None = None
    """The field that holds it, if it belongs to nested settings such as a `ModelSpec`."""

    @property
    def key(self) -> str:
        """Its name in a study file and, with dashes, its flag."""
        return self.flag.name or self.name

    @cached_property
    def parts(self) -> list[Any]:
        """The types and constraints that the annotation is made of, outermost first."""
        return list(_parts(self.hint))

    @property
    def nested(self) -> type | None:
        return next((p for p in self.parts if isinstance(p, type) and is_dataclass(p)), None)

    def checked(self, value: Any) -> Any:
        """The value in this setting's type, from that type or from its spelling in a flag."""
        if self.flag.parse and isinstance(value, str):
            value = self.flag.parse(value)
        if Mapping in self.parts and not isinstance(value, Mapping | None):
            value = as_options(value)
        elif Sequence in self.parts:
            value = tuple(_listed(value))
        value = typed(value, self.hint, f"The setting {self.key}")
        if self.flag.choices and value is not None and value not in self.flag.choices:
            raise unknown(self.key, value, self.flag.choices)
        return value


def typed(value: Any, hint: Any, what: str) -> Any:
    """`value` converted to a type, or an error that starts with `what`."""
    from pydantic import ConfigDict, TypeAdapter, ValidationError  # Too slow for `--help`.

    try:  # In a list, since pydantic takes no configuration for a bare dataclass.
        adapter = TypeAdapter(list[hint], config=ConfigDict(coerce_numbers_to_str=True))
        return adapter.validate_python([value])[0]
    except ValidationError as error:
        fault = error.errors()[0]["msg"].replace("Input should be", "is not")
        raise PscError(f"{what}: {value!r:.80} {fault}.") from None


def as_options(pairs: Iterable[str] | str) -> dict[str, str]:
    """From flags such as `-O key=value`."""
    texts = list(map(str, _listed(pairs)))
    for text in (text for text in texts if "=" not in text):
        raise PscError(f"The option {text!r} is not of the form key=value.")
    return dict(text.split("=", 1) for text in texts)


def options_by_name(
    options: Mapping[str, Any] | None, names: Sequence[str], kind: str
) -> dict[str, dict[str, Any]]:
    """From keys such as `rubric.model`, or a mapping for each name. One name need not be spelt."""
    found: dict[str, dict[str, Any]] = {}
    for key, value in (options or {}).items():
        owner, _, name = key.rpartition(".")
        if isinstance(value, Mapping):
            found.setdefault(key, {}).update(value)
        elif owner or len(names) == 1:
            found.setdefault(owner or names[0], {})[name] = value
        else:
            raise PscError(f"Say whose option it is: -O {kind.upper()}.{key}={value}")
    return found


def _listed(value: Any) -> Iterable[Any]:
    return value if isinstance(value, Iterable) and not isinstance(value, str) else [value]


def _parts(hint: Any) -> Iterable[Any]:
    origin = get_origin(hint)
    if origin not in (Annotated, Union, UnionType):
        yield origin or hint
    for inner in get_args(hint) if origin not in (Mapping, tuple, PathLike) else ():
        yield from _parts(inner)


def own_settings(kind: Any) -> list[Setting]:
    """The fields of a dataclass, in the order of its signature."""
    hints, docs, found = get_type_hints(kind, include_extras=True), _docstrings(kind), []
    for field in sorted(fields(kind), key=lambda field: bool(field.kw_only)):
        flag = next((p for p in _parts(hints[field.name]) if isinstance(p, Flag)), Flag())
        default = field.default if field.default_factory is MISSING else field.default_factory()
        help = " ".join(docs.get(field.name, flag.help).split())
        found.append(Setting(field.name, hints[field.name], default, help, flag))
    return found


def flat_settings(kind: type) -> dict[str, Setting]:
    """By key, with nested settings in their holder's place. Of two with one key, the first."""
    found: dict[str, Setting] = {}
    for own in own_settings(kind):
        inner = (
            [replace(one, within=own.name) for one in own_settings(own.nested)]
            if own.nested
            else [own]
        )
        for one in inner:
            found.setdefault(one.key, one)
    return found


@cache
def _docstrings(kind: type) -> dict[str, str]:
    """Python keeps no string that follows a field, so they are read from the source."""
    found = {}
    for base in filter(is_dataclass, reversed(kind.__mro__)):
        with suppress(OSError, TypeError):  # A class that was typed into a notebook has none.
            definition: Any = ast.parse(dedent(inspect.getsource(base))).body[0]
            for above, below in pairwise(definition.body):
                if isinstance(above, ast.AnnAssign) and isinstance(below, ast.Expr):
                    found[ast.unparse(above.target)] = ast.literal_eval(below.value)
    return found


class Settings:
    """The base of a frozen dataclass whose values are checked when it is made."""

    unrecorded: ClassVar[tuple[str, ...]] = ()
    """The fields that do not decide the output's content, or that the stage records as it resolves
    them. Paths, options, `model` and `workers` need no mention."""

    def __post_init__(self) -> None:
        for one in own_settings(type(self)):
            if (value := getattr(self, one.name)) is not one.default:
                vars(self)[one.name] = one.checked(value)

    @classmethod
    def from_flags(cls, *tables: Mapping[str, Any]) -> Self:
        """From values under the names of their flags, as a command or a study file gives them.

        A later table has the last word. Nested settings may also stand whole, under their field.
        """
        known = flat_settings(cls)
        given: dict[str | None, dict[str, Any]] = {None: {}}
        for key, value in (item for table in tables for item in table.items()):
            key = key.replace("-", "_")
            if isinstance(value, Settings):
                given[key] = dict(vars(value))
            elif one := known.get(key) or known.get(key.removesuffix("s")):
                given.setdefault(one.within, {})[one.name] = one.checked(value)
            else:
                raise unknown("setting", key, known)
        for one in known.values():
            if one.default is MISSING and one.name not in given.get(one.within, ()):
                raise PscError(f"The setting {one.key} is needed.")
        holders = (one for one in own_settings(cls) if one.name in given)
        nested = {one.name: one.nested(**given[one.name]) for one in holders if one.nested}
        return cls(**given[None], **nested)

    def flags(self) -> dict[str, Any]:
        """The reverse of `from_flags`, for the values that are not at their defaults."""
        found = {}
        for key, one in flat_settings(type(self)).items():
            holder = getattr(self, one.within) if one.within else self
            # A model may stand as its bare name.
            bare = {"name": holder} if isinstance(holder, str) else {}
            value = getattr(holder, one.name, bare.get(one.name, one.default))
            if value != one.default:
                found[key] = value
        return found

    def check(self) -> None:
        """Raise if the values do not go together. A stage is checked before anything runs."""

    def recorded(self) -> tuple[dict[str, Any], dict[str, Any]]:
        """The values that decide the output's content, and their defaults."""
        values, defaults, given = {}, {}, self.flags()
        for key, one in flat_settings(type(self)).items():
            plain = PathLike not in one.parts and Mapping not in one.parts
            if plain and (one.within or one.name) not in ("model", "workers", *self.unrecorded):
                values[one.name] = given.get(key, one.default)
                defaults[one.name] = None if one.default is MISSING else one.default
        return values, defaults
