"""BLEU and ROUGE: the libraries' own values, without their repeated work."""

import unicodedata
from collections.abc import Sequence
from functools import lru_cache

import regex
from rapidfuzz.distance import LCSseq
from sacrebleu.metrics import BLEU

from psc_core import Score, Scorer
from psc_core.kit import UNSPACED, mostly_latin, words_of

_APART = regex.compile(rf"[{UNSPACED}]|[\p{{P}}--\p{{ASCII}}]", regex.V1)
_UNSPACED = regex.compile(f"[{UNSPACED}]")


class Bleu(Scorer):
    batch_size, version = 16384, 2

    def __init__(self) -> None:
        self._bleu = BLEU(effective_order=True)  # What `sacrebleu.sentence_bleu` builds each time.

    def score(self, texts: Sequence[str], references: Sequence[str]) -> list[Score]:
        return list(map(self._score, texts, references))

    def _score(self, text: str, reference: str) -> Score:
        text, reference = (unicodedata.normalize("NFC", one) for one in (text, reference))
        # sacrebleu's default splits at spaces and ASCII marks, so a Thai sentence is one word.
        if _UNSPACED.search(reference) or not mostly_latin(reference):
            text, reference = (_APART.sub(r" \g<0> ", one) for one in (text, reference))
        return Score({"bleu": self._bleu.sentence_score(text, [reference]).score})


class Rouge(Scorer):
    batch_size, version = 16384, 2

    def __init__(self) -> None:
        from nltk.stem.porter import PorterStemmer
        from rouge_score import rouge_scorer

        self._stem = lru_cache(maxsize=2**18)(PorterStemmer().stem)
        self._words = lru_cache(maxsize=256)(self._stemmed)
        self._ngrams = rouge_scorer.RougeScorer(["rouge1", "rouge2"], tokenizer=self)

    @staticmethod
    def tokenize(tokens: list[str]) -> list[str]:
        """rouge-score's hook. It is given tokens, which ROUGE-L needs too."""
        return tokens

    def score(self, texts: Sequence[str], references: Sequence[str]) -> list[Score]:
        return list(map(self._score, texts, references))

    def _stemmed(self, text: str) -> list[str]:
        """As rouge-score has them, except that it drops every letter outside a-z."""
        return [self._stem(w) if len(w) > 3 and w.isascii() else w for w in words_of(text)]

    def _score(self, text: str, reference: str) -> Score:
        guessed, true = self._words(text), self._words(reference)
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
