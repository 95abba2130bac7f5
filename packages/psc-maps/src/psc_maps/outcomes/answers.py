"""The outcomes that are read from a response's final answer."""

from psc_core import Future, Outcome
from psc_maps.outcomes.grading.grader import Grader


class Correct(Outcome):
    """Whether the response gives the gold answer that a label holds."""

    scope = "response"
    label: str

    def __init__(self, label: str) -> None:
        self.label = label
        self._grader = Grader()

    def read(self, future: Future) -> bool | None:
        gold = future.labels[self.label]
        return self._grader.grade(gold, future.answer, cut_off=not future.finished)

    def remarks(self) -> list[str]:
        return self._grader.remarks()
