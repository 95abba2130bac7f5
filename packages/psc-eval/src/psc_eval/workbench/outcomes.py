"""The outcomes that the page may choose from, and how `psc resample` would spell each choice."""

from dataclasses import dataclass

from psc_core import Overview, PscError
from psc_eval.report.bands import TRUTH_VALUES
from psc_eval.workbench.bodies import OutcomeChoice


@dataclass(frozen=True)
class _Outcome:
    name: str
    help: str
    spelling: str
    """All of it, or what comes before the argument."""
    argument: str | None = None
    """What the user has to type, if anything."""
    legend: str | None = None
    """What stands over its bands, with {} for the argument. By default that is its name."""


_BUILT_IN = {
    "answer": _Outcome(
        "final answer", "The final answer, with equivalent ones put together.", "answer"
    ),
    "mentions:WORDS": _Outcome(
        "words",
        "Whether the rest of the response has these words, in capitals or not.",
        "mentions:",
        "words to look for",
        legend="\u201c{}\u201d in the rest",
    ),
    "matches:REGEX": _Outcome(
        "pattern",
        "Whether the rest of the response matches.",
        "matches:",
        "a regular expression",
        legend="the pattern \u201c{}\u201d in the rest",
    ),
    "next": _Outcome("next {noun}", "Only the text of the next {noun}.", "next"),
}
_CORRECT = _Outcome(
    "right answer",
    "Whether the answer is the one in a transcript's label.",
    "correct:",
    "the label's name",
    legend="the answer against \u201c{}\u201d",
)


class Outcomes:
    """A plugin's outcome is on offer only if it takes no argument, which might be a path."""

    def __init__(self, overview: Overview, has_labels: bool) -> None:
        self._noun = overview.noun
        self._outcomes: list[_Outcome] = []
        for facts in overview.outcomes:
            if facts.usage in _BUILT_IN:
                self._outcomes.append(_BUILT_IN[facts.usage])
            elif facts.usage == "correct:LABEL" and has_labels:
                self._outcomes.append(_CORRECT)
            elif ":" not in facts.usage:
                self._outcomes.append(_Outcome(facts.usage, facts.help, facts.usage))

    def view(self) -> list[dict[str, int | str | None]]:
        return [
            {
                "id": place,
                "name": outcome.name.replace("{noun}", self._noun),
                "help": outcome.help.replace("{noun}", self._noun),
                "argument": outcome.argument,
                "legend": (outcome.legend or outcome.name).replace("{noun}", self._noun),
            }
            for place, outcome in enumerate(self._outcomes)
        ]

    def spell(self, choice: OutcomeChoice) -> str:
        """Return a choice as an `Explorer` takes it."""
        if choice.id >= len(self._outcomes):
            advice = "" if self._outcomes else " Rollouts need psc-maps, which is not installed."
            raise PscError(f"There is no such outcome.{advice}")
        outcome = self._outcomes[choice.id]
        if outcome.argument is None:
            return outcome.spelling
        if not choice.argument:
            raise PscError(f"This outcome needs {outcome.argument}.")
        return outcome.spelling + choice.argument

    def choice_of(self, spelling: str) -> dict[str, int | str | None] | None:
        """Return the choice that is spelt so, if there is one."""
        for place, outcome in enumerate(self._outcomes):
            if outcome.argument is None and spelling == outcome.spelling:
                return {"id": place, "argument": None}
            if outcome.argument and spelling.startswith(outcome.spelling):
                argument = spelling.removeprefix(outcome.spelling)
                return {"id": place, "argument": argument}
        return None


def value_in_words(spelling: str, value: str) -> str:
    """Return an outcome's value as the report names it, such as "a match" for true."""
    return TRUTH_VALUES.get(spelling.partition(":")[0], {}).get(value, value)
