"""Shows each stage the labels of a study's text, before any time is spent on that text."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from psc_cli.study.built_in_prompts import built_in_prompts
from psc_cli.study.file import BUILT_IN, Study
from psc_cli.study.steps import Step
from psc_core import kit


@dataclass(frozen=True)
class _SourceLabels:
    """A mapping for each row of the prompts or the corpus. The table is read on every pass."""

    study: Study
    column: str
    limit: int | None

    def __iter__(self) -> Iterator[kit.Row]:
        return islice(self._rows(), self.limit)

    def _rows(self) -> Iterator[kit.Row]:
        if self.study.prompts in BUILT_IN:
            for row in built_in_prompts(str(self.study.prompts)):
                yield {key: value for key, value in row.items() if key not in ("id", "prompt")}
            return
        path = self.study.corpus or str(self.study.prompts)
        for documents in kit.Corpus(path, self.column, prompts=not self.study.corpus):
            yield documents[-1].labels


def check_labels(study: Study, steps: Sequence[Step]) -> None:
    """Let the steps of one run refuse its labels. Chunks of text bring none."""
    if not (study.corpus or study.prompts):
        return
    source = steps[0].stage
    labels = _SourceLabels(study, source.column, getattr(source, "limit", None))
    capture = next(step.stage for step in steps if step.name == "capture")
    for step in steps:
        store = getattr(step.stage, "store", capture.output)
        if Path(store).resolve() == Path(capture.output).resolve():
            step.stage.check_labels(labels)
