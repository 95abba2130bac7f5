"""Divides what a rollout wrote into the store's units."""

from collections.abc import Sequence
from dataclasses import dataclass

from psc_core import Example, internal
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
        text = self.builder.text_of(tokens)
        ends = self.builder.token_ends(tokens)
        pieces = self._draft(example, inserted).pieces(text, ends, over=True)
        return [text[piece.start : piece.end] for piece in pieces]

    def replacement(self, example: Example, tokens: Sequence[int]) -> Replacement | None:
        """Return a rollout's first unit, if more could follow it, as more follows the true one."""
        text = self.builder.text_of(tokens)
        ends = self.builder.token_ends(tokens)
        pieces = list(self._draft(example).pieces(text, ends))
        if not pieces or not pieces[0].whole or pieces[0].section != example.section:
            return None
        length = internal.tokens_before(pieces[1], ends) if len(pieces) > 1 else len(tokens)
        if not length:
            return None
        return Replacement(text[pieces[0].start : pieces[0].end], list(tokens[:length]))

    def _draft(self, example: Example, inserted: str = "") -> internal.Draft:
        markers = self.builder.markers
        opening = markers.open if example.section == "reasoning" else ""
        return internal.Draft(opening + inserted, self.builder.division, markers)
