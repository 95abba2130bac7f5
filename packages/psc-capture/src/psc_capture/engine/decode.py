"""One step, in which every row reads one token. It is a function of a few tensors and the caches.

A row attends to its shared prefix in one product with its neighbours, and to its own pages alone.
The two results are merged, as if one softmax had run over both.
"""

from __future__ import annotations

from typing import NamedTuple

import torch

from psc_capture.engine.attention import Scoring, attend, merge_partials, with_sinks
from psc_capture.engine.caches import PromptCache, RowCache
from psc_capture.engine.network import Network, Pass
from psc_capture.engine.paged_attention import PagedAttention
from psc_capture.engine.tiled_attention import Tile, TileReader
from psc_capture.tracing.tensors import upload_all


class Step(NamedTuple):
    """The inputs of a step. Each tensor has a row for each row of the batch."""

    tokens: torch.Tensor
    positions: torch.Tensor
    lengths: torch.Tensor
    """How many tokens the row has in its pages, before this one."""
    pages: torch.Tensor
    """`[rows, n]`"""
    tiles: list[Tile]
    """What the rows see in the prompt cache, if anything."""


def run_step(
    network: Network, prompt_cache: PromptCache, row_cache: RowCache, step: Step
) -> torch.Tensor:
    """Return the logits `[rows, vocabulary]` after each row's new token."""
    attention = DecodeAttention(step, prompt_cache, row_cache)
    all_rows = torch.arange(len(step.tokens), device=step.tokens.device)
    return network.logits(Pass(step.tokens, step.positions, attention, patches={}, wanted=all_rows))


class DecodeAttention:
    """The `Attention` of a step."""

    def __init__(self, step: Step, prompt_cache: PromptCache, row_cache: RowCache) -> None:
        self._step = step
        self._row_cache = row_cache
        self._tiles = TileReader(prompt_cache, step.tiles, step.positions)
        self._paged: dict[tuple[torch.device, int | None], PagedAttention] = {}

    def __call__(
        self,
        layer: int,
        queries: torch.Tensor,
        keys: torch.Tensor,
        values: torch.Tensor,
        scoring: Scoring,
    ) -> torch.Tensor:
        device_and_window = keys.device, scoring.window
        if device_and_window not in self._paged:
            pages, lengths = upload_all([self._step.pages, self._step.lengths], keys.device)
            self._paged[device_and_window] = PagedAttention(
                self._row_cache, pages, lengths, scoring.window
            )
        attended = self._paged[device_and_window](layer, queries, keys, values, scoring)
        if self._step.tiles:
            tiles = self._tiles.operands(layer, queries, scoring.window)
            of_tiles = [attend(*operands, scoring) for operands in tiles]
            outputs, logsumexps = zip(*of_tiles, strict=True)
            of_prefix = torch.cat(outputs), torch.cat(logsumexps)
            attended = merge_partials(attended, of_prefix)
        return with_sinks(attended, scoring)
