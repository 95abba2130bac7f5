"""A soft prompt: a few input embeddings, made from a boundary's activations or its text."""

from collections.abc import Callable, Sequence

import torch
from torch.nn import Parameter
from torch.nn.functional import rms_norm

from psc_core import Batch, LanguageModel, ModelInfo, Request, Transplant
from psc_core.kit import Floats, build_carrier

LENGTH = 6


class Prompt(torch.nn.Module):
    """Makes embeddings of what a decoder is handed."""

    weight: Parameter

    def calibrate(self, batch: Batch, embeddings: Floats) -> None:
        """Take the scales of inputs and outputs from a sample of each."""
        raise NotImplementedError

    def requests(
        self, model: LanguageModel, batch: Batch, following: Sequence[Sequence[int]]
    ) -> tuple[torch.Tensor, list[Request]]:
        """`[examples, length, d_model]` embeddings, and a request with each example's."""
        raise NotImplementedError


class SoftPrompt(Prompt):
    """Each embedding is an affine function of its own mix of the later layers' contributions.

    It starts as a multiple of that mix, which already points at the embeddings of coming words.
    """

    mean: torch.Tensor
    spread: torch.Tensor
    size: torch.Tensor

    def __init__(self, model: ModelInfo, length: int = LENGTH, parts: int = 2) -> None:
        """Each layer has so many `parts`: two sites, or one if its block does not split."""
        super().__init__()
        blocks, width = parts * (model.layers - model.layers // 3), model.d_model
        self._parts = parts
        self.mix = Parameter(torch.rand(length, blocks))
        self.gain = Parameter(torch.full((length, width), 0.5))
        self.weight = Parameter(torch.zeros(length, width, width))
        self.bias = Parameter(torch.zeros(length, width))
        self.register_buffer("mean", torch.zeros(blocks, width))
        self.register_buffer("spread", torch.ones(blocks, 1))
        self.register_buffer("size", torch.ones(()))

    def calibrate(self, batch: Batch, embeddings: Floats) -> None:
        contributions = self._contributions(batch.activations)
        self.mean = contributions.mean(0)
        self.spread = (contributions - self.mean).std((0, 2)).clamp(min=1e-6)[:, None]
        self.size = torch.from_numpy(embeddings).std()

    def forward(self, activations: Floats) -> torch.Tensor:
        """From `[examples, all sites, d_model]` to `[examples, length, d_model]`."""
        width = activations.shape[2]
        centred = (self._contributions(activations) - self.mean) / self.spread
        mixed = rms_norm(self.mix @ centred, (width,))
        turned = torch.einsum("nkd,kde->nke", mixed, self.weight) / width**0.5
        return (mixed * self.gain + turned + self.bias) * self.size

    def requests(
        self, model: LanguageModel, batch: Batch, following: Sequence[Sequence[int]]
    ) -> tuple[torch.Tensor, list[Request]]:
        soft, streams = self(batch.activations), batch.activations[:, :: self._parts]
        rows = zip(soft.detach().numpy(), streams, following, strict=True)
        return soft, [soft_request(model, *row) for row in rows]

    def _contributions(self, activations: Floats) -> torch.Tensor:
        return torch.from_numpy(activations[:, -len(self.mean) - 1 :]).diff(dim=1)


class ContextPrompt(Prompt):
    """The control: each embedding is an affine function of the visible text's vectors."""

    mean: torch.Tensor
    spread: torch.Tensor
    size: torch.Tensor

    def __init__(
        self, model: ModelInfo, length: int, encode: Callable[[Batch], Floats], width: int
    ):
        super().__init__()
        self._encode = encode
        self.weight = Parameter(torch.randn(length, width, model.d_model) / 2)
        self.bias = Parameter(torch.zeros(length, model.d_model))
        for name, shape in (("mean", (width,)), ("spread", ()), ("size", ())):
            self.register_buffer(name, torch.ones(shape))

    def calibrate(self, batch: Batch, embeddings: Floats) -> None:
        vectors = torch.from_numpy(self._encode(batch))
        self.mean, self.size = vectors.mean(0), torch.from_numpy(embeddings).std()
        self.spread = (vectors - self.mean).std().clamp(min=1e-6)

    def requests(
        self, model: LanguageModel, batch: Batch, following: Sequence[Sequence[int]]
    ) -> tuple[torch.Tensor, list[Request]]:
        centred = (torch.from_numpy(self._encode(batch)) - self.mean) / self.spread
        turned = torch.einsum("nd,kde->nke", centred, self.weight) / len(self.mean) ** 0.5
        soft = (turned + self.bias) * self.size
        rows = zip(soft.detach().numpy(), following, strict=True)
        return soft, [soft_request(model, embeddings, None, tokens) for embeddings, tokens in rows]


def soft_request(
    model: LanguageModel, embeddings: Floats, stream: Floats | None, following: Sequence[int] = ()
) -> Request:
    """The blank carrier, with the embeddings before the break that takes the stream."""
    blank, _ = build_carrier(model)
    start = min(1, len(blank) - 1)
    # Which tokens hold the embeddings' places does not matter, since they are overwritten.
    tokens = [*blank[:start], *blank[-1:] * len(embeddings), *blank[start:]]
    transplants = [
        Transplant(one[None], place, ["embed"]) for place, one in enumerate(embeddings, start)
    ]
    if stream is not None:
        transplants.append(Transplant(stream, len(tokens) - 1))
    return Request([*tokens, *following], transplants=transplants, written=len(following))
