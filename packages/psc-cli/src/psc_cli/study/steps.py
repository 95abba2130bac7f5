"""A step is a registered stage with its settings. Studies and probes are lists of steps."""

import sys
from collections.abc import Mapping, Sequence
from contextlib import redirect_stdout
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from psc_cli.study.checklist import Checklist
from psc_cli.study.removed import take_out_removed
from psc_core import PscError, kit, plugins


@dataclass(frozen=True)
class Step:
    name: str
    """Such as `map fit`."""
    stage: Any
    run: str = field(default="", compare=False)
    """The run that it belongs to, if the study has several."""
    shown: bool = False
    """Whether what it prints is the result of the whole, and so comes at the end."""

    @classmethod
    def of(cls, name: str, /, *tables: Mapping[str, Any], **flags: Any) -> "Step":
        """From `flags`, and from tables of more. A later table has the last word."""
        kind = plugins().find("stage", name).load()
        try:
            return cls(name, kind.from_flags(flags, *tables))
        except PscError as error:
            raise PscError(f"In `psc {name}`: {error}") from error

    def __str__(self) -> str:
        return kit.command_line(self.name, self.stage)

    @property
    def names(self) -> list[str]:
        """For `--redo`: its stage, and its output's name with and without its folder."""
        output = self.stage.outputs()[:1]
        own = [name for path in output for name in (f"{path.parent.name}/{path.stem}", path.stem)]
        return [
            *own,
            self.name,
            *{"map fit": ["fit", "maps"], "decode": ["decoders"]}.get(self.name, []),
        ]

    def needs(self, other: "Step") -> bool:
        """Whether one of its settings names an output of the other."""
        own, made = set(self.stage.outputs()), set(other.stage.outputs())
        return any(path in made - own for path in kit.paths_in(self.stage.flags()))

    def execute(self) -> Any:
        if self.name in ("map fit", "eval"):  # They have their own use for the memory.
            kit.unload_model()
        with redirect_stdout(sys.stderr):  # What a stage prints as it works is only progress.
            return self.stage.execute()


Shown = list[tuple[Step, Any]]


def run_steps(steps: Sequence[Step], folder: Path) -> None:
    show_results(execute_steps(steps, folder, steps))


def execute_steps(steps: Sequence[Step], folder: Path, whole: Sequence[Step]) -> Shown:
    """A mistake in the last step's settings is reported before the first has run.

    `whole` is the study that they are a part of, whose commands the report shows.
    """
    for step in steps:
        step.stage.check()
    take_out_removed(whole, folder)
    kit.record_commands(folder, map(str, whole))
    results = []
    with Checklist(steps) as checklist:
        for step in steps:
            with checklist.doing():
                result = step.execute()
            if step.shown:
                results.append((step, result))
    for inner in (folder, *folder.glob("[!.]*/"), *folder.glob("[!.]*/[!.]*/")):
        kit.clear_locks(inner)
    return results


def show_results(results: Shown) -> None:
    for place, (step, result) in enumerate(results):
        print(end="\n" * bool(place))
        step.stage.show(result)


def scoring_step(folder: Path, tables: Sequence[Path], settings: Mapping[str, Any]) -> Step:
    return Step.of("eval", settings, files=tables, db=folder / "results.duckdb", replace=True)


def report_step(folder: Path) -> Step:
    files = {"db": folder / "results.duckdb", "output": folder / "report.html"}
    return replace(Step.of("report", files, finding=True), shown=True)
