"""BLEU and ROUGE: the libraries' own values, without their repeated work."""

import unicodedata
from collections.abc import Sequence
from functools import lru_cache

import regex
from rapidfuzz.distance import LCSseq
from sacrebleu.metrics import BLEU

from psc_core import Score, Scorer
from psc_core.internal import UNSPACED, mostly_latin, words_of

_UNSPACED_CHARACTER = regex.compile(f"[{UNSPACED}]")
_TOKEN_BY_ITSELF = regex.compile(rf"[{UNSPACED}]|[\p{{P}}--\p{{ASCII}}]", regex.V1)
"""A character of a script that has no spaces, or a punctuation mark outside ASCII."""


class Bleu(Scorer):
    """sacrebleu's BLEU of one sentence, from 0 to 100."""

    batch_size = 16384
    version = 2

    def __init__(self) -> None:
        self._bleu = BLEU(effective_order=True)  # What `sacrebleu.sentence_bleu` builds each time.

    def score(self, texts: Sequence[str], references: Sequence[str]) -> list[Score]:
        return list(map(self._score_pair, texts, references))

    def _score_pair(self, text: str, reference: str) -> Score:
        text = unicodedata.normalize("NFC", text)
        reference = unicodedata.normalize("NFC", reference)
        # sacrebleu's default splits at spaces and ASCII marks, so a Thai sentence is one word.
        if _UNSPACED_CHARACTER.search(reference) or not mostly_latin(reference):
            text = _TOKEN_BY_ITSELF.sub(r" \g<0> ", text)
            reference = _TOKEN_BY_ITSELF.sub(r" \g<0> ", reference)
        return Score({"bleu": self._bleu.sentence_score(text, [reference]).score})


class _AlreadyTokenized:
    """A tokeniser for rouge-score that lets it be given lists of words in place of texts."""

    def tokenize(self, words: list[str]) -> list[str]:
        return words


class Rouge(Scorer):
    """The overlap of stemmed words, of pairs of them, and their longest common subsequence."""

    batch_size = 16384
    version = 2

    def __init__(self) -> None:
        # nltk is slow to import, and BLEU does not need it.
        from nltk.stem.porter import PorterStemmer
        from rouge_score.rouge_scorer import RougeScorer

        self._stem = lru_cache(maxsize=2**18)(PorterStemmer().stem)
        self._stems_of = lru_cache(maxsize=256)(self._split_and_stem)
        self._ngram_scorer = RougeScorer(["rouge1", "rouge2"], tokenizer=_AlreadyTokenized())

    def score(self, texts: Sequence[str], references: Sequence[str]) -> list[Score]:
        return list(map(self._score_pair, texts, references))

    def _split_and_stem(self, text: str) -> list[str]:
        """Return the words that rouge-score would, but keep the letters outside a-z."""
        return [
            self._stem(word) if len(word) > 3 and word.isascii() else word
            for word in words_of(text)
        ]

    def _score_pair(self, text: str, reference: str) -> Score:
        guess_stems = self._stems_of(text)
        reference_stems = self._stems_of(reference)
        ngrams = self._ngram_scorer.score(reference_stems, guess_stems)
        # rouge-score finds the subsequence in pure Python, which takes most of its time.
        common = LCSseq.similarity(reference_stems, guess_stems)
        rouge_l = 2 * common / (len(reference_stems) + len(guess_stems)) if common else 0.0
        return Score(
            {
                "rouge1": ngrams["rouge1"].fmeasure,
                "rouge2": ngrams["rouge2"].fmeasure,
                "rouge2_precision": ngrams["rouge2"].precision,
                "rougeL": rouge_l,
            }
        )
