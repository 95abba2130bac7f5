"""Shows each stage the labels of a study's text, before any time is spent on that text."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from psc_cli.study.built_in_prompts import built_in_prompts
from psc_cli.study.file import BUILT_IN, Study
from psc_cli.study.run_steps import Run
from psc_core import internal

_NOT_LABELS = ("id", "prompt", "messages")


@dataclass(frozen=True)
class _SourceLabels:
    """The labels of each row of the prompts or the corpus. The table is read on every pass."""

    study: Study
    column: str
    limit: int | None

    def __iter__(self) -> Iterator[internal.Row]:
        return islice(self._rows(), self.limit)

    def _rows(self) -> Iterator[internal.Row]:
        if self.study.prompts in BUILT_IN:
            for row in built_in_prompts(str(self.study.prompts)):
                yield {key: value for key, value in row.items() if key not in _NOT_LABELS}
            return
        path = self.study.corpus or str(self.study.prompts)
        for documents in internal.Corpus(path, self.column, prompts=not self.study.corpus):
            yield documents[-1].labels


def check_labels(run: Run) -> None:
    """Let the steps of a run refuse the labels of its prompts or its corpus."""
    if run.study.corpus:
        labels = _SourceLabels(run.study, run.capture.settings.column, limit=None)
    elif run.study.prompts:
        generate = run.writing[-1].settings
        labels = _SourceLabels(run.study, generate.column, generate.limit)
    else:
        return  # Chunks of text have no labels.
    store_of_run = Path(run.capture.settings.output).resolve()
    for step in run.steps:
        store = step.settings.flags().get("store")
        reads_another_store = store is not None and Path(store).resolve() != store_of_run
        if not reads_another_store:
            step.plan.check_labels(labels)
