"""Hints: the words that a boundary's activations point to, under the model's own output head.

A few late attention layers copy the topic's words to the boundary, where a logit lens can read
them. So only a weight for each site is learnt, and hints name topics that training never met.
"""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
import regex
import torch
from torch.nn.functional import normalize

from psc_core import LanguageModel, PscError
from psc_core.kit import note

_DAMPED_DIRECTIONS = 128
"""How many of each site's principal directions are whitened."""
_HEAD_SHRINKAGE = 0.01
_RIDGE = 1e-4
_CANDIDATES_PER_HINT = 8
_WORD = regex.compile(r"\w+")


def has_logit_lens(model: LanguageModel) -> bool:
    """Return whether hints can be read from this model, and say so if they cannot."""
    try:
        model.unembed(np.ones((1, model.info.d_model), np.float32))
    except PscError as error:
        note(f"The oracle goes without hints. {error}")
        return False
    return True


def spell(model: LanguageModel, tokens: Sequence[int]) -> str:
    """Return the tokens as words with spaces between them."""
    return " ".join(model.detokenize([token]).strip() for token in tokens)


class Hints(torch.nn.Module):
    """Reads tokens from `[examples, sites, d_model]`: what each site adds, standardised."""

    count: torch.Tensor
    directions: torch.Tensor
    damping: torch.Tensor
    """Each site's principal directions, and the share of each that whitening takes away."""
    mix: torch.Tensor
    """The weight of each site."""

    def __init__(self, model: LanguageModel, sites: int, count: int) -> None:
        super().__init__()
        self._model = model
        width = model.info.d_model
        directions = min(_DAMPED_DIRECTIONS, width)
        self.register_buffer("count", torch.tensor(count))
        self.register_buffer("directions", torch.zeros(sites, directions, width))
        self.register_buffer("damping", torch.zeros(sites, directions))
        self.register_buffer("mix", torch.zeros(sites))

    def fit(self, contributions: torch.Tensor, units: Sequence[Sequence[int]]) -> None:
        """Weigh the sites by least squares, so that their sum points at each unit's rare tokens."""
        for site, values in enumerate(contributions.unbind(1)):
            self._fit_whitening(site, values)
        by_site = self._whitened(contributions).transpose(0, 1).flatten(1)
        targets = self._rare_tokens(units)
        gram = (by_site @ by_site.T).double()
        gram.diagonal().add_(_RIDGE * gram.diagonal().mean().clamp(min=1))
        self.mix = torch.linalg.solve(gram, (by_site @ targets.flatten()).double()).float()

    def forward(self, contributions: torch.Tensor) -> list[list[int]]:
        """Return each example's tokens, the strongest first."""
        scores = self.mix @ self._whitened(contributions) @ self._token_vectors.T
        candidates = min(_CANDIDATES_PER_HINT * int(self.count), scores.shape[1])
        return [self._distinct_words(tokens) for tokens in scores.topk(candidates).indices.tolist()]

    def _fit_whitening(self, site: int, values: torch.Tensor) -> None:
        """Shrink each direction by the root of 1 plus its variance, where the mean one is 1."""
        _, singular_values, directions = torch.linalg.svd(values, full_matrices=False)
        kept = min(len(directions), self.directions.shape[1])
        variances = singular_values[:kept].square() / len(values)
        self.directions[site, :kept] = directions[:kept]
        self.damping[site, :kept] = 1 - (1 + variances).rsqrt()

    def _whitened(self, contributions: torch.Tensor) -> torch.Tensor:
        along = torch.einsum("nsd,skd->nsk", contributions, self.directions)
        return contributions - torch.einsum("nsk,skd->nsd", along * self.damping, self.directions)

    def _rare_tokens(self, units: Sequence[Sequence[int]]) -> torch.Tensor:
        """Return `[units, d_model]`: each unit's token vectors, summed with weights of tf-idf²."""
        bags = [torch.tensor(unit, dtype=torch.long).unique(return_counts=True) for unit in units]
        units_with_token = torch.cat([tokens for tokens, _ in bags]).bincount()
        rarity = ((len(units) + 1) / (units_with_token + 1)).log()
        sums = []
        for tokens, counts in bags:
            weights = (1 + counts.log()) * rarity[tokens].square()
            sums.append(weights @ self._token_vectors[tokens])
        return normalize(torch.stack(sums))

    def _distinct_words(self, tokens: list[int]) -> list[int]:
        """Drop punctuation, special tokens, and second spellings such as "Gold" after " gold"."""
        token_of_word: dict[str, int] = {}
        for token in tokens:
            word = spell(self._model, [token]).lower()
            if _WORD.fullmatch(word):
                token_of_word.setdefault(word, token)
        return list(token_of_word.values())[: int(self.count)]

    @cached_property
    def _token_vectors(self) -> torch.Tensor:
        """`[vocabulary, d_model]`: the rows of the output head, whitened and of unit length."""
        axes = np.eye(self._model.info.d_model, dtype=np.float32)
        # The difference leaves out any bias of the head or of the final norm.
        logits = self._model.unembed(axes)
        logits -= self._model.unembed(-axes)
        rows = torch.from_numpy(logits).T
        rows -= rows.mean(0)
        variances, directions = torch.linalg.eigh(rows.T @ rows / len(rows))
        scales = (variances + _HEAD_SHRINKAGE * variances.mean()).rsqrt()
        return normalize(rows @ (directions * scales @ directions.T))
