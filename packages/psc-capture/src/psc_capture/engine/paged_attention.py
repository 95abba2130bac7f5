"""Attention of each row's one query to the row's own pages."""

from __future__ import annotations

from typing import NamedTuple

import torch
from torch.nn.functional import embedding_bag, pad

from psc_capture.engine.attention import PartialAttention, Scoring, masked_softmax, score_mask
from psc_capture.engine.caches import PAGE, RowCache

_PAGE_SUMS_DEVICE = "cpu"
"""The type of device on which `_PageSums` stands in for matrix products."""


class PagedAttention:
    """The attention of one step to the rows' `pages`, which hold `lengths` tokens before it."""

    def __init__(
        self, cache: RowCache, pages: torch.Tensor, lengths: torch.Tensor, window: int | None
    ) -> None:
        self._cache = cache
        self._written_pages = pages.gather(1, lengths[:, None] // PAGE)[:, 0]
        self._written_offsets = lengths % PAGE
        columns = torch.arange(pages.shape[1] * PAGE, device=lengths.device)
        self._mask = score_mask(columns <= lengths[:, None], lengths, columns, window)[:, None]
        self._products = _PageProducts(pages)
        self._reader: _PageProducts | _PageSums = self._products
        if lengths.device.type == _PAGE_SUMS_DEVICE:
            self._reader = _PageSums(pages, lengths)

    def __call__(
        self,
        layer: int,
        queries: torch.Tensor,
        keys: torch.Tensor,
        values: torch.Tensor,
        scoring: Scoring,
    ) -> PartialAttention:
        """Store each row's new key and value, and attend to all that its pages hold."""
        key_pages, value_pages = self._cache.layers[layer]
        key_pages[self._written_pages, :, :, self._written_offsets] = keys
        value_pages[self._written_pages, :, self._written_offsets] = values

        def multiply(dtype: torch.dtype) -> torch.Tensor:
            # Widening the keys takes a copy, which should be of the pages in use only.
            reader = self._reader if dtype == keys.dtype else self._products
            return reader.scores(queries.to(dtype) * scoring.scale, key_pages)

        weights, logsumexp = masked_softmax(multiply, values, self._mask, scoring)
        return self._reader.weighted_values(weights, value_pages), logsumexp


class _PageProducts:
    """Reads each row's `pages` by copying them side by side, which works on any device."""

    def __init__(self, pages: torch.Tensor) -> None:
        self._pages = pages

    def scores(self, queries: torch.Tensor, keys: torch.Tensor) -> torch.Tensor:
        """`[rows, heads, columns]`"""
        by_row = keys[self._pages].permute(0, 2, 3, 1, 4)
        by_row = by_row.to(queries.dtype, memory_format=torch.contiguous_format).flatten(3)
        return (queries.unflatten(1, (keys.shape[1], -1)) @ by_row).flatten(1, 2)

    def weighted_values(self, weights: torch.Tensor, values: torch.Tensor) -> torch.Tensor:
        """`[rows, heads, width]`"""
        heads = torch.arange(values.shape[1], device=values.device)
        by_row = values[self._pages[:, None], heads[:, None]].flatten(2, 3)
        return (weights.unflatten(1, (len(heads), -1)) @ by_row).flatten(1, 2)


class _Bags(NamedTuple):
    """The arguments of `embedding_bag`, for some weighted sums of a table's rows."""

    table_rows: torch.Tensor
    offsets: torch.Tensor
    """Where in `table_rows` each sum starts. Padding has sums of no rows."""
    weight_rows: torch.Tensor
    """The rows of a matrix of weights which, laid end to end, weigh `table_rows`."""


class _PageSums:
    """Reads each row's `pages` where they lie, by two `embedding_bag`s, which suits a CPU.

    `embedding_bag` takes weighted sums of a table's rows near the speed of memory, and reads no
    padding. Attention's output is such a sum of values. A page's keys are kept transposed, so that
    its scores are such a sum too, weighted by the query.
    """

    def __init__(self, pages: torch.Tensor, lengths: torch.Tensor) -> None:
        self._pages = pages
        self._is_used = torch.arange(pages.shape[1]) * PAGE <= lengths[:, None]
        self._key_bags: dict[tuple[int, int, int], _Bags] = {}
        self._value_bags: dict[tuple[int, int], _Bags] = {}

    def scores(self, queries: torch.Tensor, keys: torch.Tensor) -> torch.Tensor:
        """`[rows, heads, columns]`, from a sum for each query and page."""
        rows, heads, width = queries.shape
        shape = heads, keys.shape[1], width
        if shape not in self._key_bags:
            is_read, blocks = self._blocks_read(heads, keys.shape[1])
            self._key_bags[shape] = _Bags(
                table_rows=_rows_of(blocks, width),
                offsets=_starts(width * is_read.flatten()),
                weight_rows=is_read.nonzero()[:, 0].contiguous(),
            )
        sums = _weighted_sums(keys.view(-1, PAGE), self._key_bags[shape], queries.flatten(0, 1))
        return sums.view(rows, heads, -1)

    def weighted_values(self, weights: torch.Tensor, values: torch.Tensor) -> torch.Tensor:
        """`[rows, heads, width]`, from a sum for each query."""
        rows, heads, _ = weights.shape
        shape = heads, values.shape[1]
        if shape not in self._value_bags:
            is_read, blocks = self._blocks_read(*shape)
            self._value_bags[shape] = _Bags(
                table_rows=_rows_of(blocks, PAGE),
                offsets=_starts(PAGE * is_read.sum(1)),
                weight_rows=is_read.flatten().nonzero()[:, 0],
            )
        sums = _weighted_sums(values.flatten(0, 2), self._value_bags[shape], weights.view(-1, PAGE))
        return sums.view(rows, heads, -1)

    def _blocks_read(self, heads: int, key_heads: int) -> tuple[torch.Tensor, torch.Tensor]:
        """Return whether each query reads each page, `[queries, pages]`, and the blocks so read.

        A query is one head of one row. A block is one key head of one page, numbered in the cache.
        """
        key_head = torch.arange(heads) // (heads // key_heads)
        blocks = self._pages[:, None] * key_heads + key_head[:, None]
        is_read = self._is_used.repeat_interleave(heads, 0)
        return is_read, blocks.flatten(0, 1)[is_read]


def _rows_of(blocks: torch.Tensor, size: int) -> torch.Tensor:
    """Return the table's rows that some blocks of `size` rows hold, end to end."""
    return (blocks.int()[:, None] * size + torch.arange(size, dtype=torch.int32)).flatten()


def _starts(sizes: torch.Tensor) -> torch.Tensor:
    """Return where each of some runs starts, if they are laid end to end."""
    return pad(sizes.cumsum(0)[:-1], (1, 0)).int()


def _weighted_sums(table: torch.Tensor, bags: _Bags, weights: torch.Tensor) -> torch.Tensor:
    row_weights = weights.index_select(0, bags.weight_rows).flatten()
    return embedding_bag(
        bags.table_rows, table, bags.offsets, mode="sum", per_sample_weights=row_weights
    )
