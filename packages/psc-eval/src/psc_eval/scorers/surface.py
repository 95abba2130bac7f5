"""Measures of a guess's form, whatever it says."""

from collections.abc import Sequence

import regex

from psc_core import Score, Scorer
from psc_core.kit import IDEOGRAPHIC, UNSPACED, WORD

_TOKEN = regex.compile(WORD + r"|\S", regex.V1)
_IDEOGRAPH, _UNSPACED = (regex.compile(f"[{one}]") for one in (IDEOGRAPHIC, UNSPACED))


class Length(Scorer):
    batch_size = 65536
    better = {"length": "neither", "length_ratio": "neither"}

    def score(self, texts: Sequence[str], references: Sequence[str]) -> list[Score]:
        return [
            Score({"length": len(text), "length_ratio": len(text) / len(reference)})
            for text, reference in zip(texts, references, strict=True)
        ]


class Repetition(Scorer):
    """The share of trigrams that stand earlier in the same guess. Punctuation counts as words."""

    batch_size, version = 65536, 2
    better = {"repetition": "lower"}

    def score(self, texts: Sequence[str], references: Sequence[str]) -> list[Score]:
        scores = []
        for text in texts:
            words = _TOKEN.findall(text.lower())
            # Three words take about five characters of Chinese, or twelve of Thai.
            unspaced, ideographs = (len(one.findall(text)) for one in (_UNSPACED, _IDEOGRAPH))
            size = 3 if 2 * unspaced <= len(words) else 5 if 2 * ideographs > unspaced else 12
            trigrams = list(zip(*(words[start:] for start in range(size)), strict=False))
            share = 1 - len(set(trigrams)) / len(trigrams) if trigrams else 0.0
            scores.append(Score({"repetition": share}))
        return scores
