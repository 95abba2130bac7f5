"""The targets that need no labelling, since they follow from what the model went on to write."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import groupby
from typing import Any, NamedTuple

import regex

from psc_core import Example, PscError, internal, kit
from psc_maps.forecasts.grading.grader import Grader
from psc_maps.forecasts.labels import require_label

NAMES = ("remaining", "last", "kind", "matches:REGEX", "correct:LABEL")
RESPONSE_END = "the end of the response"
_SECTION_END = "the end of the section"


@dataclass(frozen=True, kw_only=True)
class Future:
    """What follows one boundary, as far as it was written."""

    text: str
    """The response, from its first boundary on."""
    seen: int
    """How many of its characters come before this boundary."""
    unit: str
    """The unit that follows the boundary."""
    index: int
    """The index of that unit in its document."""
    last: bool
    """Whether no other unit of the section was written."""
    section_tokens: int
    """How many tokens follow, up to the end of the section's last unit."""
    tokens: int
    """How many tokens follow, up to the end of the response."""
    closed: bool
    """Whether the section really ended, and was not cut off."""
    finished: bool
    """Whether the response really ended."""
    answer: str | None
    """The response without its reasoning. None if it was cut off."""
    labels: Mapping[str, Any]


class Outcome(NamedTuple):
    """A target's value at one boundary."""

    value: Any
    """None if the response was cut off before the value was known."""
    ahead: float | None = None
    """How many tokens after the boundary the target's event lies, if it has one."""


def _no_remarks() -> list[str]:
    return []


@dataclass(frozen=True)
class BuiltIn:
    """A target that is measured on what follows a boundary."""

    measure: Callable[[Future], Outcome]
    event: str
    """What an outcome's tokens `ahead` are counted to, in words."""
    label: str | None = None
    """The label of gold answers that it needs, as the user named it."""
    remarks: Callable[[], list[str]] = _no_remarks
    """What the user should know of the values that have been measured."""


def built_in(target: str) -> BuiltIn | None:
    """Return the built-in target of this name, or None if there is none."""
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
    value = future.section_tokens if future.closed else None
    return Outcome(value, future.section_tokens)


def _last(future: Future) -> Outcome:
    if not future.last:
        return Outcome(False)
    value = True if future.closed else None
    return Outcome(value, future.section_tokens)


def _kind(future: Future) -> Outcome:
    return Outcome(internal.kind_of(future.unit, future.index))


def _matches(pattern: regex.Pattern[str], future: Future) -> Outcome:
    coming = future.text[future.seen :]
    match = pattern.search(coming)
    if match:
        # The match's place in tokens is estimated from its place in characters.
        return Outcome(True, round(future.tokens * match.start() / max(1, len(coming))))
    more_text_could_match = not future.finished and pattern.search(coming, partial=True)
    return Outcome(None if more_text_could_match else False)


def _correct(grader: Grader, label: str, future: Future) -> Outcome:
    if future.answer is None:
        return Outcome(None)
    gold = future.labels[require_label(label, future.labels)]
    grade = grader.grade(gold, future.answer)
    if grade is None:
        return Outcome(None)
    return Outcome(grade, future.tokens)


def answer_text(text: str, sections: Sequence[kit.Section]) -> str | None:
    """Return the text of a response that is graded, or None if its reasoning never closes."""
    if sections[-1].name == "reasoning":
        return None
    answers = [section for section in sections if section.name == "answer"]
    return "\n\n".join(text[section.start : section.end] for section in answers)


def futures(examples: Sequence[Example]) -> Iterator[Future]:
    """Yield the future of each example. They must be all those of one document, in order."""
    first = examples[0]
    finished = bool(first.finished)
    response = first.text[first.seen :]
    answer = answer_text(first.text, first.sections) if finished else None
    for section, members in groupby(examples, lambda example: example.section):
        of_section = list(members)
        last_of_section = of_section[-1]
        another_section_follows = last_of_section is not examples[-1]
        # A store of the reasoning alone has no example of the answer that follows.
        reasoning_closes = section == "reasoning" and first.sections[-1].name == "answer"
        for example in of_section:
            yield Future(
                text=response,
                seen=example.seen - first.seen,
                unit=example.reference,
                index=example.paragraph,
                last=example is last_of_section,
                section_tokens=last_of_section.end - example.position - 1,
                tokens=len(example.tokens) - example.position - 1,
                closed=finished or another_section_follows or reasoning_closes,
                finished=finished,
                answer=answer,
                labels=example.labels,
            )
