"""Decodes a vector by looking it up. It cannot say anything that the training split does not."""

import json
from collections.abc import Sequence

import numpy as np

from psc_core import PscError
from psc_core.kit import Floats
from psc_maps.autoencoders.sentence_encoder import DEFAULT_ENCODER, SentenceEncoder


class NearestParagraph(SentenceEncoder):
    """Keeps up to `paragraphs` training paragraphs, and answers with the nearest."""

    def __init__(self, encoder: str = DEFAULT_ENCODER, paragraphs: int = 100_000) -> None:
        self.encoder = encoder
        self.memory = max(1, paragraphs)
        self.state = {}

    def fit(self, texts: Sequence[str], vectors: Floats) -> dict[str, np.ndarray]:
        distinct = dict(zip(texts, vectors, strict=True))
        # A map's file holds only tensors, so the texts go in as the bytes of their JSON.
        return {
            "texts": np.frombuffer(json.dumps(list(distinct)).encode(), np.uint8),
            "vectors": np.array(list(distinct.values()), np.float16),
        }

    def decode(self, vectors: Floats, seeds: Sequence[int]) -> list[str]:
        if not self.state:
            raise PscError("nearest-paragraph has no paragraphs yet. Take it from a fitted map.")
        texts = json.loads(self.state["texts"].tobytes())
        similarities = vectors @ self.state["vectors"].astype(np.float32).T
        return [texts[nearest] for nearest in similarities.argmax(axis=1)]
