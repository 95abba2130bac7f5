"""What a context control reads: four vectors that between them take in all the visible text.

A sentence encoder reads only a few hundred tokens, from the start. So a long text is embedded
sentence by sentence, and the vectors are averaged: evenly, and with the most weight on the last.
"""

import re
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from psc_core import Autoencoder, Context, PscError
from psc_core.kit import Floats
from psc_maps.old_formats import OLD_CONTEXT_VECTORS

CONTEXT_VECTORS = ("prompt", "previous", "recent", "whole")
"""The prompt, the previous unit, and the visible sentences weighted by recency and evenly."""
_AFTER_SENTENCE = re.compile(r"(?<=[.!?]\s)|(?<=[\n\u3002\uff01\uff1f])")
"""The pattern looks only backwards, so more text never moves an earlier sentence's end."""
_DECAY = 0.7
"""The weight of a sentence in `recent`, over that of the next sentence."""


class VisibleText(NamedTuple):
    """The text before one boundary."""

    prompt: str
    previous: str
    document: str
    """The whole text, which all the boundaries of a document share."""
    seen: int
    """How many of the document's characters come before the boundary."""

    @classmethod
    def of(cls, context: Context) -> "VisibleText":
        return cls(context.prompt, context.previous, context.text, len(context.text))


class TextEmbedder:
    """Embeds texts and contexts, and gives no text to the encoder twice."""

    def __init__(self, autoencoder: Autoencoder, known: dict[str, np.ndarray] | None = None):
        """Start from the vectors of the texts in `known`."""
        self._autoencoder = autoencoder
        self._vectors = known or {}
        self._parts: dict[str, list[str]] = {}
        """Each text, cut into parts that the encoder reads to their end."""

    def embed(self, texts: Sequence[str]) -> Floats:
        """Return `[texts, width]` as the encoder gives it, even if it cuts a text short."""
        self._encode(texts)
        return np.array([self._vectors[text] for text in texts], np.float32)

    def embed_contexts(
        self, contexts: Sequence[VisibleText], vectors: int = len(CONTEXT_VECTORS)
    ) -> Floats:
        """Return `[contexts, vectors, width]`, in the order of `CONTEXT_VECTORS`."""
        prompts_and_units = []
        for context in contexts:
            prompts_and_units += [context.prompt, context.previous]
        if vectors == OLD_CONTEXT_VECTORS:
            return self.embed(prompts_and_units).reshape(len(contexts), vectors, -1)

        texts = set(prompts_and_units)
        for sentences in _visible_sentences(contexts):
            texts.update(sentences)
        self._cut_into_parts(texts)
        self._encode(part for text in texts for part in self._parts[text])

        pooled = {text: np.mean(self._pool([text]), axis=0) for text in set(prompts_and_units)}
        rows = []
        for context, sentences in zip(contexts, _visible_sentences(contexts), strict=True):
            recent, whole = self._pool(sentences)
            rows.append([pooled[context.prompt], pooled[context.previous], recent, whole])
        return np.array(rows, np.float32)

    def _encode(self, texts: Iterable[str]) -> None:
        new_texts = sorted({text for text in texts if text not in self._vectors})
        if not new_texts:
            return
        vectors = np.asarray(self._autoencoder.encode(new_texts), np.float32)
        if vectors.ndim != 2 or len(vectors) != len(new_texts):
            raise PscError(
                f"The autoencoder gave the shape {vectors.shape} for {len(new_texts)} texts."
            )
        self._vectors.update(zip(new_texts, vectors, strict=True))

    def _pool(self, texts: list[str]) -> tuple[np.ndarray, np.ndarray]:
        """Return two means of the vectors of the texts' parts: weighted by recency, and even."""
        vectors = self.embed([part for text in texts for part in self._parts[text]])
        weights = _DECAY ** np.arange(len(vectors))[::-1]
        return weights @ vectors / weights.sum(), vectors.mean(0)

    def _cut_into_parts(self, texts: set[str]) -> None:
        """Cut each text that is too long for the encoder, and its pieces again, until all fit."""
        new_texts = sorted(texts - self._parts.keys())
        if not new_texts:
            return
        pieces_of = {}
        for text, too_long in zip(new_texts, self._autoencoder.truncated(new_texts), strict=True):
            self._parts[text] = [text]
            if too_long and len(text) > 1:
                pieces_of[text] = _sentences_or_halves(text)
        self._cut_into_parts({piece for pieces in pieces_of.values() for piece in pieces})
        # The shortest go first, since one of these texts may be a piece of another.
        for text in sorted(pieces_of, key=len):
            self._parts[text] = [part for piece in pieces_of[text] for part in self._parts[piece]]


def _sentences_or_halves(text: str) -> list[str]:
    sentences = _stripped(_AFTER_SENTENCE.split(text))
    if len(sentences) > 1:
        return sentences
    middle = len(text) // 2
    return [text[:middle], text[middle:]]


def _stripped(sentences: list[str]) -> list[str]:
    return [sentence.strip() for sentence in sentences if sentence.strip()]


def _visible_sentences(contexts: Sequence[VisibleText]) -> Iterator[list[str]]:
    """Yield each context's sentences. Text that the context before it had is not split again."""
    finished_text = ""
    finished_sentences: list[str] = []
    for context in contexts:
        if context.seen < len(finished_text) or not context.document.startswith(finished_text):
            finished_text = ""
            finished_sentences = []
        added_text = context.document[len(finished_text) : context.seen]
        *added_sentences, unfinished = _AFTER_SENTENCE.split(added_text)
        finished_text = context.document[: context.seen - len(unfinished)]
        finished_sentences += _stripped(added_sentences)
        sentences = finished_sentences + _stripped([unfinished])
        yield sentences or [context.previous]
