"""A soft prompt: a few input embeddings, made from a boundary's activations."""

from collections.abc import Sequence

import torch
from torch.nn import Parameter
from torch.nn.functional import rms_norm

from psc_core import LanguageModel, ModelInfo, Request, Transplant
from psc_core.kit import Floats, build_carrier

LENGTH = 6


class SoftPrompt(torch.nn.Module):
    """Each embedding is an affine function of its own mix of the later layers' contributions.

    It starts as a multiple of that mix, which already points at the embeddings of coming words.
    """

    mean: torch.Tensor
    spread: torch.Tensor
    size: torch.Tensor

    def __init__(self, model: ModelInfo) -> None:
        super().__init__()
        blocks, width = 2 * (model.layers - model.layers // 3), model.d_model
        self.mix = Parameter(torch.rand(LENGTH, blocks))
        self.gain = Parameter(torch.full((LENGTH, width), 0.5))
        self.weight = Parameter(torch.zeros(LENGTH, width, width))
        self.bias = Parameter(torch.zeros(LENGTH, width))
        self.register_buffer("mean", torch.zeros(blocks, width))
        self.register_buffer("spread", torch.ones(blocks, 1))
        self.register_buffer("size", torch.ones(()))

    def calibrate(self, activations: Floats, embeddings: Floats) -> None:
        """Take the scales of inputs and outputs from a sample of each."""
        contributions = self._contributions(activations)
        self.mean = contributions.mean(0)
        self.spread = (contributions - self.mean).std((0, 2)).clamp(min=1e-6)[:, None]
        self.size = torch.from_numpy(embeddings).std()

    def forward(self, activations: Floats) -> torch.Tensor:
        """From `[examples, all sites, d_model]` to `[examples, LENGTH, d_model]`."""
        width = activations.shape[2]
        centred = (self._contributions(activations) - self.mean) / self.spread
        mixed = rms_norm(self.mix @ centred, (width,))
        turned = torch.einsum("nkd,kde->nke", mixed, self.weight) / width**0.5
        return (mixed * self.gain + turned + self.bias) * self.size

    def _contributions(self, activations: Floats) -> torch.Tensor:
        return torch.from_numpy(activations[:, -len(self.mean) - 1 :]).diff(dim=1)


def soft_request(
    model: LanguageModel, embeddings: Floats, stream: Floats, following: Sequence[int] = ()
) -> Request:
    """The blank carrier, with the embeddings before the break that takes the stream."""
    blank, _ = build_carrier(model)
    start = min(1, len(blank) - 1)
    # Which tokens hold the embeddings' places does not matter, since they are overwritten.
    tokens = [*blank[:start], *blank[-1:] * len(embeddings), *blank[start:]]
    transplants = [
        Transplant(one[None], place, ["embed"]) for place, one in enumerate(embeddings, start)
    ]
    transplants.append(Transplant(stream, len(tokens) - 1))
    return Request([*tokens, *following], transplants=transplants, written=len(following))
