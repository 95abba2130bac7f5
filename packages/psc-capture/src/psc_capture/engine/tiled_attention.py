"""Attention to the prompt cache, in tiles: runs of queries that meet their keys in one product.

A tile takes every column that any of its queries sees, and masks the rest. So the samples of one
prompt read its keys together, and a long prompt is cut along the diagonal of its causal mask.
"""

from __future__ import annotations

from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

import torch

from psc_capture.engine.attention import score_mask
from psc_capture.engine.caches import PromptCache
from psc_capture.tracing.tensors import upload, upload_all

# How many scores take as long as starting one more tile does.
_CPU_TILE_COST = 2048
_GPU_TILE_COST = 2**18
_COLUMN_COST = 4
"""How many scores take as long as fetching a column for one more tile does."""


class Tile(NamedTuple):
    """A run of queries, and the columns of the prompt cache that any of them sees."""

    queries: slice
    columns: torch.Tensor | slice
    key_positions: torch.Tensor
    visible: torch.Tensor
    """`[queries, columns]`"""


def plan_tiles(
    cache: PromptCache,
    prompt_columns: list[torch.Tensor],
    prompt_of_query: list[int],
    lengths: list[int],
    device: torch.device,
) -> list[Tile]:
    """Return tiles for queries that each see the first `lengths` columns of one prompt.

    The queries are in the order of their prompts, and within a prompt in that of their lengths.
    """
    tile_cost = _CPU_TILE_COST if device.type == "cpu" else _GPU_TILE_COST
    starts = _tile_starts(
        lengths, _new_columns(prompt_columns, prompt_of_query, lengths), tile_cost
    )
    tiles = []
    for start, end in pairwise([*starts, len(lengths)]):
        first = prompt_of_query[start]
        last = prompt_of_query[end - 1]
        seen_of_last = prompt_columns[last][: lengths[end - 1]]
        has_column = cache.membership([*prompt_columns[first:last], seen_of_last])
        columns = has_column.any(0).nonzero()[:, 0]
        if len(columns) == 0:  # A product needs a column, even if it is masked.
            columns = torch.tensor([0])
        key_positions = cache.positions[columns]
        prompts = torch.tensor(prompt_of_query[start:end]) - first
        is_in_prompt = has_column[:, columns][prompts]
        is_written = key_positions < torch.tensor(lengths[start:end])[:, None]
        visible = is_in_prompt & is_written
        tiles.append(Tile(slice(start, end), _slice_if_adjacent(columns), key_positions, visible))
    return upload_all(tiles, device)


def _new_columns(
    prompt_columns: list[torch.Tensor], prompt_of_query: list[int], lengths: list[int]
) -> list[int]:
    """For each query, how many columns it sees that the query before does not."""
    counts = [lengths[0]]
    for query in range(1, len(lengths)):
        in_common = min(lengths[query - 1], lengths[query])
        previous = prompt_columns[prompt_of_query[query - 1]]
        current = prompt_columns[prompt_of_query[query]]
        if previous is not current:
            in_common = int((previous[:in_common] == current[:in_common]).sum())
        counts.append(lengths[query] - in_common)
    return counts


def _tile_starts(lengths: list[int], new_columns: list[int], tile_cost: int) -> list[int]:
    """A tile ends where its masked scores have come to cost more than starting the next does."""
    starts = [0]
    columns = visible_scores = 0
    for query, (length, added) in enumerate(zip(lengths, new_columns, strict=True)):
        columns += added
        visible_scores += length
        masked_scores = (query + 1 - starts[-1]) * columns - visible_scores
        if masked_scores > tile_cost + _COLUMN_COST * length:
            starts.append(query)
            columns = visible_scores = length
    return starts


def _slice_if_adjacent(columns: torch.Tensor) -> torch.Tensor | slice:
    """Return adjacent columns as a slice, which reads the cache without a copy."""
    start, end = int(columns[0]), int(columns[-1]) + 1
    return slice(start, end) if end - start == len(columns) else columns


class TileReader:
    """Fetches the tiles' operands for each layer of a pass, whose queries have these positions."""

    def __init__(self, cache: PromptCache, tiles: list[Tile], positions: torch.Tensor) -> None:
        self._cache = cache
        self._tiles = tiles
        self._positions = positions
        self._masked: dict[tuple[torch.device, int | None], list[tuple[Tile, torch.Tensor]]] = {}

    def operands(
        self, layer: int, queries: torch.Tensor, window: int | None
    ) -> Iterator[tuple[torch.Tensor, torch.Tensor, torch.Tensor, torch.Tensor]]:
        """Each tile's queries, keys, values and mask."""
        device_and_window = queries.device, window
        if device_and_window not in self._masked:
            self._masked[device_and_window] = list(self._with_masks(queries.device, window))
        keys, values = self._cache.layers[layer]
        for tile, mask in self._masked[device_and_window]:
            columns = tile.columns
            yield queries[tile.queries], _select(keys, columns), _select(values, columns), mask

    def _with_masks(
        self, device: torch.device, window: int | None
    ) -> Iterator[tuple[Tile, torch.Tensor]]:
        positions = upload(self._positions, device)
        for tile in upload_all(self._tiles, device):
            query_positions = positions[tile.queries]
            yield tile, score_mask(tile.visible, query_positions, tile.key_positions, window)


def _select(buffer: torch.Tensor, columns: torch.Tensor | slice) -> torch.Tensor:
    """Return some columns of a buffer. `index_select` is several times as fast as indexing."""
    if isinstance(columns, slice):
        return buffer[columns]
    return buffer.index_select(0, columns)
