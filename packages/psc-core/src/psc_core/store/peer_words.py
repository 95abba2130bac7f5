"""The words that a peer's own output head reads from its stream, in the studied model's terms.

A map that is fitted to examples knows only the topics among those, and a linear map between two
heads blurs the rare words. So each word is read in the peer, and crosses by its spelling.
"""

from collections.abc import Sequence
from functools import cache

import numpy as np

from psc_core.model.lens import Head, Lens, unit_length
from psc_core.model.request import Floats

_WORDS = 16
_RIDGE = 0.1
"""It keeps two words with nearly the same row from pulling against each other."""
_LINE_BREAK = "\n"
"""Words are spelt after it, since some tokenisers drop or add a space at a text's start."""


class PeerWords:
    """A lens on the peer, fitted to what its sites add and to the units that followed."""

    def __init__(
        self, peer: Head, studied: Head, contributions: Floats, units: Sequence[str], size: float
    ) -> None:
        """`size` is the standard deviation that the carried vectors are to have."""
        self._peer = peer
        self._studied = studied
        self._mean = contributions.mean(0)
        self._spread = (contributions - self._mean).std((0, 2)).clip(1e-6)[:, None]
        targets = peer.rare_tokens([peer.model.tokenize(unit) for unit in units])
        self._lens = Lens.fit(self._standardized(contributions), targets)
        self._studied_row = cache(self._find_studied_row)
        vectors = self._word_vectors(contributions)
        self._centre = vectors.mean(0)
        self._scale = size / (float((vectors - self._centre).std()) or 1)

    def carry(self, contributions: Floats) -> Floats:
        """Turn the peer's `[examples, sites, d_model]` into `[examples, studied d_model]`."""
        return (self._word_vectors(contributions) - self._centre) * self._scale

    def _word_vectors(self, contributions: Floats) -> Floats:
        """Return the shortest vectors that give the peer's top words the scores they have there.

        In a plain sum of their rows, similar words would lift each other above the best one.
        """
        readings = self._lens.read(self._standardized(contributions))
        vectors = []
        for reading, tokens in zip(readings, self._peer.top_words(readings, _WORDS), strict=True):
            scores = self._peer.rows[tokens] @ reading
            rows = np.array([self._studied_row(token) for token in tokens])
            rows = rows.reshape(len(tokens), self._studied.rows.shape[1])
            overlaps = rows @ rows.T + _RIDGE * np.eye(len(tokens))
            vectors.append(np.linalg.solve(overlaps, scores) @ rows)
        return np.array(vectors, np.float32)

    def _standardized(self, contributions: Floats) -> Floats:
        return (contributions - self._mean) / self._spread

    def _find_studied_row(self, token: int) -> Floats:
        """Return the direction of the studied model's tokens that spell one of the peer's."""
        peer, studied = self._peer.model, self._studied.model
        line_break = peer.tokenize(_LINE_BREAK)
        spelling = peer.detokenize([*line_break, token])[len(peer.detokenize(line_break)) :]
        tokens = studied.tokenize(_LINE_BREAK + spelling)[len(studied.tokenize(_LINE_BREAK)) :]
        return unit_length(self._studied.rows[tokens].sum(0))
