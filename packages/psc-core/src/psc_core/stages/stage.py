"""Gives a stage's settings their plan, and makes a Python function of the two.

A stage is registered in one of two forms: as settings and a function that plans them, or, for a
small plugin, as one `Stage` class that is both.
"""

import inspect
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any, Generic, ParamSpec, TypeVar, get_type_hints, overload

from psc_core.base.fields import own_settings
from psc_core.base.settings import Settings
from psc_core.io.paths import remove_paths
from psc_core.registry.installed import plugins
from psc_core.stages.plan import Plan

P = ParamSpec("P")
R = TypeVar("R")
S = TypeVar("S", bound=Settings)


class Stage(Settings, ABC, Generic[R]):
    """A frozen dataclass of settings, and `execute`. It is a command, and a step for a study.

    Every `--help` imports the class, so import what is heavy inside `execute`.
    """

    @abstractmethod
    def execute(self) -> R:
        """Do what is missing of the output."""

    def check_labels(self, labels: Iterable[Mapping[str, Any]]) -> None:
        """Raise if the labels of a study's prompts or corpus, a mapping for each row, won't do."""

    def status(self) -> str:
        """Say why the output is not current, or return "" if it is. It writes nothing."""
        return "it does not say what it has done"

    def outputs(self) -> list[Path]:
        """Return the files and folders that it writes: by default, its setting `output`."""
        output = vars(self).get("output")
        return [Path(output)] if output else []

    def require_own(self) -> None:
        """Raise if something that the stage did not write stands where its output would."""

    def discard(self) -> None:
        """Remove the outputs, so that `execute` starts again."""
        remove_paths(self.outputs())

    def show(self, result: R) -> None:
        """Print the result at the command line: by default the `output`, if the result is True."""
        if result is True and "output" in vars(self):
            print(vars(self)["output"])


class _PlanOfStage(Plan[Stage[R], R]):
    """The plan of a `Stage`, which answers every question itself."""

    def outputs(self) -> list[Path]:
        return self.settings.outputs()

    def run(self) -> R:
        return self.settings.execute()

    def show(self, result: R) -> None:
        self.settings.show(result)

    def work_left(self) -> str:
        return self.settings.status()

    def check_labels(self, labels: Iterable[Mapping[str, Any]]) -> None:
        self.settings.check_labels(labels)

    def require_own(self) -> None:
        self.settings.require_own()

    def discard(self) -> None:
        self.settings.discard()


def plan_stage(name: str, settings: Settings) -> Plan[Any, Any]:
    """Return the plan of the stage or command of this name, with the follow-ups that it has."""
    registry = plugins()
    make_plan: Any = registry.find("command", name).load_plan() or _PlanOfStage
    plan: Plan[Any, Any] = make_plan(settings)
    for follow_up in registry.of_kind("follow_up"):
        if follow_up.name == name:
            make_follow_up = follow_up.load()
            plan.follow_ups.append(make_follow_up(plan))
    return plan


@overload
def as_function(stage: Callable[P, Stage[R]], name: str) -> Callable[P, R]: ...
@overload
def as_function(
    stage: Callable[P, S], name: str, plan: Callable[[S], Plan[S, R]]
) -> Callable[P, R]: ...
def as_function(stage: Any, name: str, plan: Any = None) -> Any:
    """Return a function that takes a stage's settings as its arguments, and runs the stage.

    `stage` is a `Stage` class, or else a class of settings, for which `plan` makes the plan.
    """
    make_plan = plan or _PlanOfStage

    def function(*arguments: Any, **keywords: Any) -> Any:
        return make_plan(stage(*arguments, **keywords)).execute()

    vars(function)["__signature__"] = _signature(stage, plan)
    helps = [f"{setting.name}: {setting.help}" for setting in own_settings(stage) if setting.help]
    function.__doc__ = f"{inspect.getdoc(stage)}\n\n" + "\n".join(helps)
    function.__name__ = name
    function.__qualname__ = name
    function.__module__ = stage.__module__
    return function


def _signature(stage: Any, plan: Any) -> inspect.Signature:
    """Return the signature that `help` shows: the settings, and the type of the result."""
    hints = get_type_hints(stage)
    parameters = [
        parameter.replace(annotation=hints[parameter.name])
        for parameter in inspect.signature(stage).parameters.values()
    ]
    if plan is None:
        result = inspect.signature(stage.execute).return_annotation
    elif isinstance(plan, type) and issubclass(plan, Plan):
        result = inspect.signature(plan.run).return_annotation
    else:
        result = inspect.Signature.empty
    return inspect.Signature(parameters, return_annotation=result)
