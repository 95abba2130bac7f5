"""A response that the model writes one unit at a time."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from psc_core.corpus.document import Document
from psc_core.io.digests import derive_seed
from psc_core.model.generator import Generation
from psc_core.model.protocol import LanguageModel
from psc_core.model.request import Request
from psc_core.model.sampling import Sampling
from psc_core.model.token_text import BROKEN_CHARACTER, TokenText
from psc_core.text.division import Division, Piece
from psc_core.text.draft import Draft, tokens_before


@dataclass(frozen=True)
class LiveBoundary:
    """All that the model has read before a unit, and the section that the unit is in."""

    tokens: list[int]
    text: str
    section: str


class Response:
    """Call `next_boundary` and `next_unit` in turn. Each has the model write as little as it can.

    Of `sampling`, `max_new_tokens` is the limit of the whole response.
    """

    def __init__(
        self,
        model: LanguageModel,
        document: Document,
        division: Division,
        sampling: Sampling,
        seed: int,
    ) -> None:
        self._model = model
        self._sampling = sampling
        self._seed = seed
        self._prompt = model.tokenize_prompt(document)
        self._prompt_text = model.detokenize(self._prompt)
        rendering = model.render(document, division.markers)
        self._draft = Draft(self._prompt_text, division, rendering.markers, rendering.call_format)
        self._written = TokenText(model.detokenize)
        self._handed_out = 0
        """The characters up to the end of the last unit that `next_unit` returned."""
        self._model_ended = False
        """Whether the model has ended the response by itself."""
        self._is_over = False
        """Whether nothing more can be written, for that reason or for the token limit."""

    def next_boundary(self) -> LiveBoundary | None:
        """The boundary before the next unit, or None if the response has no more."""
        written = self._written
        # After a break the next unit must follow, unless a marker may come first.
        unit_must_follow = not self._draft.markers and self._draft.division.section != "reasoning"
        has_begun = bool(written.text[self._handed_out :].strip())
        is_at_break = not has_begun and written.text == written.complete_text
        if unit_must_follow and is_at_break and not self._is_over:
            text = self._prompt_text + written.text
            return LiveBoundary(self._prompt + written.tokens, text, "answer")

        self._write_until(lambda unit: True)
        unit = self._upcoming_unit()
        if unit is None:
            return None
        count = tokens_before(unit, written.ends)
        seen = written.text[: written.ends[count - 1]] if count else ""
        tokens = self._prompt + written.tokens[:count]
        return LiveBoundary(tokens, self._prompt_text + seen, unit.section)

    def next_unit(self) -> Generation:
        """The text of the next unit, which is empty if the response ends instead."""
        self._write_until(lambda unit: unit.whole)
        unit = self._upcoming_unit()
        if unit is None:
            return Generation("", [], self._model_ended)
        self._handed_out = unit.end
        text = self._written.text[unit.start : unit.end]
        return Generation(text, [], unit.whole or self._model_ended)

    def _upcoming_unit(self) -> Piece | None:
        return self._first_new_unit(self._written.text, self._written.ends)

    def _first_new_unit(self, text: str, ends: Sequence[int]) -> Piece | None:
        """The first unit of a response's text that has not been handed out."""
        if not self._is_over:
            text = text.rstrip(BROKEN_CHARACTER)  # The next token may complete that character.
        for unit in self._draft.pieces(text, ends, self._is_over):
            new_text = text[max(unit.start, self._handed_out) : unit.end].lstrip()
            if not new_text:
                continue
            if unit.start >= self._handed_out:
                return unit
            # Later text, such as a closing quote, has joined a unit that was handed out.
            return unit._replace(start=unit.end - len(new_text))
        return None

    def _write_until(self, is_enough: Callable[[Piece], bool]) -> None:
        """Have the model write until the upcoming unit `is_enough`, or the response is over."""

        def is_done(text: str, ends: Sequence[int]) -> bool:
            unit = self._first_new_unit(text, ends)
            return unit is not None and is_enough(unit)

        written = self._written
        while not self._is_over and not is_done(written.text, written.ends):
            tokens = self._prompt + written.tokens
            tokens_left = self._sampling.max_new_tokens - len(written.tokens)
            seed = derive_seed(self._seed, len(tokens))
            request = Request(tokens, seed, written=len(written.tokens))
            sampling = replace(
                self._sampling, max_new_tokens=tokens_left, one_paragraph=False, until=is_done
            )
            [generation] = self._model.generate([request], sampling)
            for token in generation.tokens:
                written.add(token)

            self._model_ended = generation.finished and not is_done(written.text, written.ends)
            ran_out = not generation.finished or len(generation.tokens) >= tokens_left
            self._is_over = self._model_ended or ran_out
