"""How well the model predicts given tokens, and how its input embeddings would improve that."""

from __future__ import annotations

from typing import Any

import torch
from torch.nn.functional import cross_entropy

from psc_capture.model.hosted.prompts import Prompt, find_patches
from psc_capture.model.hosted.traces import Layout, forward, padded


def cross_entropy_of(
    model: Any, layout: Layout, prompts: list[Prompt], written: list[int], gradient: bool
) -> tuple[float, torch.Tensor | None]:
    """The summed loss on each prompt's last tokens, and its gradient by the patches at depth 0."""
    tokens = padded([prompt["tokens"] for prompt in prompts])
    ends = torch.tensor([len(prompt["tokens"]) for prompt in prompts])[:, None]
    starts, columns = ends - torch.tensor(written)[:, None], torch.arange(tokens.shape[1])
    targets = tokens.masked_fill((columns < starts) | (columns >= ends), -100)[:, starts.min() :]
    patches = find_patches(prompts, last=False)
    with torch.set_grad_enabled(gradient):
        embeddings = patches[0][2].requires_grad_() if gradient else None
        inputs = {"input_ids": tokens[:, :-1], "use_cache": False}
        logits = forward(model, layout, inputs, patches, last=targets.shape[1])
        loss = cross_entropy(
            logits.flatten(0, 1).float(), targets.flatten().to(logits.device), reduction="sum"
        )
        if embeddings is None:
            return loss.item(), None
        # A sandbox hands over copies, which have no history.
        if loss.requires_grad:
            loss.backward()
        return loss.item(), None if embeddings.grad is None else embeddings.grad.cpu()
