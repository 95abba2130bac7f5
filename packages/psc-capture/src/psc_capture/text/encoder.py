"""Tokenises documents one after another, so that a chat's history is tokenised only once."""

from bisect import bisect_right
from dataclasses import dataclass
from itertools import accumulate

from psc_capture.text.literals import Literals
from psc_core.internal import shared_length

_WORTH_SHARING = 2000
"""Documents that share fewer characters are tokenised whole."""
_MARGIN = 64
"""A word may depend on so many characters after it, as when they complete a special token."""
_OVERLAPS = (4, 5, 6)
"""How many words are tokenised again, in each attempt to join the new tokens to the old."""


@dataclass(frozen=True)
class EncodedText:
    text: str
    """With its guards."""
    tokens: list[int]
    ends: list[int]
    """For each token, how many characters have been read with it, guards not counted."""
    word_starts: list[int]
    """The index of each word's first token."""


class Encoder:
    """Reuses the last text's tokens as far as the next text starts alike.

    A tokeniser first cuts a text into words, and no token reaches across two. So it can start again
    at a word. It starts a few words early, and the result is kept only if those come out the same.
    """

    def __init__(self, literals: Literals) -> None:
        self._literals = literals
        self._last = EncodedText("", [], [], [])

    def encode(self, text: str) -> EncodedText:
        encoded = self._encode_reusing(self._last, text) or self._encode_whole(text)
        self._last = encoded
        return encoded

    def _encode_whole(self, text: str) -> EncodedText:
        tokens, offsets, words = self._literals.encode(text)
        ends = list(accumulate((end for _, end in offsets), max))
        word_starts = [
            index for index, word in enumerate(words) if index == 0 or word != words[index - 1]
        ]
        return EncodedText(text, tokens, ends, word_starts)

    def _encode_reusing(self, last: EncodedText, text: str) -> EncodedText | None:
        """Tokenise only the part in which the text differs from the last. None if that fails."""
        if not text.startswith(last.text[:_WORTH_SHARING]) or len(last.text) < _WORTH_SHARING:
            return None
        shared = Literals.unguard(text[: shared_length(last.text, text)])
        settled_tokens = bisect_right(last.ends, len(shared.rstrip()) - _MARGIN)
        settled_words = bisect_right(last.word_starts, settled_tokens) - 1
        for overlap in _OVERLAPS:
            if settled_words <= overlap:
                return None
            joined = self._joined(last, text, settled_words - overlap, settled_words)
            if joined:
                return joined
        return None

    def _joined(
        self, last: EncodedText, text: str, first_word: int, settled_words: int
    ) -> EncodedText | None:
        """The old tokens before `first_word`, then new ones. None if the overlap disagrees."""
        first_token = last.word_starts[first_word]
        start = last.ends[first_token - 1]
        rest = self._encode_whole(text[Literals.guarded_position(text, start) :])
        rest_ends = [start + end for end in rest.ends]

        overlap = slice(first_token, last.word_starts[settled_words])
        count = overlap.stop - overlap.start
        if rest.tokens[:count] != last.tokens[overlap] or rest_ends[:count] != last.ends[overlap]:
            return None
        rest_word_starts = [first_token + index for index in rest.word_starts]
        return EncodedText(
            text=text,
            tokens=last.tokens[:first_token] + rest.tokens,
            ends=last.ends[:first_token] + rest_ends,
            word_starts=last.word_starts[:first_word] + rest_word_starts,
        )
