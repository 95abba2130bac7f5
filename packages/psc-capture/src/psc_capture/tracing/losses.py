"""How well the model predicts given tokens, and how its input embeddings would improve that."""

from __future__ import annotations

from contextlib import AbstractContextManager, nullcontext
from typing import Any, TypedDict

import torch
from torch.nn.functional import cross_entropy

from psc_capture.tracing.layout import Layout
from psc_capture.tracing.passes import forward
from psc_capture.tracing.prompts import Prompt, before_last_token, gather_patches
from psc_capture.tracing.tensors import padded

_IGNORED = -100
"""The target that `cross_entropy` skips."""
_MAX_UNFUSED_TOKENS = 256
"""Unfused attention keeps a weight for each pair of tokens, so it is only for short texts."""


class Loss(TypedDict):
    total: float
    gradient: torch.Tensor | None
    """By the transplants at depth 0. None if it was not asked for, or the host passes none."""


def summed_loss(
    model: Any, layout: Layout, prompts: list[Prompt], scored: list[int], with_gradient: bool
) -> Loss:
    """The cross-entropy of each prompt's last tokens, of which `scored` gives the number."""
    tokens = padded([prompt["tokens"] for prompt in prompts])
    ends = torch.tensor([len(prompt["tokens"]) for prompt in prompts])[:, None]
    starts = ends - torch.tensor(scored)[:, None]
    columns = torch.arange(tokens.shape[1])
    targets = tokens.masked_fill((columns < starts) | (columns >= ends), _IGNORED)
    targets = targets[:, starts.min() :]

    patches = gather_patches([before_last_token(prompt) for prompt in prompts])
    inputs = {"input_ids": tokens[:, :-1], "use_cache": False}
    attention = _attention_for_gradients(model, tokens) if with_gradient else nullcontext()
    with torch.set_grad_enabled(with_gradient), attention:
        if with_gradient:
            patches[0]["values"].requires_grad_()
        logits = forward(model, layout, inputs, patches, last=targets.shape[1])
        loss = _cross_entropy(logits, targets.to(logits.device))
        # A sandbox hands over copies, which have no history.
        if not (with_gradient and loss.requires_grad):
            return {"total": loss.item(), "gradient": None}
        loss.backward()
    gradient = patches[0]["values"].grad
    return {"total": loss.item(), "gradient": None if gradient is None else gradient.cpu()}


def _attention_for_gradients(model: Any, tokens: torch.Tensor) -> AbstractContextManager[Any]:
    """On a CPU, the fused attention's backward pass is many times slower than the unfused one's."""
    # NDIF's sandbox has no weights, and so no device.
    is_on_cpu = getattr(model, "device", None) == torch.device("cpu")
    if is_on_cpu and tokens.shape[1] <= _MAX_UNFUSED_TOKENS:
        # Imported by name, `SDPBackend` would have to be pickled for NDIF's host, and cannot be.
        return torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.MATH)
    return nullcontext()


def _cross_entropy(logits: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
    """The sum over `[texts, tokens]`. One text at a time is small enough for a CPU's cache."""
    losses = [
        cross_entropy(logits_of_text.float(), targets_of_text, reduction="sum")
        for logits_of_text, targets_of_text in zip(logits, targets, strict=True)
    ]
    return torch.stack(losses).sum()
