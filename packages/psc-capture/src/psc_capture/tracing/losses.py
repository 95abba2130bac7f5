"""How well the model predicts given tokens, and how its input embeddings would improve that."""

from __future__ import annotations

from typing import Any, TypedDict

import torch
from torch.nn.functional import cross_entropy

from psc_capture.tracing.layout import Layout
from psc_capture.tracing.passes import forward
from psc_capture.tracing.prompts import Prompt, before_last_token, gather_patches
from psc_capture.tracing.tensors import padded

_IGNORED = -100
"""The target that `cross_entropy` skips."""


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
    with torch.set_grad_enabled(with_gradient):
        if with_gradient:
            patches[0]["values"].requires_grad_()
        logits = forward(model, layout, inputs, patches, last=targets.shape[1])
        targets = targets.flatten().to(logits.device)
        loss = cross_entropy(logits.flatten(0, 1).float(), targets, reduction="sum")
        # A sandbox hands over copies, which have no history.
        if not (with_gradient and loss.requires_grad):
            return {"total": loss.item(), "gradient": None}
        loss.backward()
    gradient = patches[0]["values"].grad
    return {"total": loss.item(), "gradient": None if gradient is None else gradient.cpu()}
