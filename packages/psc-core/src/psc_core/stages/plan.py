"""A plan: what a stage reads and writes under given settings, whether it is done, and its work."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, Generic, Self, TypeVar

from psc_core.base.errors import PscError, first_line
from psc_core.base.settings import Settings
from psc_core.io.paths import paths_in, remove_paths

S = TypeVar("S", bound=Settings)
R = TypeVar("R")


@dataclass(frozen=True)
class StudySize:
    """The rough size of a study, from which a dry run estimates each stage's use of the disk."""

    documents: int
    examples: int
    test_examples: int
    layers: int
    d_model: int
    bytes_per_activation: int


@dataclass(frozen=True)
class Leftover:
    """Something that an output still holds, although it has been taken out of the study."""

    description: str
    output: Path
    holder: Settings | None
    """The settings of the study's step that writes this part of the output, if there is one."""
    remove: Callable[[], None]
    """Takes it out of the output."""


class Plan(ABC, Generic[S, R]):
    """What a stage does under the settings `S`, with the result `R`.

    A command, a Python function and a study all drive a stage through `execute`, `status` and
    `present`. A subclass writes `run`, and overrides whichever of the other methods apply to it.
    Making a plan reads no file, since a study plans all its stages before the first has run.
    """

    title: ClassVar[str] = ""
    """The line in a study's checklist. `{count}` is the number of such steps, `{s}` its plural."""
    aliases: ClassVar[tuple[str, ...]] = ()
    """Names that `psc run --redo` takes for the stage, besides its own."""
    needs_free_memory: ClassVar[bool] = False
    """Whether a study lets go of the studied model before this stage runs."""
    has_even_steps: ClassVar[bool] = True
    """Whether a study's steps of this stage tell from each other how long the rest will take."""
    is_reproducible: ClassVar[bool] = True
    """Whether a lost output comes out the same again. If not, a study redoes what used it."""

    def __init__(self, settings: S) -> None:
        self.settings = settings
        self.follow_ups: list[Plan[Any, None]] = []
        """The work that other plugins add after this stage."""

    def execute(self) -> R:
        """Check the settings, do what is missing of the output, and do the follow-ups."""
        self.check()
        result = self.run()
        for follow_up in self.follow_ups:
            follow_up.execute()
        return result

    def status(self) -> str:
        """Say why the output is not current, or return "" if it is. Nothing is written."""
        if self.is_absent():
            return "it has not been run"
        try:
            reason = self.damage() or self.work_left()
        except (PscError, OSError) as error:
            return first_line(error)
        for follow_up in self.follow_ups:
            reason = reason or follow_up.status()
        return reason

    def present(self, result: R) -> None:
        """Print the result of `execute` at the command line."""
        self.show(result)
        for follow_up in self.follow_ups:
            follow_up.present(None)

    def is_absent(self) -> bool:
        """Return whether the stage has outputs, and none of them exists."""
        outputs = self.outputs()
        return bool(outputs) and not any(path.exists() for path in outputs)

    def inputs(self) -> list[Path]:
        """Return every path that the settings may name, other than the outputs."""
        outputs = self.outputs()
        return [path for path in paths_in(self.settings.flags()) if path not in outputs]

    @abstractmethod
    def outputs(self) -> list[Path]:
        """Return the files and folders that the stage writes, the main one first."""

    def result_tables(self) -> list[Path]:
        """Return those of the written tables that are results for `psc eval` to take in."""
        return []

    @abstractmethod
    def run(self) -> R:
        """Do what is missing of the output."""

    def show(self, result: R) -> None:
        """Print the result of `run`: by default the main output, if the result is True."""
        if result is True:
            print(self.outputs()[0])

    def work_left(self) -> str:
        """Say what `run` has yet to do, or return "" if nothing.

        It raises a `PscError` where `run` would, as for an output made with other settings.
        """
        return "it does not say what it has done"

    def damage(self) -> str:
        """Say why the output must be removed before `run` can work, or return "".

        It should be quick, since a study asks every stage before it starts.
        """
        return ""

    def check(self) -> None:
        """Raise what can be known without the inputs. A study calls it before anything runs."""
        self.settings.check()

    def check_labels(self, labels: Iterable[Mapping[str, Any]]) -> None:
        """Raise if the labels of a study's prompts or corpus, a mapping for each row, will not do.

        A study calls it before anything is generated. The table is read only if it is iterated.
        """

    def estimate_bytes(self, size: StudySize) -> int | None:
        """Return roughly how much the stage writes in a study, or None if that is not known."""
        return None

    def require_own(self) -> None:
        """Raise if something that the stage did not write stands where its output would."""

    def discard(self) -> None:
        """Remove the outputs, so that `run` starts again."""
        remove_paths(self.outputs())

    def without_caches(self) -> Self:
        """Return the plan to run when `--redo` names the stage itself."""
        return self

    def leftovers(self, successors: Sequence[S], folder: Path) -> list[Leftover]:
        """Return what this plan wrote that the study has stopped asking for.

        This plan is of the study's last run. `successors` are the settings that the study has for
        the same stage in this run. The study is in `folder`, which may have moved in between.
        """
        return []
