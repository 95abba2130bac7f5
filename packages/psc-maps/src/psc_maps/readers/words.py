"""The reader `words`: TF-IDF of all the visible text, the prompt, the latest unit and the end."""

import unicodedata
from collections.abc import Iterator
from itertools import pairwise

import numpy as np
import regex
from scipy.sparse.linalg import LinearOperator

from psc_core import Context, Examples, Reader, internal
from psc_maps.readers.growing_text import GrowingText, starts_later_turn
from psc_maps.readers.tf_idf import count_terms, running_tf_idf, side_by_side, tf_idf

_WORD_OR_SIGN = regex.compile(rf"{internal.WORD}|\S|\n", regex.V1)
_DIGIT = regex.compile(r"\d")


def terms(text: str) -> list[str]:
    """Return words and signs, alone and in pairs. A number counts again by shape: 365 as 000."""
    as_written = _WORD_OR_SIGN.findall(unicodedata.normalize("NFC", text))
    words = [word.lower() for word in as_written]
    shapes = [_DIGIT.sub("0", word) if word[0].isdigit() else word for word in words]
    numbers = [f"#{shape}" for shape in shapes if shape[0] == "0"]
    capitalized = [word for word in as_written if word != word.lower()]
    pairs = [f"{first} {second}" for first, second in pairwise(shapes)]
    return [*words, *numbers, *capitalized, *pairs]


def _ending_terms(context: Context) -> list[str]:
    """Return the last few tokens and characters as terms, exactly as they stand."""
    tokens = [f"token {context.tokens[-count:]}" for count in (1, 2, 3)]
    characters = [f"text {context.text[-count:]}" for count in (1, 2, 3, 4)]
    return tokens + characters


class _Texts:
    """Gathers what the reader needs of each context, in one pass and without keeping any."""

    def __init__(self) -> None:
        self.visible = GrowingText[str]()
        self.numbers: dict[str, int] = {}
        """Each distinct prompt and unit, with the number that the two lists below know it by."""
        self.prompts: list[int] = []
        self.latest_units: list[int] = []
        self.endings: list[list[str]] = []

    def pieces(self, examples: Examples) -> Iterator[str]:
        """Yield each new piece of the visible text, and note the rest of each context."""
        rows = zip(examples.contexts(), starts_later_turn(examples), strict=True)
        for context, is_later_turn in rows:
            self.prompts.append(self._number_of(context.prompt))
            self.latest_units.append(self._number_of(context.previous))
            self.endings.append(_ending_terms(context))
            yield from self.visible.new_pieces(context.text, is_later_turn)

    def _number_of(self, text: str) -> int:
        return self.numbers.setdefault(text, len(self.numbers))


class Words(Reader):
    reads = ("context",)
    description = "the words of all the visible text"

    def features(self, examples: Examples) -> Iterator[tuple[str, LinearOperator]]:
        texts = _Texts()
        added_counts = texts.visible.counts_by_row(count_terms(texts.pieces(examples), terms))
        text_counts = count_terms(texts.numbers, terms)
        ending_counts = count_terms(texts.endings, list)  # Each is a list of terms already.
        training = examples.training
        blocks = [
            running_tf_idf(added_counts, np.array(texts.visible.starts_text), training),
            tf_idf(text_counts, np.array(texts.prompts), training),
            tf_idf(text_counts, np.array(texts.latest_units), training),
            tf_idf(ending_counts, np.arange(len(texts.endings)), training),
        ]
        yield "", side_by_side(blocks)
