"""Where a model keeps its residual stream. Modules are known by their paths."""

from __future__ import annotations

from typing import Any, TypedDict

import torch


class Scaled(TypedDict):
    """A module's output, times a factor."""

    path: str
    factor: float


class Head(Scaled):
    """The module that gives the logits, once its scaled output is put under the soft `cap`."""

    cap: float | None


class Layout(TypedDict):
    """What the passes need to know of a model. `discovery` finds it out."""

    blocks: str
    """The path of the list of blocks."""
    axes: tuple[int, int]
    """The stream's axes for the row and the token. The others hold its values."""
    after_attention: list[list[Scaled]] | None
    """For each block, the terms that sum to the stream after its attention. Their paths are within
    the block, and "" is its input. None if the blocks do not split into attention and an MLP."""
    entry: Scaled | None
    """What the first block's input is, if it is some module's output."""
    head: Head | None
    takes_logits_to_keep: bool
    may_stop_early: bool
    """Whether a trace may end early. In NDIF's sandbox, that spoils its request's later ones."""


def blocks_of(model: Any, layout: Layout) -> list[Any]:
    return list(model.get(layout["blocks"]))


def stream_of(output: Any) -> torch.Tensor:
    """The stream in a block's output, which may be a tuple."""
    # Never a bare `output[0]`: on a tensor that would pick the batch's first row.
    return output[0] if isinstance(output, tuple) else output


def by_token(layout: Layout, output: Any) -> torch.Tensor:
    """A view `[rows, tokens, ...]` of a stream. Gemma 3n has four streams for each token."""
    return stream_of(output).movedim(layout["axes"], (0, 1))


def logits_of(head: Head, output: torch.Tensor) -> torch.Tensor:
    """The logits that follow from the head's output."""
    logits = output * head["factor"]
    if head["cap"]:
        return head["cap"] * (logits / head["cap"]).tanh()
    return logits
