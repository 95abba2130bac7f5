"""Converts places in a text between tokens and characters."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from psc_core import Example


@dataclass(frozen=True)
class TokenPlaces:
    """How many characters have been read after some counts of tokens. The rest is interpolated."""

    tokens: np.ndarray
    characters: np.ndarray

    @classmethod
    def exact(cls, token_ends: Sequence[int]) -> Self:
        return cls(np.arange(len(token_ends) + 1), np.insert(np.asarray(token_ends, int), 0, 0))

    @classmethod
    def of_document(cls, examples: Sequence[Example]) -> Self:
        """Return the places in a document's text. Some stores know them only at the boundaries."""
        last = examples[-1]
        if last.token_ends:
            return cls.exact(last.token_ends)
        tokens = [0, *(example.position + 1 for example in examples), last.end]
        end_of_units = last.reference_end
        characters = [0, *(example.seen for example in examples), end_of_units]
        if len(last.text) > end_of_units and len(last.tokens) > last.end:
            tokens.append(len(last.tokens))
            characters.append(len(last.text))
        return cls(np.array(tokens), np.array(characters))

    @property
    def total(self) -> int:
        """How many tokens have a known text."""
        return int(self.tokens[-1])

    def characters_of(self, tokens: int) -> int:
        """Return how many characters the first `tokens` tokens hold."""
        return round(float(np.interp(tokens, self.tokens, self.characters)))

    def tokens_before(self, character: int) -> int:
        """Return how many tokens lie wholly before a character."""
        return int(np.interp(character, self.characters, self.tokens))


def response_start(examples: Sequence[Example]) -> int:
    """Return how many tokens precede the response, and its reasoning, in a document's examples."""
    first = examples[0]
    first_boundary = first.position + 1
    if not first.sections:
        return first_boundary
    places = TokenPlaces.of_document(examples)
    return min(first_boundary, places.tokens_before(first.sections[0].start))
