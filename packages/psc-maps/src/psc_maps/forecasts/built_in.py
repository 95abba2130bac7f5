"""The targets that need no labelling, since they follow from what the model went on to write."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import groupby
from typing import Any, NamedTuple

from psc_core import Example, internal, kit
from psc_maps.forecasts.grading.grader import Grader
from psc_maps.forecasts.labels import require_label
from psc_maps.forecasts.matching import Pattern
from psc_maps.forecasts.token_places import TokenPlaces

NAMES = ("remaining", "last", "kind", "matches:REGEX", "correct:LABEL")
RESPONSE_END = "the end of the response"
_SECTION_END = "the end of the section"
_TOKENS_OF_ANY_HEADING = 64


@dataclass(frozen=True, kw_only=True)
class Future:
    """What follows one boundary, as far as it was written."""

    text: str
    places: TokenPlaces
    """Where the tokens of `text` end."""
    tokens_read: int
    """How many of those tokens come before the boundary."""
    horizon: int | None
    """How many tokens a target may look ahead. A text that was cut off must have that many."""
    unit: str
    """The unit that follows the boundary."""
    unit_tokens: int
    index: int
    """The index of that unit in its document."""
    last: bool
    """Whether no other unit of the section was written."""
    section_tokens: int
    """How many tokens follow, up to the end of the section's last unit."""
    closed: bool
    """Whether the section really ended, and was not cut off."""
    finished: bool
    """Whether the response really ended."""
    answer: str
    """The response without its reasoning."""
    labels: Mapping[str, Any]

    @property
    def tokens(self) -> int:
        """How many tokens follow, up to the end of the response."""
        return self.places.total - self.tokens_read

    def is_in_view(self, tokens: int) -> bool:
        """Return whether an end after so many tokens is seen: it takes one more to show it."""
        return self.horizon is None or tokens < self.horizon


class Outcome(NamedTuple):
    """A target's value at one boundary."""

    value: Any
    """None if it is missing."""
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
    decided_within: int | None = None
    """How many tokens always decide it, if a few do. A longer horizon would only lose data."""
    nears_with_position: bool = False
    """Whether a horizon lets the position alone forecast it, as an event comes into view."""


def built_in(target: str) -> BuiltIn | None:
    """Return the built-in target of this name, or None if there is none."""
    name, colon, argument = target.partition(":")
    if name == "matches" and colon:
        pattern = Pattern(argument)
        return BuiltIn(
            partial(_matches, pattern),
            "the match",
            decided_within=pattern.decided_within,
            nears_with_position=pattern.decided_within is None,
        )
    if name == "correct" and colon:
        grader = Grader()
        return BuiltIn(partial(_correct, grader, argument), RESPONSE_END, argument, grader.remarks)
    return {
        "remaining": BuiltIn(_remaining, _SECTION_END),
        "last": BuiltIn(_last, _SECTION_END),
        "kind": BuiltIn(_kind, RESPONSE_END, decided_within=_TOKENS_OF_ANY_HEADING),
    }.get(target)


def _section_ends_in_view(future: Future) -> bool:
    return future.closed and future.is_in_view(future.section_tokens)


def _remaining(future: Future) -> Outcome:
    if _section_ends_in_view(future):
        return Outcome(future.section_tokens, future.section_tokens)
    return Outcome(future.horizon, future.horizon)


def _last(future: Future) -> Outcome:
    if future.last and _section_ends_in_view(future):
        return Outcome(True, future.section_tokens)
    return Outcome(False)


def _kind(future: Future) -> Outcome:
    # The start of a long unit may look like a heading.
    if future.index and not future.is_in_view(future.unit_tokens):
        return Outcome("body")
    return Outcome(internal.kind_of(future.unit, future.index))


def _matches(pattern: Pattern, future: Future) -> Outcome:
    start = future.places.characters_of(future.tokens_read)
    ends_in_view = future.finished and future.is_in_view(future.tokens)
    end = len(future.text)
    if future.horizon and not ends_in_view:
        end = future.places.characters_of(future.tokens_read + future.horizon)
    match_start = pattern.first_match(future.text[start:end], goes_on=not ends_in_view)
    if match_start is None:
        return Outcome(False)
    return Outcome(True, future.places.tokens_before(start + match_start) - future.tokens_read)


def _correct(grader: Grader, label: str, future: Future) -> Outcome:
    gold = future.labels[require_label(label, future.labels)]
    grade = grader.grade(gold, future.answer, cut_off=not future.finished)
    if grade is None:
        return Outcome(None)
    return Outcome(grade, future.tokens if future.finished else None)


def answer_text(text: str, sections: Sequence[kit.Section]) -> str:
    """Return the text of a response that is graded: all but its reasoning."""
    answers = [section for section in sections if section.name == "answer"]
    return "\n\n".join(text[section.start : section.end] for section in answers)


def futures(examples: Sequence[Example], horizon: int | None = None) -> Iterator[Future]:
    """Yield the future of each example. They must be all those of one document, in order."""
    first = examples[0]
    finished = bool(first.finished)
    places = TokenPlaces.of_document(examples)
    answer = answer_text(first.text, first.sections)
    for section, members in groupby(examples, lambda example: example.section):
        of_section = list(members)
        last_of_section = of_section[-1]
        another_section_follows = last_of_section is not examples[-1]
        # A store of the reasoning alone has no example of the answer that follows.
        reasoning_closes = section == "reasoning" and first.sections[-1].name == "answer"
        closed = finished or another_section_follows or reasoning_closes
        for example in of_section:
            tokens_read = example.position + 1
            yield Future(
                text=first.text,
                places=places,
                tokens_read=tokens_read,
                horizon=horizon,
                unit=example.reference,
                unit_tokens=example.end - tokens_read,
                index=example.paragraph,
                last=example is last_of_section,
                section_tokens=last_of_section.end - tokens_read,
                closed=closed and not last_of_section.cut_unit,
                finished=finished,
                answer=answer,
                labels=example.labels,
            )
