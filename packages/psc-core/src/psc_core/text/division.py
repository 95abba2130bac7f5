"""How responses are divided into units, and where a unit that is being written ends."""

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache
from itertools import pairwise
from typing import NamedTuple

from psc_core.registry.recipes import Recipe
from psc_core.text.calls import CallFormat, ToolCall, find_layout
from psc_core.text.markers import Markers
from psc_core.text.sections import Section, find_sections
from psc_core.text.unit import Unit


class Piece(NamedTuple):
    """Where one unit stands in a text, in characters."""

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
        self,
        text: str,
        ends: Sequence[int],
        sections: Sequence[Section],
        calls: Sequence[ToolCall] = (),
    ) -> Iterator[Piece]:
        """The units of the chosen section. Together they hold each of its characters once."""
        for section in sections:
            if self.section in (section.name, "all"):
                closed = section is not sections[-1]
                yield from self._cut_around_calls(text, ends, section, calls, closed)

    def first(
        self,
        text: str,
        ends: Sequence[int],
        markers: Markers,
        call_format: CallFormat | None = None,
        over: bool = True,
    ) -> Piece | None:
        """The first unit of a guess, in whichever section. Unless it is `over`, more may follow."""
        markers = self.markers_or(markers)
        if call_format and not over and self.splitter.breaks_at_calls:
            text = call_format.without_begun_call(text, markers)
        sections = find_sections(text, 0, markers)
        sections, calls = find_layout(text, sections, markers, call_format, over)
        return next(replace(self, section="all").pieces(text, ends, sections, calls), None)

    def _cut_around_calls(
        self,
        text: str,
        ends: Sequence[int],
        section: Section,
        calls: Sequence[ToolCall],
        closed: bool,
    ) -> Iterator[Piece]:
        """The units of one section: each call, and those of the words between the calls."""
        position = section.start
        for call in calls:
            if self.splitter.breaks_at_calls and section.start <= call.start < section.end:
                words = Section(section.name, position, call.start)
                yield from self._cut(text, ends, words, closed=True)
                is_followed = bool(text[call.end : section.end].strip())
                yield Piece(section.name, call.start, call.end, closed or is_followed)
                position = call.end
        yield from self._cut(text, ends, section._replace(start=position), closed)

    def _cut(self, text: str, ends: Sequence[int], section: Section, closed: bool) -> list[Piece]:
        """The units of one section. If that is `closed`, its last unit is whole too."""
        splitter = self.splitter
        body = text[section.start : section.end].lstrip()
        offset = section.end - len(body)
        ends_in_body = ends[bisect_right(ends, offset) : bisect_right(ends, section.end)]
        proposed = splitter.cuts(body, [end - offset for end in ends_in_body])
        cuts = sorted({offset + cut for cut in proposed if 0 < cut <= len(body)})

        pieces: list[Piece] = []
        for start, end in pairwise([offset, *cuts, section.end]):
            unit = text[start:end]
            whole = closed or (bool(cuts) and end <= cuts[-1])
            if not unit.strip():
                if pieces and not splitter.stripped:  # White space alone joins the unit before.
                    pieces[-1] = pieces[-1]._replace(end=end)
            elif splitter.stripped:
                stripped_start = end - len(unit.lstrip())
                stripped_end = start + len(unit.rstrip())
                pieces.append(Piece(section.name, stripped_start, stripped_end, whole))
            else:
                pieces.append(Piece(section.name, start, end, whole))
        return pieces


@cache
def _load_unit(spelling: str) -> Unit:
    """Build a registered unit. What follows a colon, as in `tokens:16`, is its first option."""
    return Recipe.spelt("unit", spelling).build()
