"""The reader `words`: TF-IDF of all the visible text, the prompt, the latest unit and the end."""

import unicodedata
from collections.abc import Iterator
from itertools import pairwise

import numpy as np
import regex
from scipy.sparse.linalg import LinearOperator

from psc_core import Context, Examples, Reader, internal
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
        self.starts_text: list[bool] = []
        """Whether each context begins anew, and does not continue the one before."""
        self.numbers: dict[str, int] = {}
        """Each distinct prompt and unit, with the number that the two lists below know it by."""
        self.prompts: list[int] = []
        self.latest_units: list[int] = []
        self.endings: list[list[str]] = []

    def additions(self, contexts: Iterator[Context]) -> Iterator[str]:
        """Yield the text that each context adds to the one before, and note the rest of it."""
        earlier_text = None
        for context in contexts:
            self.prompts.append(self._number_of(context.prompt))
            self.latest_units.append(self._number_of(context.previous))
            self.endings.append(_ending_terms(context))
            if earlier_text is not None and context.text.startswith(earlier_text):
                self.starts_text.append(False)
                yield context.text.removeprefix(earlier_text)
            else:
                self.starts_text.append(True)
                yield context.text
            earlier_text = context.text

    def _number_of(self, text: str) -> int:
        return self.numbers.setdefault(text, len(self.numbers))


class Words(Reader):
    reads = ("context",)
    description = "the words of all the visible text"

    def features(self, examples: Examples) -> Iterator[tuple[str, LinearOperator]]:
        texts = _Texts()
        added_counts = count_terms(texts.additions(examples.contexts()), terms)
        text_counts = count_terms(texts.numbers, terms)
        ending_counts = count_terms(texts.endings, list)  # Each is a list of terms already.
        training = examples.training
        blocks = [
            running_tf_idf(added_counts, np.array(texts.starts_text), training),
            tf_idf(text_counts, np.array(texts.prompts), training),
            tf_idf(text_counts, np.array(texts.latest_units), training),
            tf_idf(ending_counts, np.arange(len(texts.endings)), training),
        ]
        yield "", side_by_side(blocks)
