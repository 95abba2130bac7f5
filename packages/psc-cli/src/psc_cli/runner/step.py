"""A step is a registered stage with its settings."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from psc_core import PscError, internal, kit, plugins


@dataclass(frozen=True)
class Step:
    """One stage of a study or a probe. Two steps are equal if they are the same command."""

    name: str
    """The stage's registered name, such as `map fit`."""
    settings: Any
    plan: kit.Plan[Any, Any] = field(compare=False)
    run: str = field(default="", compare=False)
    """The run that the step belongs to, if the study has several."""
    is_shown: bool = False
    """Whether the step's result is printed at the end, as a result of the whole."""

    @classmethod
    def of(cls, name: str, /, *tables: Mapping[str, Any], **flags: Any) -> "Step":
        """Make a step from `flags`, and from tables of more. A later table has the last word."""
        settings_class = plugins().find("stage", name).load()
        try:
            settings = settings_class.from_flags(flags, *tables)
        except PscError as error:
            raise PscError(f"In `psc {name}`: {error}") from error
        return cls(name, settings, internal.plan_stage(name, settings))

    def __str__(self) -> str:
        return internal.command_line(self.name, self.settings)

    @property
    def redo_names(self) -> set[str]:
        """The names that `--redo` takes for this step: its stage's, and its main output's."""
        names = {self.name, *self.plan.aliases}
        outputs = self.plan.outputs()
        if outputs:
            main = outputs[0]
            names |= {main.stem, f"{main.parent.name}/{main.stem}"}
        return names

    def needs(self, other: "Step") -> bool:
        """Return whether this step reads an output of the other."""
        return not set(self.plan.inputs()).isdisjoint(other.plan.outputs())
