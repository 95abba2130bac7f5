"""BLEU and ROUGE: the libraries' own values, without their repeated work."""

from collections.abc import Sequence
from functools import lru_cache
from types import SimpleNamespace

import regex
from rapidfuzz.distance import LCSseq
from sacrebleu.metrics import BLEU

from psc_core import Score, Scorer

# Scripts that put no spaces between words count by character.
_UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{Tibetan}"
WORD = regex.compile(rf"(?V1)[{_UNSPACED}]|[[\p{{L}}\p{{M}}\p{{N}}]--[{_UNSPACED}]]+")
_LATIN, _OTHER = regex.compile(r"\p{Latin}"), regex.compile(r"(?V1)[\p{L}--\p{Latin}]")


class Bleu(Scorer):
    batch_size = 16384

    def __init__(self) -> None:
        self._bleu = BLEU(effective_order=True)  # What `sacrebleu.sentence_bleu` builds each time.

    def score(self, texts: Sequence[str], references: Sequence[str]) -> list[Score]:
        return [
            Score({"bleu": self._bleu.sentence_score(text, [reference]).score})
            for text, reference in zip(texts, references, strict=True)
        ]


class Rouge(Scorer):
    batch_size = 16384

    def __init__(self) -> None:
        from nltk.stem.porter import PorterStemmer
        from rouge_score import rouge_scorer, tokenize

        stemmer = SimpleNamespace(stem=lru_cache(maxsize=2**18)(PorterStemmer().stem))
        self._english = lru_cache(maxsize=256)(lambda text: tokenize.tokenize(text, stemmer))
        self._ngrams = rouge_scorer.RougeScorer(["rouge1", "rouge2"], tokenizer=self)

    @staticmethod
    def tokenize(tokens: list[str]) -> list[str]:
        """rouge-score's hook. It is given tokens, as the reference decides how both are cut."""
        return tokens

    def score(self, texts: Sequence[str], references: Sequence[str]) -> list[Score]:
        return list(map(self._score, texts, references))

    def _score(self, text: str, reference: str) -> Score:
        # rouge-score drops all but a-z and 0-9, and so gives 0 to a perfect answer in Thai.
        if not reference.isascii() and len(_OTHER.findall(reference)) > len(
            _LATIN.findall(reference)
        ):
            guessed, true = WORD.findall(text.lower()), WORD.findall(reference.lower())
        else:
            guessed, true = self._english(text), self._english(reference)
        ngrams = self._ngrams.score(true, guessed)
        common = LCSseq.similarity(true, guessed)
        return Score(
            {
                "rouge1": ngrams["rouge1"].fmeasure,
                "rouge2": ngrams["rouge2"].fmeasure,
                "rouge2_precision": ngrams["rouge2"].precision,
                "rougeL": 2 * common / (len(true) + len(guessed)) if common else 0.0,
            }
        )
