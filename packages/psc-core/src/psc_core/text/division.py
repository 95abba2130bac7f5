"""How responses are divided into units, and where a unit that is being written ends."""

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

from psc_core.base.errors import PscError
from psc_core.text.markers import Markers
from psc_core.text.sections import Section, find_sections
from psc_core.text.unit import Unit


class Piece(NamedTuple):
    """One unit, in characters."""

    section: str
    start: int
    end: int
    whole: bool
    """Whether it is known to have ended, even if the text was cut off."""


@dataclass(frozen=True)
class Division:
    """The unit and the section that are studied, as `psc capture` takes them."""

    unit: str = "paragraph"
    section: str = "answer"
    markers: str | None = None
    """Such as `<think>...</think>`. By default, those of the model's template."""

    @property
    def splitter(self) -> Unit:
        return _load_unit(self.unit)

    @property
    def noun(self) -> str:
        """What a message calls one unit."""
        return self.unit if ":" not in self.unit else "unit"

    def markers_or(self, usual: Markers) -> Markers:
        return Markers.parse(self.markers) if self.markers else usual

    def pieces(
        self, text: str, ends: Sequence[int], sections: Sequence[Section]
    ) -> Iterator[Piece]:
        """The units of the chosen section. Together they hold each of its characters once."""
        for section in sections:
            if self.section in (section.name, "all"):
                yield from self._cut(text, ends, section, closed=section is not sections[-1])

    def first(self, text: str, ends: Sequence[int], markers: Markers) -> Piece | None:
        """The first unit of a guess, in whichever section."""
        sections = find_sections(text, 0, self.markers_or(markers))
        closed = (section is not sections[-1] for section in sections)
        found = (self._cut(text, ends, *pair) for pair in zip(sections, closed, strict=True))
        return next((piece for pieces in found for piece in pieces), None)

    def _cut(self, text: str, ends: Sequence[int], section: Section, closed: bool) -> list[Piece]:
        body = text[section.start : section.end].lstrip()
        start, unit = section.end - len(body), self.splitter
        inside = ends[bisect_right(ends, start) : bisect_right(ends, section.end)]
        given = unit.cuts(body, [end - start for end in inside])
        cuts = sorted({cut for cut in given if 0 < cut <= len(body)})
        pieces: list[Piece] = []
        for first, last in zip([0, *cuts], [*cuts, len(body)], strict=True):
            own, whole = body[first:last], closed or (bool(cuts) and last <= cuts[-1])
            if unit.stripped:
                first, last = last - len(own.lstrip()), first + len(own.rstrip())
            if own.strip():
                pieces.append(Piece(section.name, start + first, start + last, whole))
            elif pieces and not unit.stripped:
                pieces[-1] = pieces[-1]._replace(end=start + last)
        return pieces


@cache
def _load_unit(spelling: str) -> Unit:
    """What follows a colon, as in `tokens:16`, is the first option of the unit's factory."""
    from psc_core.registry.recipes import Recipe, option_parameters

    name, colon, argument = spelling.partition(":")
    first = next(iter(option_parameters("unit", name).values()), None)
    if colon and not first:
        raise PscError(f"The unit {name!r} takes nothing after a colon.")
    if first and not colon and first.default is first.empty:
        raise PscError(
            f"The unit {name!r} needs its {first.name}: write {name}:{first.name.upper()}."
        )
    return Recipe.of("unit", name, {first.name: argument} if first and colon else {}).build()
