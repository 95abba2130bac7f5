"""Reads the residual stream by the engine's prefill, which has neither padding nor repeats."""

from __future__ import annotations

from typing import Any

import torch

from psc_capture.engine.prefill import Prefiller
from psc_capture.engine.runner import NetworkName, open_network
from psc_capture.engine.sharing import MIN_SHARED_SCORES, arrange
from psc_capture.tracing.layout import Layout
from psc_capture.tracing.prompts import Prompt
from psc_capture.tracing.tensors import upload_all


def read_by_prefill(
    model: Any,
    layout: Layout,
    texts: list[list[int]],
    positions: list[list[int]],
    sites: list[int],
    name: NetworkName,
    pass_tokens: int,
) -> torch.Tensor:
    """`[positions, sites, d_model]`, as `read_streams` gives it. Each text needs a position."""
    network = open_network(name, model, layout)
    prefiller = Prefiller(pass_tokens)
    prompts: list[Prompt] = [{"tokens": tokens, "transplants": []} for tokens in texts]
    entries = arrange(prompts, [min(wanted) for wanted in positions], MIN_SHARED_SCORES)
    wanted_of_text = dict(enumerate(positions))
    streams: dict[tuple[int, int], torch.Tensor] = {}
    with torch.no_grad():
        for group in prefiller.groups(entries):
            for prefill in prefiller.passes(prefiller.place(group, texts_in_use=[])):
                indices = prefill.find(wanted_of_text)
                # Not every kind of linear layer takes an input without rows.
                wanted = torch.tensor([*indices.values()] or [0])
                inputs = upload_all([prefill.tokens, prefill.positions, wanted], network.device)
                tokens, token_positions, wanted = inputs
                rows = network.streams(tokens, token_positions, prefill.attention, wanted, sites)
                streams.update(zip(indices, rows.cpu(), strict=False))
    return torch.stack(
        [streams[text, position] for text, wanted in enumerate(positions) for position in wanted]
    )
