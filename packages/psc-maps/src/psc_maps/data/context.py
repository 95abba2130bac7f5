"""What the context control reads: four vectors that between them take in all the visible text.

A sentence encoder reads only a few hundred tokens, from the start. So a long text is embedded
sentence by sentence, and the vectors are averaged: evenly, and with the most weight on the last.
"""

import re
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from psc_core import Autoencoder, PscError
from psc_core.kit import Floats

VECTORS = ("prompt", "previous", "recent", "whole")
"""A map of format 1 has only the first two, and those of no more than the encoder's limit."""
_AFTER_SENTENCE = re.compile(r"(?<=[.!?]\s)|(?<=[\n\u3002\uff01\uff1f])")
"""It looks only backwards, so a text has the pieces of any text that it begins with."""
_DECAY = 0.7
"""The weight of a sentence, over that of the next."""

Visible = tuple[str, str, str, int]
"""A prompt, the previous unit, a document's text, and how much of that has been seen."""


class Encodings:
    """The vectors of texts, each computed once."""

    def __init__(self, autoencoder: Autoencoder, known: dict[str, np.ndarray] | None = None):
        self._autoencoder, self._known = autoencoder, known or {}
        self._parts: dict[str, list[str]] = {}

    def of(self, texts: Sequence[str]) -> Floats:
        """As the encoder gives them, even if it cuts a text short."""
        self._encode(texts)
        return np.array([self._known[text] for text in texts], np.float32)

    def _encode(self, texts: Iterable[str]) -> None:
        if new := sorted({text for text in texts if text not in self._known}):
            vectors = np.asarray(self._autoencoder.encode(new), np.float32)
            if vectors.ndim != 2 or len(vectors) != len(new):
                raise PscError(
                    f"The autoencoder gave the shape {vectors.shape} for {len(new)} texts."
                )
            self._known |= zip(new, vectors, strict=True)

    def context(self, contexts: Sequence[Visible], vectors: int = len(VECTORS)) -> Floats:
        """`[contexts, vectors, width]`"""
        near = [text for prompt, previous, _, _ in contexts for text in (prompt, previous)]
        if vectors == 2:
            return self.of(near).reshape(len(contexts), 2, -1)
        self._divide(texts := {*near, *(piece for pieces in _pieces(contexts) for piece in pieces)})
        self._encode(part for text in texts for part in self._parts[text])
        own = {text: np.mean(self._pooled([text]), axis=0) for text in set(near)}
        return np.array(
            [
                [own[prompt], own[previous], *self._pooled(pieces)]
                for (prompt, previous, _, _), pieces in zip(
                    contexts, _pieces(contexts), strict=True
                )
            ],
            np.float32,
        )

    def _pooled(self, pieces: list[str]) -> tuple[np.ndarray, np.ndarray]:
        vectors = self.of([part for piece in pieces for part in self._parts[piece]])
        weights = _DECAY ** np.arange(len(vectors))[::-1]
        return weights @ vectors / weights.sum(), vectors.mean(0)

    def _divide(self, texts: set[str]) -> None:
        """Cut each text into parts that the encoder reads to their end."""
        if not (new := sorted(texts - self._parts.keys())):
            return
        long = {}
        for text, cut in zip(new, self._autoencoder.truncated(new), strict=True):
            self._parts[text] = [text]
            if cut and len(text) > 1:
                halves = [text[: len(text) // 2], text[len(text) // 2 :]]
                long[text] = found if len(found := _sentences(text)) > 1 else halves
        self._divide({piece for pieces in long.values() for piece in pieces})
        for text in sorted(long, key=len):
            self._parts[text] = [part for piece in long[text] for part in self._parts[piece]]


def _sentences(text: str) -> list[str]:
    return [piece.strip() for piece in _AFTER_SENTENCE.split(text) if piece.strip()]


def _pieces(contexts: Sequence[Visible]) -> Iterator[list[str]]:
    """Each context's sentences. Those that it shares with the one before are not cut again."""
    settled, pieces = "", list[str]()
    for _, previous, text, seen in contexts:
        if seen < len(settled) or not text.startswith(settled):
            settled, pieces = "", []
        *whole, rest = _AFTER_SENTENCE.split(text[len(settled) : seen])
        settled, pieces = text[: seen - len(rest)], pieces + [s.strip() for s in whole if s.strip()]
        yield pieces + _sentences(rest) or [previous]
