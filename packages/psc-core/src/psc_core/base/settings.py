"""Settings are frozen dataclasses. A field's type, default and docstring are all that a setting is.

They give it a flag, a key in a study file, a keyword in Python, its checks and its help.
"""

from collections.abc import Mapping
from os import PathLike
from typing import Annotated, Any, ClassVar, Self

from annotated_types import Ge, Le

from psc_core.base.errors import PscError, unknown
from psc_core.base.fields import Flag, Setting, find_setting, flat_settings, own_settings

Location = str | PathLike[str]
Input = Annotated[Location, Flag(argument=True)]
Count = Annotated[int, Ge(1), Le(1_000_000_000)]
Seed = Annotated[int, Flag(help="All randomness starts from this number.")]
Device = Annotated[
    str,
    Flag(help="Compute here, such as on cpu, mps or cuda:0. With auto, any GPU is used."),
]
Options = Annotated[Mapping[str, Any] | None, Flag("option")]

_NEVER_RECORDED = ("model", "workers")
"""A stage records its model as it resolves it, and its workers change nothing in the output."""


class Settings:
    """The base of a frozen dataclass whose values are checked when it is made."""

    unrecorded: ClassVar[tuple[str, ...]] = ()
    """The fields that do not decide the output's content, or that the stage records as it resolves
    them. Paths, options, `model` and `workers` need no mention."""

    def __post_init__(self) -> None:
        for setting in own_settings(type(self)):
            value = getattr(self, setting.name)
            if value is not setting.default:
                object.__setattr__(self, setting.name, setting.checked(value))

    def check(self) -> None:
        """Raise if the values do not go together. A stage is checked before anything runs."""

    def has_use_for(self, key: str) -> bool:
        """Return whether a setting can take effect beside these. If not, a study leaves it out."""
        return True

    @classmethod
    def from_flags(cls, *tables: Mapping[str, Any]) -> Self:
        """Make settings from values under their flags' names, as a command or a study gives them.

        A later table has the last word. Nested settings may also stand whole, under their field.
        """
        known = flat_settings(cls)
        # By the field that holds them. The class's own fields are under None.
        values: dict[str | None, dict[str, Any]] = {None: {}}
        for table in tables:
            for key, value in table.items():
                if isinstance(value, Settings):
                    values[key] = dict(vars(value))
                    continue
                setting = find_setting(known, key)
                if setting is None:
                    raise unknown("setting", key.replace("-", "_"), known)
                values.setdefault(setting.within, {})[setting.name] = setting.checked(value)
        for setting in known.values():
            if setting.is_required and setting.name not in values.get(setting.within, {}):
                raise PscError(f"The setting {setting.key} is needed.")
        arguments = values[None]
        for holder in own_settings(cls):
            if holder.nested_class and holder.name in values:
                arguments[holder.name] = holder.nested_class(**values[holder.name])
        return cls(**arguments)

    def flags(self) -> dict[str, Any]:
        """Return the values that are not at their defaults, in the form that `from_flags` takes."""
        flags = {}
        for key, setting in flat_settings(type(self)).items():
            value = self._value_of(setting)
            # The command line gives an empty table for a KEY=VALUE flag that was left out.
            is_left_out = setting.is_mapping and not value and not setting.default
            if value != setting.default and not is_left_out:
                flags[key] = value
        return flags

    def _value_of(self, setting: Setting) -> Any:
        if setting.within is None:
            return getattr(self, setting.name)
        holder = getattr(self, setting.within)
        if holder is None:
            return setting.default
        if isinstance(holder, str):  # A model may be given by its name alone.
            return holder if setting.name == "name" else setting.default
        return getattr(holder, setting.name)

    def recorded(self) -> tuple[dict[str, Any], dict[str, Any]]:
        """Return the values that decide the output's content, and their defaults, both by field."""
        flags = self.flags()
        values = {}
        defaults = {}
        for key, setting in flat_settings(type(self)).items():
            field = setting.within or setting.name
            if setting.is_path or setting.is_mapping:
                continue
            if field in _NEVER_RECORDED or field in self.unrecorded:
                continue
            values[setting.name] = flags.get(key, setting.default)
            defaults[setting.name] = None if setting.is_required else setting.default
        return values, defaults
