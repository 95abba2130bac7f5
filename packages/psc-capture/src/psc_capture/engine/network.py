"""What the runner needs of a model: everything in a pass but attention."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import Any, Literal, NamedTuple

import torch

from psc_capture.engine.attention import Attention
from psc_capture.tracing.prompts import Patches

NetworkName = Literal["fused", "own"]


class Pass(NamedTuple):
    """A flat list of tokens, which meet each other only in its `attention`."""

    tokens: torch.Tensor
    positions: torch.Tensor
    attention: Attention
    patches: Patches
    """The transplants, in which each token counts as a text of its own, of length 1."""
    wanted: torch.Tensor
    """The indices of the tokens whose results are asked for."""


class Network(ABC):
    """Runs a pass through a model's layers.

    Sites are numbered: 0 is the embedding, 2n + 1 follows layer n's attention, and 2n + 2 its MLP.
    """

    device: torch.device
    """Where its inputs belong."""
    can_be_recorded = False
    """Whether a pass is the same kernels each time, and never waits for the device."""

    @abstractmethod
    def logits(self, inputs: Pass) -> torch.Tensor:
        """`[wanted, vocabulary]`"""

    @abstractmethod
    def streams(self, inputs: Pass, sites: list[int]) -> torch.Tensor:
        """`[wanted, sites, d_model]`, after any patches, from a pass up to the deepest site."""


def layer_windows(config: Any) -> list[int | None]:
    """The sliding window of each layer. It raises ValueError for any other limit on attention."""
    window = getattr(config, "sliding_window", None) or None
    usual_type = "sliding_attention" if window else "full_attention"
    layer_types = getattr(config, "layer_types", None) or [usual_type] * config.num_hidden_layers
    is_chunked = getattr(config, "attention_chunk_size", None)
    if is_chunked or not set(layer_types) <= {"full_attention", "sliding_attention"}:
        raise ValueError("some layers have neither full attention nor a sliding window")
    return [window if layer_type == "sliding_attention" else None for layer_type in layer_types]


def has_hooks(module: Any) -> bool:
    """Whether torch would call a hook, which may expect the shapes of an ordinary pass."""
    return any(part._forward_hooks or part._forward_pre_hooks for part in module.modules())
