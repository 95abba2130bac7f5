"""A response that grows a token at a time, with the boundaries that `psc capture` would find."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache

import numpy as np

from psc_core.model.boundaries import Boundary, Rendering, TokenizedDocument, find_boundaries
from psc_core.model.cursor import Cursor
from psc_core.model.request import Floats, Request, Transplant
from psc_core.model.sampling import Sampling
from psc_core.model.token_text import BROKEN_CHARACTER, TokenText
from psc_core.store.forecast import Forecast, Value
from psc_core.text.calls import ToolCall
from psc_core.text.division import Division
from psc_core.text.draft import Draft
from psc_core.text.markers import Markers
from psc_core.text.sections import Section


class Response:
    """The `written` tokens that follow a prompt's. Positions count from the start of the prompt.

    Later text can move or remove a boundary, as "Smith" does after "Dr.".
    """

    def __init__(
        self, cursor: Cursor, division: Division, prompt: Sequence[int], written: Sequence[int]
    ) -> None:
        model = cursor.model
        self._cursor = cursor
        self._division = division
        self._prompt_length = len(prompt)
        self._tokens = TokenText(model.detokenize, [*prompt, *written])
        prompt_text = model.detokenize(prompt)
        self.start = len(prompt_text)
        """How many characters the prompt has."""
        rendering = model.render_any_prompt(division.markers)
        # A store finds the usual markers even where the template names none.
        markers = rendering.markers or Markers()
        everything = replace(division, section="all")
        self._draft = Draft(prompt_text, everything, markers, rendering.call_format)
        self._context = rendering.context
        self._forecast_streams: dict[tuple[str, int], Floats] = {}
        self.transplants: list[Transplant] = []
        self.finished = False
        """Whether the model has ended it."""
        self.is_growing = False
        """Whether more is being written, so that its last characters may yet become a marker."""

    @property
    def tokens(self) -> list[int]:
        """The prompt's tokens and the response's."""
        return self._tokens.tokens

    @property
    def written(self) -> list[int]:
        return self.tokens[self._prompt_length :]

    @property
    def room(self) -> int:
        """How many more tokens fit in the model's context."""
        return self._context - len(self.tokens)

    @property
    def text(self) -> str:
        """The response, without a character that has only begun."""
        return self._whole_text[self.start :]

    @property
    def _whole_text(self) -> str:
        return self._tokens.text if self.finished else self._tokens.complete_text

    def divided(self, section: str | None = None) -> TokenizedDocument:
        """The prompt and the response, divided into the units of a section or the division's."""
        start = self.start
        text = self._whole_text
        _, layout = self._draft.layout(text[start:], over=not self.is_growing)
        rendering = Rendering(
            text=text,
            tokens=self.tokens,
            ends=self._tokens.stored_ends(),
            sections=[Section(name, start + at, start + end) for name, at, end in layout.sections],
            context=self._context,
            calls=[ToolCall(name, start + at, start + end) for name, at, end in layout.calls],
            call_format=self._draft.call_format,
        )
        division = replace(self._division, section=section or self._division.section)
        return find_boundaries(rendering, division, self.finished)

    def boundaries(self, section: str | None = None) -> list[Boundary]:
        """The boundary of each unit that has begun."""
        return self.divided(section).begun_units

    def advance(self, sampling: Sampling, seed: int, most_tokens: int) -> None:
        """Have the model write one more token, or with some cursors up to the next unit's first."""

        @cache
        def units_so_far() -> int:
            ends = [end - self.start for end in self._tokens.ends[self._prompt_length :]]
            return self._count_units(self.text, ends)

        def has_new_unit(text: str, ends: Sequence[int]) -> bool:
            return self._count_units(text.rstrip(BROKEN_CHARACTER), ends) > units_so_far()

        request = Request(self.tokens.copy(), seed, self.transplants, written=len(self.written))
        limit = min(most_tokens, self.room)
        generation = self._cursor.advance(
            request, replace(sampling, max_new_tokens=limit, until=has_new_unit)
        )
        for token in generation.tokens:
            self._tokens.add(token)
        self.finished = generation.finished

    def _count_units(self, text: str, ends: Sequence[int]) -> int:
        return len(list(self._draft.pieces(text, ends)))

    def streams(self, positions: Sequence[int], sites: Sequence[str]) -> Floats:
        """`[positions, sites, d_model]`: the stream at some positions, which ascend."""
        last = positions[-1]
        transplants = [given for given in self.transplants if given.position <= last]
        request = Request(self.tokens[: last + 1], transplants=transplants)
        return self._cursor.streams(request, positions, sites)

    def forecasts(self, forecast: Forecast, last_position: int) -> dict[int, Value]:
        """The forecast at each of its own boundaries up to a position, pooled as it was fitted."""
        boundaries = self.boundaries(forecast.header.division.section)
        positions = [place.position for place in boundaries if place.position <= last_position]
        if not positions:
            return {}
        site = forecast.header.site
        known = self._forecast_streams
        unread = [position for position in positions if (site, position) not in known]
        if unread:
            for position, streams in zip(unread, self.streams(unread, [site]), strict=True):
                known[site, position] = streams[0]
        values = forecast.follow(np.stack([known[site, position] for position in positions]))
        return dict(zip(positions, values, strict=True))
