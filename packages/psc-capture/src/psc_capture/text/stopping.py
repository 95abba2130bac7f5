"""Follows the text that one request gets, and says when it is enough."""

from collections.abc import Sequence

from psc_capture.text.tokenizer import Tokenization
from psc_core import Generation, Sampling
from psc_core.internal import Piece, TokenText


class StopRule:
    """Decides on text and not on ids, since a break may be two tokens, or the tail of one.

    `given` are the tokens of the request that count as output already.
    """

    def __init__(self, tokenizer: Tokenization, sampling: Sampling, given: Sequence[int]) -> None:
        self._tokenizer = tokenizer
        self._sampling = sampling
        self._given = list(given)
        self._new_tokens: list[int] = []
        self._output = TokenText(tokenizer.detokenize, given)
        """Kept up only if the sampling stops on text."""
        self._has_stopped = False

    def add(self, token: int) -> bool:
        """Take a token, and return whether the text is enough. Any after that are dropped."""
        if self._has_stopped:
            return True
        self._new_tokens.append(token)
        if self._sampling.stops_on_text:
            self._output.add(token)
            self._has_stopped = self._is_enough(self._output.text)
        return self._has_stopped

    def _is_enough(self, text: str) -> bool:
        if self._sampling.one_paragraph:
            unit = self._first_unit(text, over=False)
            if unit and unit.whole:
                return True
        until = self._sampling.until
        return until is not None and bool(until(text, self._output.ends))

    def _first_unit(self, text: str, over: bool) -> Piece | None:
        markers, call_format = self._tokenizer.markers, self._tokenizer.call_format
        return self._sampling.division.first(text, self._output.ends, markers, call_format, over)

    def generation(self, model_ended: bool) -> Generation:
        """What was written, cut to its first unit if the sampling asks for that."""
        if self._sampling.one_paragraph:
            whole_text = self._output.text
            unit = self._first_unit(whole_text, over=True)
            text = whole_text[unit.start : unit.end] if unit else ""
        else:
            text = self._tokenizer.detokenize(self._given + self._new_tokens)
        return Generation(text, self._new_tokens, model_ended or self._has_stopped)
