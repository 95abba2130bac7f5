"""Divides what a rollout wrote into the store's units."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from psc_core import Example, Generation
from psc_maps.outcomes.rollout_future import FutureBuilder


@dataclass(frozen=True)
class Replacement:
    """A unit that can stand in the place of the true one."""

    unit: str
    tokens: list[int]
    """From the boundary up to the boundary of the unit after it."""


@dataclass(frozen=True)
class RolloutUnits:
    """Cuts the tokens of rollouts into units, as their store cuts its responses."""

    builder: FutureBuilder

    def texts(self, example: Example, tokens: Sequence[int], inserted: str = "") -> list[str]:
        """Return the units of a rollout from a boundary, or from what was inserted there."""
        whole = self.builder.build(example, Generation("", list(tokens), finished=True))
        future = replace(whole, preceding=inserted)
        return [future.text[unit.start : unit.end] for unit in future.units]

    def replacement(self, example: Example, tokens: Sequence[int]) -> Replacement | None:
        """Return a rollout's first unit, if more could follow it, as more follows the true one."""
        future = self.builder.build(example, Generation("", list(tokens), finished=False))
        units = future.units
        if not units or not units[0].whole or units[0].section != example.section:
            return None
        length = future.tokens_before(units[1].start) if len(units) > 1 else len(tokens)
        if not length:
            return None
        return Replacement(future.unit, list(tokens[:length]))
