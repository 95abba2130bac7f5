"""A soft prompt: a few input embeddings, made from a boundary's activations or its text."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence

import torch
from torch.nn import Parameter
from torch.nn.functional import rms_norm

from psc_core import Batch, LanguageModel, ModelInfo, Request, Transplant
from psc_core.kit import Floats, build_carrier
from psc_maps.map.hints import Hints

LENGTH = 6
"""How many embeddings the soft prompt of a map has."""


class Prompt(torch.nn.Module, ABC):
    """Turns what a decoder is handed into input embeddings for the studied model."""

    weight: Parameter
    """The prompt's matrices, which train at a lower rate than its vectors."""

    @abstractmethod
    def calibrate(self, batch: Batch, embeddings: Floats) -> None:
        """Take the inputs' scale from a batch, and the outputs' from real token embeddings."""

    @abstractmethod
    def requests(
        self, model: LanguageModel, batch: Batch, following: Sequence[Sequence[int]]
    ) -> tuple[torch.Tensor, list[Request]]:
        """Return `[examples, length, d_model]` embeddings, and a request with each example's.

        Each request ends in the example's `following` tokens, if it has any.
        """

    def hint_tokens(self, batch: Batch) -> list[list[int]]:
        """Return the real tokens that go before each example's embeddings, the strongest first."""
        return [[] for _ in range(len(batch))]


class SoftPrompt(Prompt):
    """A prompt of activations: each embedding is affine in its own mix of the later layers.

    It starts as a multiple of that mix, which already points at the embeddings of coming words.
    """

    mean: torch.Tensor
    spread: torch.Tensor
    """The mean and the standard deviation of each contribution to the stream."""
    size: torch.Tensor
    """The standard deviation of the model's token embeddings."""

    def __init__(self, model: ModelInfo, length: int = LENGTH, sites_per_layer: int = 2) -> None:
        """A layer has two sites, or one if its attention and its MLP cannot be told apart."""
        super().__init__()
        later_layers = model.layers - model.layers // 3
        contributions = sites_per_layer * later_layers
        width = model.d_model
        self._sites_per_layer = sites_per_layer
        self.mix = Parameter(torch.rand(length, contributions))
        self.gain = Parameter(torch.full((length, width), 0.5))
        self.weight = Parameter(torch.zeros(length, width, width))
        self.bias = Parameter(torch.zeros(length, width))
        self.register_buffer("mean", torch.zeros(contributions, width))
        self.register_buffer("spread", torch.ones(contributions, 1))
        self.register_buffer("size", torch.ones(()))

    def calibrate(self, batch: Batch, embeddings: Floats) -> None:
        contributions = self._contributions(batch.activations)
        self.mean = contributions.mean(0)
        self.spread = (contributions - self.mean).std((0, 2)).clamp(min=1e-6)[:, None]
        self.size = torch.from_numpy(embeddings).std()

    def forward(self, activations: Floats) -> torch.Tensor:
        """Turn `[examples, all sites, d_model]` into `[examples, length, d_model]` embeddings."""
        width = activations.shape[2]
        mixed = rms_norm(self.mix @ self._standardized(activations), (width,))
        projected = torch.einsum("nkd,kde->nke", mixed, self.weight) / width**0.5
        return (mixed * self.gain + projected + self.bias) * self.size

    def requests(
        self, model: LanguageModel, batch: Batch, following: Sequence[Sequence[int]]
    ) -> tuple[torch.Tensor, list[Request]]:
        embeddings = self(batch.activations)
        block_streams = batch.activations[:, :: self._sites_per_layer]
        hints = self.hint_tokens(batch)
        examples = zip(embeddings.detach().numpy(), block_streams, following, hints, strict=True)
        return embeddings, [soft_request(model, *example) for example in examples]

    def _standardized(self, activations: Floats) -> torch.Tensor:
        return (self._contributions(activations) - self.mean) / self.spread

    def _contributions(self, activations: Floats) -> torch.Tensor:
        """Return what each of the later sites adds to the stream."""
        sites = len(self.mean) + 1
        return torch.from_numpy(activations[:, -sites:]).diff(dim=1)


class HintedPrompt(SoftPrompt):
    """A prompt of activations that starts with `hints` words, which are read from them too."""

    def __init__(self, model: LanguageModel, length: int, sites_per_layer: int, hints: int) -> None:
        super().__init__(model.info, length, sites_per_layer)
        self.hints = Hints(model, sites=len(self.mean), count=hints)

    def calibrate(self, batch: Batch, embeddings: Floats) -> None:
        super().calibrate(batch, embeddings)
        units = [reference.tokens for reference in batch.references]
        self.hints.fit(self._standardized(batch.activations), units)

    def hint_tokens(self, batch: Batch) -> list[list[int]]:
        return self.hints.forward(self._standardized(batch.activations))


class ContextPrompt(Prompt):
    """The control of a soft prompt: each embedding is affine in the visible text's vectors."""

    mean: torch.Tensor
    spread: torch.Tensor
    size: torch.Tensor

    def __init__(
        self, model: ModelInfo, length: int, encode: Callable[[Batch], Floats], width: int
    ) -> None:
        """`encode` turns a batch's contexts into `[examples, width]` vectors."""
        super().__init__()
        self._encode = encode
        self.weight = Parameter(torch.randn(length, width, model.d_model) / 2)
        self.bias = Parameter(torch.zeros(length, model.d_model))
        self.register_buffer("mean", torch.ones(width))
        self.register_buffer("spread", torch.ones(()))
        self.register_buffer("size", torch.ones(()))

    def calibrate(self, batch: Batch, embeddings: Floats) -> None:
        vectors = torch.from_numpy(self._encode(batch))
        self.mean = vectors.mean(0)
        self.spread = (vectors - self.mean).std().clamp(min=1e-6)
        self.size = torch.from_numpy(embeddings).std()

    def requests(
        self, model: LanguageModel, batch: Batch, following: Sequence[Sequence[int]]
    ) -> tuple[torch.Tensor, list[Request]]:
        standardized = (torch.from_numpy(self._encode(batch)) - self.mean) / self.spread
        projected = torch.einsum("nd,kde->nke", standardized, self.weight) / len(self.mean) ** 0.5
        embeddings = (projected + self.bias) * self.size
        examples = zip(embeddings.detach().numpy(), following, strict=True)
        requests = [soft_request(model, prompt, None, tokens) for prompt, tokens in examples]
        return embeddings, requests


def soft_request(
    model: LanguageModel,
    embeddings: Floats,
    stream: Floats | None,
    following: Sequence[int] = (),
    hints: Sequence[int] = (),
) -> Request:
    """Build the blank carrier, with hints and embeddings before the break that takes the stream."""
    carrier, _ = build_carrier(model)
    start = min(1, len(carrier) - 1)
    # Which tokens hold the embeddings' places does not matter, since they are overwritten.
    placeholders = [carrier[-1]] * len(embeddings)
    tokens = [*carrier[:start], *hints, *placeholders, *carrier[start:]]
    transplants = [
        Transplant(embedding[None], position, ["embed"])
        for position, embedding in enumerate(embeddings, start + len(hints))
    ]
    if stream is not None:
        transplants.append(Transplant(stream, len(tokens) - 1))
    return Request([*tokens, *following], transplants=transplants, written=len(following))
