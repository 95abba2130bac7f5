"""Measures of a guess's form, whatever it says."""

from collections.abc import Sequence

import regex

from psc_core import Score, Scorer
from psc_core.internal import IDEOGRAPHIC, UNSPACED, WORD

_TOKEN = regex.compile(WORD + r"|\S", regex.V1)
_IDEOGRAPH = regex.compile(f"[{IDEOGRAPHIC}]")
_UNSPACED_CHARACTER = regex.compile(f"[{UNSPACED}]")


class Length(Scorer):
    """The length of the guess in characters, and that over the length of the reference."""

    batch_size = 65536
    better = {"length": "neither", "length_ratio": "neither"}

    def score(self, texts: Sequence[str], references: Sequence[str]) -> list[Score]:
        return [
            Score({"length": len(text), "length_ratio": len(text) / len(reference)})
            for text, reference in zip(texts, references, strict=True)
        ]


class Repetition(Scorer):
    """The share of trigrams that stand earlier in the same guess. Punctuation counts as words."""

    batch_size = 65536
    version = 2
    better = {"repetition": "lower"}
    max_rollouts = 1

    def score(self, texts: Sequence[str], references: Sequence[str]) -> list[Score]:
        return [Score({"repetition": _repeated_share(text)}) for text in texts]


def _repeated_share(text: str) -> float:
    tokens = _TOKEN.findall(text.lower())
    size = _tokens_in_three_words(text, len(tokens))
    trigrams = [tuple(tokens[start : start + size]) for start in range(len(tokens) - size + 1)]
    if not trigrams:
        return 0.0
    return 1 - len(set(trigrams)) / len(trigrams)


def _tokens_in_three_words(text: str, token_count: int) -> int:
    """In a script without spaces, each character is a token."""
    unspaced = len(_UNSPACED_CHARACTER.findall(text))
    if unspaced <= token_count / 2:
        return 3
    if len(_IDEOGRAPH.findall(text)) > unspaced / 2:
        return 5  # As in Chinese.
    return 12  # As in Thai.
