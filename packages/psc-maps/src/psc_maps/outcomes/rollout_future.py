"""The future that a rollout gave a boundary."""

from bisect import bisect_left, bisect_right
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import takewhile
from typing import Any

from psc_core import Division, Document, Example, Generation, Tokenizer, ToolCall, internal, kit
from psc_maps.outcomes.calls import calls_ahead
from psc_maps.outcomes.label_names import LabelsByName
from psc_maps.outcomes.stored_future import answer_text


class FutureBuilder:
    """Builds the `Future` of each rollout from the boundaries of one store.

    With `one_unit`, the rollouts were stopped at the end of their first unit.
    """

    def __init__(self, tokenizer: Tokenizer, division: Division, one_unit: bool = False) -> None:
        self.tokenizer = tokenizer
        self.division = replace(division, section="all")
        self.one_unit = one_unit
        rendering = tokenizer.render(Document(prompt="a"), division.markers)
        self.markers = rendering.markers or division.markers_or(kit.Markers())
        self.call_format = rendering.call_format
        # SentencePiece drops the space that starts a text, so tokens are decoded after a word.
        self._word = tokenizer.tokenize("a")
        self._word_length = len(tokenizer.detokenize(self._word))

    def build(
        self,
        example: Example,
        generation: Generation,
        inserted: Sequence[int] = (),
        horizon: int | None = None,
    ) -> "RolloutFuture":
        """Return the future in which the `inserted` tokens and then a generation follow a boundary.

        A generation without tokens is read by its text. `horizon` is the limit that it had.
        """
        tokens = [*inserted, *generation.tokens]
        text = self.text_of(tokens)
        if generation.text and not generation.tokens:
            text += generation.text
            tokens += self.tokenizer.tokenize(generation.text)
        return RolloutFuture(self, example, text, tokens, generation.finished, horizon)

    def text_of(self, tokens: Sequence[int]) -> str:
        """Return the text that some tokens add to those before them."""
        return self.tokenizer.detokenize([*self._word, *tokens])[self._word_length :]

    def token_ends(self, tokens: Sequence[int]) -> list[int]:
        """Return where each token ends in the text that `text_of` gives."""
        ends = internal.TokenText(self.tokenizer.detokenize, [*self._word, *tokens]).ends
        return [end - self._word_length for end in ends[len(self._word) :]]


@dataclass(frozen=True)
class RolloutFuture:
    """The `Future` of a rollout. Few outcomes need its units, so those are found on demand."""

    builder: FutureBuilder
    example: Example
    text: str
    token_ids: Sequence[int]
    stopped: bool
    """Whether it stopped before its token limit."""
    horizon: int | None
    preceding: str = ""
    """Text that was inserted at the boundary, and that counts as written before this future."""

    @property
    def answer(self) -> str:
        return answer_text(self._response, self._layout.sections)

    @property
    def calls(self) -> list[ToolCall]:
        view = slice(self._boundary, len(self._response))
        return calls_ahead(self._layout.calls, self._response, view, self.finished)

    @property
    def finished(self) -> bool:
        if not self.stopped or self.builder.one_unit:
            return False
        return not internal.ends_in_reasoning(self._layout.sections)

    @property
    def prompt(self) -> str:
        return self.example.prompt

    @property
    def labels(self) -> Mapping[str, Any]:
        return LabelsByName(self.example.labels)

    @property
    def unit(self) -> str:
        return self.text[self.units[0].start : self.units[0].end] if self.units else ""

    @property
    def unit_ends(self) -> bool:
        return self.stopped or (bool(self.units) and self.units[0].whole)

    @property
    def index(self) -> int:
        return self.example.paragraph

    @property
    def last(self) -> bool:
        return self.section_tokens is not None and len(self._units_of_section) < 2

    @property
    def tokens(self) -> int:
        return len(self.token_ids)

    @property
    def section_tokens(self) -> int | None:
        left_its_section = any(part.name != self.example.section for part in self._new_sections)
        if not (left_its_section or (self.stopped and not self.builder.one_unit)):
            return None
        if not self._units_of_section:
            return 0
        return bisect_left(self._token_ends, self._units_of_section[-1].end) + 1

    def tokens_before(self, character: int) -> int:
        return bisect_right(self._token_ends, character)

    @cached_property
    def _response(self) -> str:
        """The whole response, from before any units that the store leaves out."""
        example = self.example
        start = example.sections[0].start if example.sections else example.seen
        return example.text[start : example.seen] + self.preceding + self.text

    @property
    def _boundary(self) -> int:
        """Where `text` starts in the whole response."""
        return len(self._response) - len(self.text)

    @cached_property
    def _layout(self) -> internal.Layout:
        """The layout of the whole response, since what is markup depends on the text before."""
        example, markers = self.example, self.builder.markers
        first_section = example.sections[0].name if example.sections else example.section
        opened = first_section == "reasoning"
        sections = kit.find_sections(self._response, 0, markers, opened, self.stopped)
        call_format = self.builder.call_format
        return internal.find_layout(self._response, sections, markers, call_format, self.stopped)

    @cached_property
    def _new_sections(self) -> list[kit.Section]:
        """The parts of the response's sections that lie in `text`."""
        boundary = self._boundary
        return [
            kit.Section(name, max(start - boundary, 0), end - boundary)
            for name, start, end in self._layout.sections
            if end > boundary or start >= boundary
        ]

    @cached_property
    def _token_ends(self) -> list[int]:
        return self.builder.token_ends(self.token_ids)

    @cached_property
    def units(self) -> list[internal.Piece]:
        """The units of `text`, in all sections, cut as the store cuts its responses."""
        boundary = self._boundary
        calls = [
            ToolCall(name, max(start - boundary, 0), end - boundary)
            for name, start, end in self._layout.calls
            if end > boundary
        ]
        division = self.builder.division
        return list(division.pieces(self.text, self._token_ends, self._new_sections, calls))

    @property
    def _units_of_section(self) -> list[internal.Piece]:
        return list(takewhile(lambda unit: unit.section == self.example.section, self.units))
