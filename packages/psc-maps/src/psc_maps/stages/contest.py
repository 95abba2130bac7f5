"""The plan and the Python function of `psc contest`."""

import shlex
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from psc_core import internal, kit
from psc_maps.contests.pipeline import contest_status, write_contest
from psc_maps.contests.settings import Contest
from psc_maps.outcomes.label_names import require_label

_BYTES_PER_EXAMPLE = 8000
"""An example's rows in the table, and its five embeddings in the store's cache."""


class ContestPlan(kit.Plan[Contest, Path]):
    """The plan of `psc contest`, which writes a table, and adds the opponents to the store."""

    title = "Hold the activations against the text and other models"
    needs_free_memory = True

    def outputs(self) -> list[Path]:
        return [Path(self.settings.output)]

    def result_tables(self) -> list[Path]:
        return self.outputs()

    def check(self) -> None:
        super().check()
        internal.check_opponents(self.settings.peer, self.settings.hide)
        if self.settings.encoder:
            kit.revision_of(self.settings.encoder)  # It raises for one that cannot be had.

    def check_labels(self, labels: Iterable[Mapping[str, Any]]) -> None:
        if not self.settings.within:
            return
        names = {name for row in labels for name in row}
        renamed = internal.renamed_labels(names, internal.RESULT_COLUMNS)
        require_label(self.settings.within, [renamed.get(name, name) for name in names])

    def run(self) -> Path:
        return write_contest(self.settings)

    def show(self, result: Path) -> None:
        print(result)
        header = internal.read_provenance(result)
        assert header is not None
        for question, reason in header.settings["withheld"].items():
            withheld = "The verdict" if question == "all" else f"The question {question}"
            kit.note(f"{withheld} is withheld. {reason}")
        kit.note(
            f"For the verdict, run `psc eval {shlex.quote(str(result))}`, with your decoders' "
            "guesses if you have any."
        )

    def work_left(self) -> str:
        return contest_status(self.settings)

    def require_own(self) -> None:
        internal.earlier_provenance(Path(self.settings.output))  # It raises for another's file.

    def estimate_bytes(self, size: internal.StudySize) -> int:
        opponents, _ = internal.estimate_opponents(self.settings.peer, size)
        return opponents + _BYTES_PER_EXAMPLE * size.examples


contest = kit.as_function(Contest, "contest", ContestPlan)
