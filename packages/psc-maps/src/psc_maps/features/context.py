"""What a context control reads: four vectors that between them take in all the visible text.

A sentence encoder reads only a few hundred tokens, from the start. So a long text is embedded
sentence by sentence, and the vectors are averaged: evenly, and with the most weight on the last.
"""

import re
from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from psc_core import Autoencoder, Context, PscError
from psc_core.internal import shared_length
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


class _NewSentences(NamedTuple):
    """How the sentences of one context differ from those of the context before it."""

    kept: int
    """How many of the earlier context's finished sentences it starts with."""
    finished: list[str]
    unfinished: list[str]
    """The sentence that the boundary lies in, if any."""


class _Sums(NamedTuple):
    """The sums of some vectors and of their weights: by recency, and even."""

    recent: np.ndarray | float = 0.0
    recent_weight: float = 0.0
    whole: np.ndarray | float = 0.0
    vectors: int = 0

    def plus(self, vector: np.ndarray) -> "_Sums":
        vector = vector.astype(float)
        return _Sums(
            _DECAY * self.recent + vector,
            _DECAY * self.recent_weight + 1,
            self.whole + vector,
            self.vectors + 1,
        )

    def means(self) -> np.ndarray:
        return np.array([self.recent / self.recent_weight, self.whole / self.vectors])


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

        changes = list(_new_sentences(contexts))
        texts = set(prompts_and_units)
        for change in changes:
            texts.update(change.finished, change.unfinished)
        self._cut_into_parts(texts)
        self._encode(part for text in texts for part in self._parts[text])

        pooled = {
            text: np.mean(self._added(_Sums(), [text]).means(), axis=0)
            for text in set(prompts_and_units)
        }
        rows = []
        after_sentences = [_Sums()]
        for context, change in zip(contexts, changes, strict=True):
            del after_sentences[change.kept + 1 :]
            for sentence in change.finished:
                after_sentences.append(self._added(after_sentences[-1], [sentence]))
            sums = self._added(after_sentences[-1], change.unfinished)
            if not sums.vectors:
                sums = self._added(sums, [context.previous])
            row = [pooled[context.prompt], pooled[context.previous], *sums.means()]
            rows.append(np.array(row, np.float32))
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

    def _added(self, sums: _Sums, texts: list[str]) -> _Sums:
        """Return the sums with the vectors of the texts' parts."""
        for text in texts:
            for part in self._parts[text]:
                sums = sums.plus(self._vectors[part])
        return sums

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


def _new_sentences(contexts: Sequence[VisibleText]) -> Iterator[_NewSentences]:
    """Yield each context's sentences, as far as the context before it did not have them."""
    earlier_text = ""
    sentence_ends: list[int] = []
    for context in contexts:
        text = context.document[: context.seen]
        kept = bisect_right(sentence_ends, shared_length(earlier_text, text))
        del sentence_ends[kept:]
        end = sentence_ends[-1] if sentence_ends else 0
        *pieces, unfinished = _AFTER_SENTENCE.split(text[end:])
        for piece in pieces:
            end += len(piece)
            if piece.strip():
                sentence_ends.append(end)
        yield _NewSentences(kept, _stripped(pieces), _stripped([unfinished]))
        earlier_text = text
