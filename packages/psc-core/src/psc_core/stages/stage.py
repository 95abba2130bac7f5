"""What a stage is: typed settings, and the function that runs with them."""

import inspect
import shutil
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping
from dataclasses import MISSING
from os import PathLike
from pathlib import Path
from typing import Any, ClassVar, Generic, ParamSpec, TypeVar, get_type_hints

from psc_core.base.settings import Settings, flat_settings, own_settings

P = ParamSpec("P")
R = TypeVar("R")


class Stage(Settings, ABC, Generic[R]):
    """A frozen dataclass of settings, and `execute`. It is a command, and a step for a study.

    Every `--help` imports the class, so import what is heavy inside `execute`.
    """

    unrecorded: ClassVar[tuple[str, ...]] = ()
    """The fields that do not decide the output's content, or that `execute` records as it resolves
    them. Paths, options, `model` and `workers` need no mention."""

    @abstractmethod
    def execute(self) -> R:
        """Do what is missing of the output."""

    def check(self) -> None:
        """Raise what can be known without the inputs. A study calls it before anything runs."""

    def check_labels(self, labels: Iterable[Mapping[str, Any]]) -> None:
        """Raise if the labels of a study's prompts or corpus, a mapping for each row, will not do.

        A study calls it before anything is generated. The table is read only if it is iterated.
        """

    def status(self) -> str:
        """Why the output is not current, or "" if it is. It writes nothing, and may raise."""
        return "it does not say what it has done"

    def outputs(self) -> list[Path]:
        """The files and folders that it writes."""
        return [Path(self.output)] if getattr(self, "output", None) else []  # type: ignore[attr-defined]

    def require_own(self) -> None:
        """Raise if something that the stage did not write stands where its output would."""

    def discard(self) -> None:
        """Remove the outputs, so that `execute` starts again."""
        for path in reversed(self.outputs()):
            shutil.rmtree(path) if path.is_dir() else path.unlink(missing_ok=True)

    def show(self, result: R) -> None:
        """Print the result at the command line. By default, the `output`, once it is whole."""
        if result is True and hasattr(self, "output"):
            print(self.output)

    def recorded(self) -> tuple[dict[str, Any], dict[str, Any]]:
        """The values that decide the output's content, and their defaults."""
        values, defaults, given = {}, {}, self.flags()
        for key, one in flat_settings(type(self)).items():
            plain = PathLike not in one.parts and Mapping not in one.parts
            if plain and (one.within or one.name) not in ("model", "workers", *self.unrecorded):
                values[one.name] = given.get(key, one.default)
                defaults[one.name] = None if one.default is MISSING else one.default
        return values, defaults


def as_function(stage: Callable[P, Stage[R]], name: str) -> Callable[P, R]:
    """The door for Python: a function that takes the stage's fields, and runs it."""

    def function(*arguments: P.args, **settings: P.kwargs) -> R:
        return stage(*arguments, **settings).execute()

    kind: Any = stage
    hints, signature = get_type_hints(kind), inspect.signature(kind)
    parameters = [one.replace(annotation=hints[one.name]) for one in signature.parameters.values()]
    result = inspect.signature(kind.execute).return_annotation
    vars(function)["__signature__"] = inspect.Signature(parameters, return_annotation=result)
    helps = "\n".join(f"{one.name}: {one.help}" for one in own_settings(kind) if one.help)
    function.__doc__ = f"{inspect.getdoc(kind)}\n\n{helps}"
    function.__name__, function.__qualname__, function.__module__ = name, name, kind.__module__
    return function
