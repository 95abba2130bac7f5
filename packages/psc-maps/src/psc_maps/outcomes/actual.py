"""The outcome that each boundary of a stored response really had, and the units that settle it."""

from collections.abc import Sequence
from itertools import zip_longest
from typing import NamedTuple

from psc_core import Example, Future, internal
from psc_maps.outcomes.named import NamedOutcome
from psc_maps.outcomes.stored_future import stored_futures


class Actual(NamedTuple):
    """What really followed one boundary."""

    outcome: str
    """The outcome, spelt as the tables hold it."""
    settles: bool
    """Whether the next unit decides the outcome, so that a later boundary asks anew."""


def actual_outcomes(outcome: NamedOutcome, examples: Sequence[Example]) -> list[Actual]:
    """Return what followed each example. They must be all those of one document, in order."""
    futures = list(stored_futures(examples))
    if outcome.scope == "response":
        spelling = outcome.spell(futures[0])
        before_last = [Actual(spelling, settles=False)] * (len(examples) - 1)
        return [*before_last, Actual(spelling, settles=_ends_response(examples[-1]))]

    events = [outcome.tokens_to_event(future) for future in futures]
    spellings = [
        _spell(outcome, future, event) for future, event in zip(futures, events, strict=True)
    ]
    merged = outcome.merge(spellings)
    spellings = [merged[spelling] for spelling in spellings]
    if outcome.is_asked_anew:
        return [Actual(spelling, settles=spelling != internal.UNFINISHED) for spelling in spellings]

    actuals = []
    for index, (example, following) in enumerate(zip_longest(examples, examples[1:])):
        if following is None:
            tokens_of_unit = example.end - example.position - 1
            settles = _ends_response(example)
        else:
            tokens_of_unit = following.position - example.position
            settles = spellings[index + 1] != spellings[index]
        event = events[index]
        holds_event = event is not None and event < tokens_of_unit
        actuals.append(Actual(spellings[index], settles or holds_event))
    return actuals


def _spell(outcome: NamedOutcome, future: Future, tokens_to_event: float | None) -> str:
    """Spell an outcome. One that was decided before the response was cut off keeps its value."""
    is_decided = tokens_to_event is not None or (outcome.declared.is_local and future.unit_ends)
    if is_decided:
        return outcome.spell_value(outcome.read(future))
    return outcome.spell(future)


def _ends_response(last: Example) -> bool:
    """Return whether a document's last stored unit is the last of a finished response."""
    later_texts = [
        last.text[section.start : section.end]
        for section in last.sections
        if section.start > last.seen and section.name != last.section
    ]
    return bool(last.finished) and not any(text.strip() for text in later_texts)
