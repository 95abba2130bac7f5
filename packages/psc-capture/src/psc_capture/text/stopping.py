"""Follows what one row writes, and says when it has written enough."""

from collections.abc import Sequence
from itertools import accumulate
from typing import Any

from psc_capture.text.tokenizer import Tokenization
from psc_core import Generation, Sampling


class Writing:
    """On text, not ids: a break may be two tokens, or the tail of one."""

    def __init__(self, words: Tokenization, sampling: Sampling, given: Sequence[int]) -> None:
        self._words, self._sampling = words, sampling
        self._tokens, self._given = list(given), len(given)
        self._watched = sampling.one_paragraph or sampling.until is not None
        counts = range(1, len(given) + 1) if self._watched else ()
        self._ends = list(accumulate((len(words.detokenize(given[:n])) for n in counts), max))
        self._stopped = False

    def add(self, token: int) -> bool:
        """Returns whether the row is done. Tokens that come after that are dropped."""
        if not self._stopped:
            self._tokens.append(token)
            if self._watched:
                text, until = self._words.detokenize(self._tokens), self._sampling.until
                self._ends.append(max([len(text), *self._ends[-1:]]))
                first = self._first(text) if self._sampling.one_paragraph else None
                self._stopped = bool((first and first.whole) or (until and until(text, self._ends)))
        return self._stopped

    def _first(self, text: str) -> Any:
        return self._sampling.division.first(text, self._ends, self._words.markers)

    def result(self, ended: bool) -> Generation:
        text = self._words.detokenize(self._tokens)
        if self._sampling.one_paragraph:
            first = self._first(text)
            text = text[first.start : first.end] if first else ""
        return Generation(text, self._tokens[self._given :], ended or self._stopped)
