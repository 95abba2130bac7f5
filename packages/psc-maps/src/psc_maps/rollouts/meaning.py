"""Whether two units say the same, by a sentence encoder and by their numbers."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from decimal import Decimal
from typing import Self

import numpy as np

from psc_core import Store, internal
from psc_maps.autoencoders.loading import encoder_recipe
from psc_maps.autoencoders.sentence_encoder import DEFAULT_ENCODER
from psc_maps.rollouts.settings import Resample

_NUMBER = re.compile(r"(?:(?<![\w)])-)?\d+(?:,\d{3}(?!\d))*(?:\.\d+)?")
_NUMBER_OF_AN_ITEM = re.compile(r"^[\s#*]*(?:step\s*\d+\b|\d+[.)](?=[\s*]+\S))", re.IGNORECASE)
_NUMBERS_OF_A_CALCULATION = 3


def numbers_in(unit: str) -> set[Decimal]:
    """Return the numbers that a unit states. Its own number in a list of steps is none of them."""
    body = _NUMBER_OF_AN_ITEM.sub("", unit)
    return {Decimal(number.replace(",", "")) for number in _NUMBER.findall(body)}


@dataclass(frozen=True)
class Likeness:
    """How like a true unit another one is."""

    cosine: float
    is_same: bool


@dataclass(frozen=True)
class MeaningComparer:
    """Compares units by their numbers first, and then by a sentence encoder.

    An encoder barely tells "= 42" from "= 43", yet it parts two wordings of one calculation.
    """

    encoder: str
    threshold: float
    device: str

    @classmethod
    def of(cls, stage: Resample, store: Store) -> Self:
        encoder = stage.encoder
        if not encoder:
            is_english = internal.language_of_store(store) == internal.ENGLISH
            encoder = DEFAULT_ENCODER if is_english else internal.MULTILINGUAL_ENCODER
        return cls(encoder, stage.same_meaning, getattr(stage.model, "device", "auto"))

    @property
    def settings(self) -> dict[str, str | float]:
        return {"encoder": self.encoder, "same_meaning": self.threshold}

    def compare(self, pairs: Sequence[tuple[str, str]]) -> list[Likeness]:
        """Return the likeness of each pair of units. A text is encoded only once."""
        texts = sorted({text for pair in pairs for text in pair})
        if not texts:
            return []
        autoencoder = encoder_recipe(self.encoder).build()
        autoencoder.use_device(self.device)
        vectors = dict(zip(texts, autoencoder.encode(texts), strict=True))
        numbers = {text: numbers_in(text) for text in texts}
        likenesses = []
        for first, second in pairs:
            cosine = 1.0 if first == second else float(np.dot(vectors[first], vectors[second]))
            is_calculation = len(numbers[first]) >= _NUMBERS_OF_A_CALCULATION
            is_close = is_calculation or cosine >= self.threshold
            is_same = numbers[first] == numbers[second] and is_close
            likenesses.append(Likeness(cosine, is_same))
        return likenesses
