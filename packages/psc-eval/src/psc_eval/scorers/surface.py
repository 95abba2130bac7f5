"""Measures of a guess's form, whatever it says."""

from collections.abc import Sequence

import regex

from psc_core import Score, Scorer
from psc_eval.scorers.overlap import WORD

_TOKEN = regex.compile(WORD.pattern + r"|\S")


class Length(Scorer):
    batch_size = 65536

    def score(self, texts: Sequence[str], references: Sequence[str]) -> list[Score]:
        return [
            Score({"length": len(text), "length_ratio": len(text) / len(reference)})
            for text, reference in zip(texts, references, strict=True)
        ]


class Repetition(Scorer):
    """The share of trigrams that stand earlier in the same guess. Punctuation counts as words."""

    batch_size = 65536

    def score(self, texts: Sequence[str], references: Sequence[str]) -> list[Score]:
        scores = []
        for text in texts:
            words = _TOKEN.findall(text.lower())
            trigrams = list(zip(words, words[1:], words[2:], strict=False))
            share = 1 - len(set(trigrams)) / len(trigrams) if trigrams else 0.0
            scores.append(Score({"repetition": share}))
        return scores
