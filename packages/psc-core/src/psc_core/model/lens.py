"""A logit lens over many sites, fitted so that it names the rare words of the unit to come.

A few late attention layers copy the topic's words to the boundary, where the model's own output
head can read them. So only a weight for each site is learnt, and the lens names topics that
training never met.
"""

from collections.abc import Sequence
from itertools import chain
from typing import NamedTuple

import numpy as np
import regex

from psc_core.model.protocol import LanguageModel
from psc_core.model.request import Floats

_DAMPED_DIRECTIONS = 128
"""How many of each site's principal directions are whitened."""
_HEAD_SHRINKAGE = 0.01
_RIDGE = 1e-4
_CANDIDATES_PER_WORD = 8
_BLOCK_ROWS = 256
_WORD = regex.compile(r"\w+")


class Head:
    """A model's output head. Making one raises a `PscError` if the model has no logit lens."""

    def __init__(self, model: LanguageModel) -> None:
        self.model = model
        axes = np.eye(model.info.d_model, dtype=np.float32)
        # The difference leaves out any bias of the head or of the final norm.
        logits = model.unembed(axes)
        logits -= model.unembed(-axes)
        rows = logits.T
        rows -= rows.mean(0)
        # A few directions only say how frequent a token is, and would drown the rest.
        variances, directions = np.linalg.eigh(rows.T @ rows / len(rows))
        scales = (variances + _HEAD_SHRINKAGE * variances.mean()) ** -0.5
        self.rows = unit_length(rows @ (directions * scales @ directions.T))
        """`[vocabulary, d_model]`, whitened and of unit length."""

    def top_words(self, vectors: Floats, count: int) -> list[list[int]]:
        """Return the tokens that each of `[n, d_model]` vectors points to, the strongest first."""
        candidates = min(_CANDIDATES_PER_WORD * count, len(self.rows))
        words = []
        blocks = np.split(vectors, range(_BLOCK_ROWS, len(vectors), _BLOCK_ROWS))
        for scores in chain.from_iterable(block @ self.rows.T for block in blocks):
            tokens = np.argpartition(-scores, candidates - 1)[:candidates]
            in_order = tokens[np.argsort(-scores[tokens])]
            words.append(self._distinct_words(in_order.tolist())[:count])
        return words

    def rare_tokens(self, units: Sequence[Sequence[int]]) -> Floats:
        """Return `[units, d_model]`: the rows of each one's tokens, with weights of tf-idf²."""
        bags = [np.unique(np.array(unit, int), return_counts=True) for unit in units]
        units_with_token = np.bincount(np.concatenate([tokens for tokens, _ in bags]))
        rarity = np.log((len(units) + 1) / (units_with_token + 1))
        sums = []
        for tokens, counts in bags:
            weights = (1 + np.log(counts)) * rarity[tokens] ** 2
            sums.append(weights @ self.rows[tokens])
        return unit_length(np.array(sums, np.float32))

    def _distinct_words(self, tokens: list[int]) -> list[int]:
        """Drop punctuation, special tokens, and second spellings such as "Gold" after " gold"."""
        token_of_word: dict[str, int] = {}
        for token in tokens:
            word = self.model.detokenize([token]).strip().lower()
            if _WORD.fullmatch(word):
                token_of_word.setdefault(word, token)
        return list(token_of_word.values())


class Lens(NamedTuple):
    """Sums `[examples, sites, d_model]` contributions: what each site adds, standardised."""

    directions: Floats
    damping: Floats
    """Each site's principal directions, and the share of each that whitening takes away."""
    mix: Floats
    """The weight of each site."""

    @classmethod
    def blank(cls, sites: int, width: int) -> "Lens":
        count = min(_DAMPED_DIRECTIONS, width)
        return cls(
            np.zeros((sites, count, width), np.float32),
            np.zeros((sites, count), np.float32),
            np.zeros(sites, np.float32),
        )

    @classmethod
    def fit(cls, contributions: Floats, targets: Floats) -> "Lens":
        """Weigh the sites by least squares, so that their sum points at `[examples, d_model]`."""
        _, sites, width = contributions.shape
        lens = cls.blank(sites, width)
        for site in range(sites):
            lens._fit_whitening(site, contributions[:, site])
        by_site = lens._whitened(contributions).reshape(sites, -1)
        gram = (by_site @ by_site.T).astype(float)
        gram += _RIDGE * max(gram.diagonal().mean(), 1) * np.eye(sites)
        lens.mix[:] = np.linalg.solve(gram, by_site @ targets.ravel())
        return lens

    def read(self, contributions: Floats) -> Floats:
        """Return `[examples, d_model]`, for a `Head` to read."""
        return np.tensordot(self.mix, self._whitened(contributions), 1)

    def _fit_whitening(self, site: int, values: Floats) -> None:
        """Shrink each direction by the root of 1 plus its variance, where the mean one is 1."""
        _, singular_values, directions = np.linalg.svd(values, full_matrices=False)
        kept = min(len(directions), self.directions.shape[1])
        variances = singular_values[:kept] ** 2 / len(values)
        self.directions[site, :kept] = directions[:kept]
        self.damping[site, :kept] = 1 - (1 + variances) ** -0.5

    def _whitened(self, contributions: Floats) -> Floats:
        """Return `[sites, examples, d_model]`."""
        by_site = contributions.transpose(1, 0, 2)
        along = by_site @ self.directions.transpose(0, 2, 1)
        whitened = by_site - (along * self.damping[:, None]) @ self.directions
        return whitened.astype(np.float32, copy=False)


def unit_length(vectors: Floats) -> Floats:
    lengths = np.linalg.norm(vectors, axis=-1, keepdims=True).clip(1e-12)
    return (vectors / lengths).astype(np.float32, copy=False)
