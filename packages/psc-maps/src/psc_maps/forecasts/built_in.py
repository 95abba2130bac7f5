"""The targets that need no labelling, since they follow from what the model went on to write."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import groupby
from typing import Any

import regex

from psc_core import Example, PscError, kit
from psc_maps.forecasts.grading.grader import Grader
from psc_maps.forecasts.labels import require_label

NAMES = ("remaining", "last", "kind", "matches:REGEX", "correct:LABEL")
RESPONSE_END, _SECTION_END = "the end of the response", "the end of the section"


@dataclass(frozen=True, kw_only=True)
class Future:
    """What follows one boundary, as far as it was written."""

    text: str
    """The response, from its first boundary on."""
    seen: int
    """How many of its characters come before this boundary."""
    unit: str
    index: int
    """The unit's, in its document."""
    last: bool
    """Whether no other unit of the section was written."""
    section_tokens: int
    tokens: int
    """To the end of the section's last unit, and to the end of the response."""
    closed: bool
    finished: bool
    """Whether the section, and the response, really ended there."""
    answer: str | None
    """The response without its reasoning. None if it was cut off."""
    labels: Mapping[str, Any]


Outcome = tuple[Any, float | None]
"""A target's value, if it is known, and how many tokens ahead its event lies, if there is one."""


@dataclass(frozen=True)
class BuiltIn:
    measure: Callable[[Future], Outcome]
    event: str
    label: str | None = None
    """The label of gold answers that it needs, as the user named it."""
    remarks: Callable[[], list[str]] = list
    """What the user should know of the values that have been measured."""


def built_in(target: str) -> BuiltIn | None:
    name, colon, argument = target.partition(":")
    if name == "matches" and colon:
        try:
            return BuiltIn(partial(_matches, regex.compile(argument)), "the match")
        except regex.error as error:
            raise PscError(f"In --target {target}, the regular expression has: {error}.") from None
    if name == "correct" and colon:
        grader = Grader()
        return BuiltIn(partial(_correct, grader, argument), RESPONSE_END, argument, grader.remarks)
    return {
        "remaining": BuiltIn(_remaining, _SECTION_END),
        "last": BuiltIn(_last, _SECTION_END),
        "kind": BuiltIn(_kind, RESPONSE_END),
    }.get(target)


def _remaining(future: Future) -> Outcome:
    return future.section_tokens if future.closed else None, future.section_tokens


def _last(future: Future) -> Outcome:
    if not future.last:
        return False, None
    return future.closed or None, future.section_tokens


def _kind(future: Future) -> Outcome:
    return kit.kind_of(future.unit, future.index), None


def _matches(pattern: Any, future: Future) -> Outcome:
    coming = future.text[future.seen :]
    if match := pattern.search(coming):
        return True, round(future.tokens * match.start() / max(1, len(coming)))
    # In a response that was cut off, it is unknown as long as more text could still match.
    return False if future.finished or not pattern.search(coming, partial=True) else None, None


def _correct(grader: Grader, label: str, future: Future) -> Outcome:
    if future.answer is None:
        return None, None
    gold = future.labels[require_label(label, future.labels)]
    grade = grader.grade(gold, future.answer)
    return grade, None if grade is None else future.tokens


def answer_text(text: str, sections: Sequence[kit.Section]) -> str | None:
    """The text of a response that is graded, or None if its reasoning never closes."""
    if sections[-1].name == "reasoning":
        return None
    answers = [section for section in sections if section.name == "answer"]
    return "\n\n".join(text[section.start : section.end] for section in answers)


def futures(rows: Sequence[Example]) -> Iterator[Future]:
    """For each of one document's examples, as `Store.examples` gives them."""
    start, finished = rows[0].seen, bool(rows[0].finished)
    text = rows[0].text[start:]
    sections = rows[0].sections
    answer = answer_text(rows[0].text, sections) if finished else None
    for section, members in groupby(rows, lambda row: row.section):
        section_rows = list(members)
        final = section_rows[-1]
        reasoning_closes = section == "reasoning" and sections[-1].name == "answer"
        closed = final is not rows[-1] or reasoning_closes
        for row in section_rows:
            yield Future(
                text=text,
                seen=row.seen - start,
                unit=row.reference,
                index=row.paragraph,
                last=row is final,
                section_tokens=final.end - row.position - 1,
                tokens=len(row.tokens) - row.position - 1,
                closed=closed or finished,
                finished=finished,
                answer=answer,
                labels=row.labels,
            )
