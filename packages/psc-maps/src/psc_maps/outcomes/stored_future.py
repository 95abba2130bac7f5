"""The future that really followed each boundary of a stored document."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby
from typing import Any

from psc_core import Example, Future, ToolCall, kit
from psc_maps.outcomes.calls import calls_ahead
from psc_maps.outcomes.label_names import LabelsByName
from psc_maps.outcomes.token_places import TokenPlaces


def stored_futures(examples: Sequence[Example], horizon: int | None = None) -> Iterator[Future]:
    """Yield the future of each example. They must be all those of one document, in order."""
    first = examples[0]
    places = TokenPlaces.of_document(examples)
    for section, members in groupby(examples, lambda example: example.section):
        of_section = list(members)
        last_of_section = of_section[-1]
        another_section_follows = last_of_section is not examples[-1]
        # A store of the reasoning alone has no example of the answer that follows.
        reasoning_closes = section == "reasoning" and first.sections[-1].name == "answer"
        closes = bool(first.finished) or another_section_follows or reasoning_closes
        section_end = last_of_section.end if closes and not last_of_section.cut_unit else None
        for example in of_section:
            yield _StoredFuture(example, places, section_end, horizon)


def answer_text(text: str, sections: Sequence[kit.Section]) -> str:
    """Return the text of a response that is graded: all but its reasoning."""
    answers = [section for section in sections if section.name == "answer"]
    return "\n\n".join(text[section.start : section.end] for section in answers).lstrip()


@dataclass(frozen=True)
class _StoredFuture:
    """The `Future` of a stored example."""

    example: Example
    places: TokenPlaces
    section_end: int | None
    """One past the last token of the section's last unit, unless the section was cut off."""
    horizon: int | None

    @property
    def text(self) -> str:
        return self.example.text[self._start : self._end]

    @property
    def answer(self) -> str:
        return answer_text(self.example.text[: self._end], self.example.sections)

    @property
    def calls(self) -> list[ToolCall]:
        view = slice(self._start, self._end)
        return calls_ahead(self.example.calls, self.example.text, view, self.finished)

    @property
    def finished(self) -> bool:
        return bool(self.example.finished) and self._is_in_view(self.places.total)

    @property
    def prompt(self) -> str:
        return self.example.prompt

    @property
    def labels(self) -> Mapping[str, Any]:
        return LabelsByName(self.example.labels)

    @property
    def unit(self) -> str:
        reference = self.example.reference
        if self._is_in_view(self.example.end):
            return reference
        unit_start = max(self.example.text.find(reference, self._start), self._start)
        return reference[: max(self._end - unit_start, 0)]

    @property
    def unit_ends(self) -> bool:
        if self.horizon is None:
            return not self.example.cut_unit
        return self._is_in_view(self.example.end)

    @property
    def index(self) -> int:
        return self.example.paragraph

    @property
    def last(self) -> bool:
        return self.section_tokens is not None and self.example.end == self.section_end

    @property
    def tokens(self) -> int:
        written = self.places.total - self._tokens_read
        return min(written, self.horizon or written)

    @property
    def section_tokens(self) -> int | None:
        if self.section_end is None or not self._is_in_view(self.section_end):
            return None
        return self.section_end - self._tokens_read

    def tokens_before(self, character: int) -> int:
        return self.places.tokens_before(self._start + character) - self._tokens_read

    @property
    def _tokens_read(self) -> int:
        return self.example.position + 1

    @cached_property
    def _start(self) -> int:
        return self.places.characters_of(self._tokens_read)

    @cached_property
    def _end(self) -> int:
        if self.horizon is None or self.finished:
            return len(self.example.text)
        return self.places.characters_of(self._tokens_read + self.horizon)

    def _is_in_view(self, end: int) -> bool:
        """Return whether the horizon takes in the token after the first `end`, which ends them."""
        return self.horizon is None or end - self._tokens_read < self.horizon
