"""Hints: the words that a boundary's activations point to, under the model's own output head."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
import torch

from psc_core import LanguageModel, PscError
from psc_core.internal import Head, Lens
from psc_core.kit import note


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
    """Reads tokens from `[examples, sites, d_model]`: what each site adds, standardised.

    Its buffers hold a `Lens`, which is so saved with the prompt.
    """

    count: torch.Tensor

    def __init__(self, model: LanguageModel, sites: int, count: int) -> None:
        super().__init__()
        self._model = model
        self.register_buffer("count", torch.tensor(count))
        self._keep(Lens.blank(sites, model.info.d_model))

    def fit(self, contributions: torch.Tensor, units: Sequence[Sequence[int]]) -> None:
        self._keep(Lens.fit(contributions.numpy(), self._head.rare_tokens(units)))

    def forward(self, contributions: torch.Tensor) -> list[list[int]]:
        """Return each example's tokens, the strongest first."""
        lens = Lens(*(self.get_buffer(name).numpy() for name in Lens._fields))
        return self._head.top_words(lens.read(contributions.numpy()), int(self.count))

    def _keep(self, lens: Lens) -> None:
        for name, array in lens._asdict().items():
            self.register_buffer(name, torch.from_numpy(array))

    @cached_property
    def _head(self) -> Head:
        return Head(self._model)
