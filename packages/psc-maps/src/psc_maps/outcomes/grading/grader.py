"""Grades responses against one label of gold answers, and checks that label beforehand."""

from collections.abc import Iterable, Mapping
from typing import Any

from psc_core import PscError, internal
from psc_maps.outcomes.grading.gold import UnreadableGoldError, read_gold
from psc_maps.outcomes.grading.math_process import TIME_LIMIT, UndecidedError
from psc_maps.outcomes.grading.statements import marked_in_full, with_plain_signs

_MOST_UNREADABLE = 0.05
"""The share of gold answers that may be left out. With more, the label is refused."""


class Grader:
    """Grades responses. It keeps the last grade, since a response's examples come in a row."""

    def __init__(self) -> None:
        self._last_graded: tuple[Any, str, bool] | None = None
        self._last_grade: bool | None = None
        self._undecided = 0

    def grade(self, gold: Any, answer: str, cut_off: bool = False) -> bool | None:
        """Return whether the answer is right, or None if the gold is missing or time runs out.

        An answer that was `cut_off` is right only by what it has marked in full.
        """
        if (gold, answer, cut_off) != self._last_graded:
            graded = with_plain_signs(answer)
            self._last_grade = self._grade(gold, marked_in_full(graded) if cut_off else graded)
            self._last_graded = gold, answer, cut_off
        return self._last_grade

    def _grade(self, gold: Any, answer: str) -> bool | None:
        try:
            checks = read_gold(gold)
            return any(check(answer) for check in checks) if checks else None
        except UnreadableGoldError:
            return None
        except UndecidedError:
            self._undecided += 1
            return None

    def remarks(self) -> list[str]:
        if not self._undecided:
            return []
        return [
            f"math-verify could not grade {self._undecided:,} of the responses within "
            f"{TIME_LIMIT:g} seconds each, so their label counts as missing."
        ]


def has_gold(gold: Any) -> bool:
    try:
        return bool(read_gold(gold))
    except UnreadableGoldError:
        return False


def check_gold(label: str, rows: Iterable[Mapping[str, Any]]) -> list[str]:
    """Refuse a label that does not hold gold answers. Return remarks on the few that are not."""
    readable = 0
    unreadable = []
    all_are_indices = True
    for row in rows:
        try:
            if not read_gold(row.get(label)):
                continue
        except UnreadableGoldError:
            unreadable.append(row[label])
            continue
        readable += 1
        all_are_indices = all_are_indices and _is_index_of_a_choice(row[label], row)

    total = readable + len(unreadable)
    if not total:
        raise PscError(f"correct:{label} needs gold answers, and the label {label!r} is empty.")
    if unreadable:
        fault = (
            f"No gold answer can be read from {len(unreadable):,} of the {total:,} values of "
            f"{label!r}, such as {str(unreadable[0])[:60]!r}."
        )
        if len(unreadable) > _MOST_UNREADABLE * total:
            raise PscError(
                f"{fault}\nGive the answer alone, a list of aliases, or a solution that ends in "
                "\\boxed{ANSWER} or #### ANSWER."
            )
        return [f"{fault} They count as missing."]
    if all_are_indices:
        raise PscError(
            f"The label {label!r} holds the numbers of choices, and not answers.\n"
            "Give each right choice as the prompt names it: by its letter, or by its text."
        )
    return []


def _is_index_of_a_choice(gold: Any, row: Mapping[str, Any]) -> bool:
    """Return whether the gold is an index into the choices, which may count from 0 or from 1."""
    choices = row.get("choices") or row.get("options")
    if not (isinstance(choices, list) and type(gold) is int):
        return False
    is_a_choice = internal.label_key(gold) in map(internal.label_key, choices)
    return 0 <= gold <= len(choices) and not is_a_choice
