"""Reads the residual stream by the engine's prefill, which has neither padding nor repeats."""

from __future__ import annotations

from collections import defaultdict
from functools import partial
from itertools import count, pairwise
from typing import Any

import torch

from psc_capture.engine.network import NetworkName
from psc_capture.engine.prefill import Prefiller
from psc_capture.engine.runner import open_network
from psc_capture.engine.sharing import MIN_SHARED_SCORES, Entry, arrange, reusable_length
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
    """`[positions, sites, d_model]`, as `read_streams` gives it."""
    network = open_network(name, model, layout)
    prefiller = Prefiller(pass_tokens, network.device)
    prompts: list[Prompt] = [{"tokens": tokens, "transplants": []} for tokens in texts]
    entries = arrange(prompts, list(map(reusable_length, prompts)), MIN_SHARED_SCORES)
    rows = _rows_by_entry(entries, positions)
    streams: dict[int, torch.Tensor] = {}
    with torch.no_grad():
        for group in prefiller.groups(entries):
            columns = prefiller.place(group, columns_in_use=[])
            wanted = [set(rows[entry.index]) for entry in group]
            read = prefiller.read(group, columns, wanted, partial(network.streams, sites=sites))
            rows_of_streams = [
                rows[entry.index][position]
                for entry in group
                for position in sorted(rows[entry.index])
            ]
            for rows_of_stream, stream in zip(rows_of_streams, read.cpu(), strict=True):
                streams.update(dict.fromkeys(rows_of_stream, stream))
    return torch.stack([streams[row] for row in range(len(streams))])


def _rows_by_entry(entries: list[Entry], positions: list[list[int]]) -> list[dict[int, list[int]]]:
    """For each text, the positions that are read in its pass, each with its rows of the result.

    A position among the tokens that a text reuses is read in the earlier text that runs them.
    """
    rows: list[dict[int, list[int]]] = []
    next_row = count()
    for wanted in positions:
        rows.append(defaultdict(list))
        for position in wanted:
            rows[-1][position].append(next(next_row))
    for entry, earlier in pairwise(reversed(entries)):
        reused = [position for position in rows[entry.index] if position < entry.reused]
        for position in reused:
            rows[earlier.index][position] += rows[entry.index].pop(position)
    return rows
