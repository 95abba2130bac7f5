"""Reads the residual stream by the engine's prefill, which has neither padding nor repeats."""

from __future__ import annotations

from functools import partial
from typing import Any

import torch

from psc_capture.engine.network import NetworkName
from psc_capture.engine.prefill import Prefiller
from psc_capture.engine.runner import open_network
from psc_capture.engine.sharing import MIN_SHARED_SCORES, arrange
from psc_capture.tracing.layout import Layout
from psc_capture.tracing.prompts import Prompt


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
    prefiller = Prefiller(pass_tokens, network.device)
    prompts: list[Prompt] = [{"tokens": tokens, "transplants": []} for tokens in texts]
    entries = arrange(prompts, [min(wanted) for wanted in positions], MIN_SHARED_SCORES)
    streams: dict[tuple[int, int], torch.Tensor] = {}
    with torch.no_grad():
        for group in prefiller.groups(entries):
            columns = prefiller.place(group, columns_in_use=[])
            wanted = [set(positions[entry.index]) for entry in group]
            rows = prefiller.read(group, columns, wanted, partial(network.streams, sites=sites))
            places = [
                (entry.index, position)
                for entry, of_entry in zip(group, wanted, strict=True)
                for position in sorted(of_entry)
            ]
            streams.update(zip(places, rows.cpu(), strict=True))
    return torch.stack(
        [streams[text, position] for text, wanted in enumerate(positions) for position in wanted]
    )
