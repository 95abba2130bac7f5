"""A step is a registered stage with its settings. Studies and probes are lists of steps."""

import sys
from collections.abc import Mapping, Sequence
from contextlib import redirect_stdout
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from psc_core import PscError, plugins
from psc_core.kit import clear_locks, command_line, note, paths_in, unload_model

SHOWN = ("eval", "report", "forecast")
"""The stages whose output is the result of the whole."""


@dataclass(frozen=True)
class Step:
    name: str
    """Such as `map fit`."""
    stage: Any

    @classmethod
    def of(cls, name: str, /, *tables: Mapping[str, Any], **flags: Any) -> "Step":
        """From `flags`, and from tables of more. A later table has the last word."""
        kind = plugins().find("stage", name).load()
        try:
            return cls(name, kind.from_flags(flags, *tables))
        except PscError as error:
            raise PscError(f"In `psc {name}`: {error}") from error

    def __str__(self) -> str:
        return command_line(self.name, self.stage)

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
        return any(path in made - own for path in paths_in(self.stage.flags()))

    def run(self) -> None:
        if self.name in ("map fit", "eval"):  # They have their own use for the memory.
            unload_model()
        note(f"$ {self}", style="dim")
        # What the other steps print is, for the whole, only progress.
        with redirect_stdout(sys.stdout if self.name in SHOWN else sys.stderr):
            self.stage.show(self.stage.execute())


def run_steps(steps: Sequence[Step], folder: Path) -> None:
    """A mistake in the last step's settings is reported before the first has run."""
    for step in steps:
        step.stage.check()
    for step in steps:
        step.run()
    for inner in (folder, *folder.glob("[!.]*/")):
        clear_locks(inner)


def closing_steps(folder: Path, tables: Sequence[Path], settings: Mapping[str, Any]) -> list[Step]:
    """Score the tables, and write the report."""
    db = folder / "results.duckdb"
    return [
        Step.of("eval", settings, files=tables, db=db, replace=True),
        Step.of("report", db=db, output=folder / "report.html"),
    ]
