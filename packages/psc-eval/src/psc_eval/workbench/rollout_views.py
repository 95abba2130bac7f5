"""What the page asks for only when it is looked at: a boundary's rollouts, and their shifts."""

from typing import Any

from psc_core import compare_rollouts
from psc_eval.workbench.board import Card
from psc_eval.workbench.outcomes import value_in_words

Place = tuple[Card, int]
"""A branch, and the unit that follows one of its boundaries."""


def samples_view(card: Card, unit: int, outcome: str) -> dict[str, Any]:
    card.require_unit(unit)
    drawn = card.picture.rollouts.get((unit, outcome))
    rollouts = [
        sample.model_dump() | {"outcome": value_in_words(outcome, sample.outcome)}
        for sample in (drawn.samples if drawn else [])
    ]
    return {"rollouts": rollouts}


def shifts_view(before: Place, after: Place, outcome: str) -> dict[str, Any]:
    """Return how each outcome's share differs between two boundaries, if both have rollouts."""
    first, second = (card.picture.rollouts.get((unit, outcome)) for card, unit in (before, after))
    if not (first and second and first.shares and second.shares):
        return {"shifts": []}
    shifts = [
        {
            "name": value_in_words(outcome, shift.outcome),
            "counts": shift.counts,
            "value": shift.difference,
            "low": shift.low,
            "high": shift.high,
        }
        for shift in compare_rollouts(first, second)
    ]
    return {"shifts": shifts}
