"""What every chapter offers to the terminal, the page and a notebook."""

from abc import ABC, abstractmethod
from typing import NamedTuple

from psc_core.internal import Row, print_prose
from psc_eval.findings.run_results import RunResults
from psc_eval.report.tables import Table
from psc_eval.report.verdict_lines import VerdictLine
from psc_eval.report.wording import model_name

WHAT_WAS_TESTED = "What was tested?"


class Answer(NamedTuple):
    question: str
    text: str
    """Names stand in backticks."""


class ChapterSection(NamedTuple):
    """A part of a chapter that the page sets before the transcripts, under a title of its own."""

    title: str
    answers: list[Answer]
    files: list[str]
    """The names of the chapter's figures and tables that stand in it."""


class Chapter(ABC):
    is_ranking = False
    """Whether its page opens on the transcripts, and gives the numbers after them."""

    def __init__(self, results: RunResults) -> None:
        self.results = results

    @property
    def file_prefix(self) -> str:
        """What the names of its figures' and tables' files start with."""
        return self.results.run

    @property
    @abstractmethod
    def topic(self) -> str:
        """What it is about, in a few words for a page's title or a link."""

    @property
    def subtitle(self) -> str:
        parts = [model_name(self.results.model)] if self.results.model else []
        if self.results.run != "default":
            parts.append(f"run {self.results.run}")
        return " \u00b7 ".join(parts)

    @property
    def warnings(self) -> list[str]:
        return self.results.warnings

    @property
    def opening_figures(self) -> int:
        """How many of its figures stand beside the answers."""
        return 1

    @abstractmethod
    def answers(self) -> list[Answer]:
        """Return its questions with their answers. The first question is the chapter's title."""

    @abstractmethod
    def tables(self) -> list[Table]:
        """Return its tables. The first stands beside the answers."""

    def verdicts(self) -> list[VerdictLine]:
        """Return its findings in a line each, which the page sets before all else."""
        return []

    def section(self) -> ChapterSection | None:
        return None

    def transcripts(self, budget: int) -> Row | None:
        """Return what the page's viewer shows, in about `budget` bytes."""
        return None

    @property
    def printed_warnings(self) -> list[str]:
        return self.warnings

    def printed_tables(self, brief: bool) -> list[Table]:
        return self.tables()[:1]

    def print(self, brief: bool) -> None:
        for question, text in self.answers():
            print_prose(text, question)
        for warning in self.printed_warnings:
            print_prose(warning, "Warning:")
        for table in self.printed_tables(brief):
            table.print()


def answered(*pairs: tuple[str, str]) -> list[Answer]:
    """Return the questions whose answer is not empty."""
    return [Answer(question, text) for question, text in pairs if text]
