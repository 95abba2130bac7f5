"""A fast path: attention to each row's own pages on a CPU, as two `embedding_bag`s.

Matrix products would be tiny, need a copy of the pages, and read the padding too. `embedding_bag`
takes weighted sums of a table's rows near the speed of memory, and reads only the rows that it is
given. Attention's output is such a sum of values. A page's keys are kept transposed, so that its
scores are such a sum too, weighted by the query.
"""

from __future__ import annotations

from typing import TypedDict

import torch
from torch.nn.functional import embedding_bag, pad

from psc_capture.engine.row_cache import PAGE


class _Bags(TypedDict):
    """The arguments for some weighted sums of a table's rows."""

    table_rows: torch.Tensor
    offsets: torch.Tensor
    """Where in `table_rows` each sum starts. Padding has sums of no rows."""
    weight_rows: torch.Tensor
    """The rows of a matrix of weights which, laid end to end, weigh `table_rows`."""


class PageSums:
    """Reads the `pages` of rows that held `lengths` tokens before this step."""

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
            self._key_bags[shape] = {
                "table_rows": _rows_of(blocks, width),
                "offsets": _starts(width * is_read.flatten()),
                "weight_rows": is_read.nonzero()[:, 0].contiguous(),
            }
        sums = _weighted_sums(keys.view(-1, PAGE), self._key_bags[shape], queries.flatten(0, 1))
        return sums.view(rows, heads, -1)

    def weighted_values(self, weights: torch.Tensor, values: torch.Tensor) -> torch.Tensor:
        """`[rows, heads, width]`, from a sum for each query."""
        rows, heads, _ = weights.shape
        shape = heads, values.shape[1]
        if shape not in self._value_bags:
            is_read, blocks = self._blocks_read(*shape)
            self._value_bags[shape] = {
                "table_rows": _rows_of(blocks, PAGE),
                "offsets": _starts(PAGE * is_read.sum(1)),
                "weight_rows": is_read.flatten().nonzero()[:, 0],
            }
        sums = _weighted_sums(values.flatten(0, 2), self._value_bags[shape], weights.view(-1, PAGE))
        return sums.view(rows, heads, -1)

    def _blocks_read(self, heads: int, key_heads: int) -> tuple[torch.Tensor, torch.Tensor]:
        """A mask `[queries, pages]`, and the block of each pair in it: a key head of a page."""
        key_head = torch.arange(heads) // (heads // key_heads)
        blocks = self._pages[:, None] * key_heads + key_head[:, None]
        is_read = self._is_used.repeat_interleave(heads, 0)
        return is_read, blocks.flatten(0, 1)[is_read]


def _rows_of(blocks: torch.Tensor, size: int) -> torch.Tensor:
    return (blocks.int()[:, None] * size + torch.arange(size, dtype=torch.int32)).flatten()


def _starts(sizes: torch.Tensor) -> torch.Tensor:
    return pad(sizes.cumsum(0)[:-1], (1, 0)).int()


def _weighted_sums(table: torch.Tensor, bags: _Bags, weights: torch.Tensor) -> torch.Tensor:
    row_weights = weights.index_select(0, bags["weight_rows"]).flatten()
    return embedding_bag(
        bags["table_rows"], table, bags["offsets"], mode="sum", per_sample_weights=row_weights
    )
