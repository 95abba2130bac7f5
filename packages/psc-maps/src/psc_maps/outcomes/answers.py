"""The outcomes that are read from a response's final answer."""

from psc_core import Future, Outcome
from psc_maps.outcomes.grading.final_answer import final_answer
from psc_maps.outcomes.grading.grader import Grader


class Answer(Outcome):
    """The response's final answer, in the spelling that all equivalent answers share."""

    scope = "response"

    def read(self, future: Future) -> str:
        return final_answer(future.answer, future.prompt)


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
