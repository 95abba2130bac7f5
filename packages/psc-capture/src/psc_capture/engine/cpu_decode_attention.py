"""A fast path: attention for one new token of each row on a CPU, as two `embedding_bag`s.

torch's own kernel makes a tiny matrix product for each head, and reads the padding too.
`embedding_bag` takes weighted sums of a table's rows near the speed of memory, and reads only the
rows that it is given. Attention's output is such a sum of values. The keys are kept transposed, so
that a page of scores is such a sum too, weighted by the query.
"""

from __future__ import annotations

from typing import Any, TypedDict

import torch
from torch.nn.functional import embedding_bag, pad, scaled_dot_product_attention

from psc_capture.tracing.cpu_prefill_attention import too_large_to_round

PAGE = 64
"""How many columns are scored together."""
_VALUE_RUN = 16
"""How many columns' values are read or skipped together."""


class Bags(TypedDict):
    """The arguments for some weighted sums of a table's rows."""

    table_rows: torch.Tensor
    offsets: torch.Tensor
    """Where in `table_rows` each sum starts. Padding has sums of no rows."""
    weight_rows: torch.Tensor
    """The rows of a matrix of weights which, laid end to end, weigh `table_rows`."""


class StepPlan:
    """Which parts of the cache one step reads. Layers of one shape share the indices.

    The cache is `columns` wide. Its rows begin at `starts`, and the step writes the column `end`.
    """

    def __init__(self, starts: list[int], end: int, columns: int) -> None:
        self._starts = torch.tensor(starts)
        self._end = end
        self._columns = columns
        self.left = min(starts) // PAGE * PAGE
        self.right = (end // PAGE + 1) * PAGE
        self.margins = min(starts) - self.left, self.right - end - 1
        """How far the whole pages, from `left` to `right`, reach beyond the columns in use."""
        self._bags_by_shape: dict[tuple[int, int, int], tuple[Bags, Bags]] = {}

    def bags(self, key_heads: int, group: int, width: int) -> tuple[Bags, Bags]:
        """The sums over the keys and over the values. `group` queries share each key head."""
        shape = key_heads, group, width
        if shape not in self._bags_by_shape:
            self._bags_by_shape[shape] = self._key_bags(*shape), self._value_bags(key_heads, group)
        return self._bags_by_shape[shape]

    def _key_bags(self, key_heads: int, group: int, width: int) -> Bags:
        """A sum for each query and page. The table has a row for each head, dimension and page."""
        is_read, query, first_column = self._stretches_read(PAGE, key_heads * group)
        pages = self._columns // PAGE
        first_row = query // group * width * pages + first_column // PAGE
        table_rows = first_row[:, None] + torch.arange(width, dtype=torch.int32) * pages
        offsets = width * pad(is_read.flatten().cumsum(0)[:-1], (1, 0))
        return {"table_rows": table_rows.flatten(), "offsets": offsets.int(), "weight_rows": query}

    def _value_bags(self, key_heads: int, group: int) -> Bags:
        """A sum for each query. The table has a row for each head and column."""
        is_read, query, first_column = self._stretches_read(_VALUE_RUN, key_heads * group)
        first_row = query // group * self._columns + first_column
        table_rows = first_row[:, None] + torch.arange(_VALUE_RUN).int()
        offsets = _VALUE_RUN * pad(is_read.sum(1).cumsum(0)[:-1], (1, 0))
        return {
            "table_rows": table_rows.flatten(),
            "offsets": offsets.int(),
            "weight_rows": is_read.flatten().nonzero()[:, 0],
        }

    def _stretches_read(
        self, size: int, queries_per_row: int
    ) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
        """Which stretches of `size` columns hold a part of each query's row.

        Returns a mask `[queries, stretches]`, and for each pair in it the query and first column.
        """
        first_columns = torch.arange(self.left, self.right, size)
        is_read = (first_columns + size > self._starts[:, None]) & (first_columns <= self._end)
        is_read = is_read.repeat_interleave(queries_per_row, 0)
        query, stretch = is_read.nonzero().int().T
        return is_read, query.contiguous(), self.left + stretch * size


class _MarkedKeys(torch.Tensor):
    """Keys that divert torch's attention to `attend`.

    Whatever else a model does with them gives a plain tensor, and so plain attention.
    """

    paired_values: torch.Tensor
    buffers: list[torch.Tensor]
    plan: StepPlan

    @classmethod
    def __torch_function__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        with torch._C.DisableTorchFunctionSubclass():
            if func is not scaled_dot_product_attention or len(args) != 3:
                return func(*args, **kwargs)
            query, keys, values = args
            output = attend(query, keys, values, **kwargs)
            if output is None:
                return func(query, keys.contiguous(), values, **kwargs)
            return output


def mark_keys(
    keys: torch.Tensor, values: torch.Tensor, buffers: list[torch.Tensor], plan: StepPlan
) -> torch.Tensor:
    """The keys, marked to take this path. `buffers` are the whole tensors that the two are in."""
    marked = keys.as_subclass(_MarkedKeys)
    marked.paired_values = values
    marked.buffers = buffers
    marked.plan = plan
    return marked


def attend(
    query: torch.Tensor,
    keys: Any,
    values: torch.Tensor,
    attn_mask: torch.Tensor | None = None,
    scale: float | None = None,
    enable_gqa: bool = False,
    **other_options: Any,
) -> torch.Tensor | None:
    """torch's `scaled_dot_product_attention`, or None where this way would differ from it."""
    if not isinstance(keys, _MarkedKeys) or values is not keys.paired_values:
        return None
    if attn_mask is None or any(other_options.values()):
        return None
    if attn_mask.dim() != 4 or attn_mask.shape[1:3] != (1, 1) or query.dtype != keys.dtype:
        return None
    rows, key_heads, length, width = keys.shape
    key_buffer, value_buffer = keys.buffers
    plan: StepPlan = keys.plan
    if scale is None:
        scale = width**-0.5
    if attn_mask.dtype == torch.bool:
        attn_mask = torch.where(attn_mask, 0, -torch.inf)

    queries = query.reshape(-1, width)
    key_bags, value_bags = plan.bags(key_heads, len(queries) // (rows * key_heads), width)
    scores = _weighted_sums(key_buffer.mT.view(-1, PAGE), key_bags, queries)
    first = plan.margins[0]
    scores = scores.view(rows, -1, plan.right - plan.left)[..., first : first + length]
    scores = scores.float().mul_(scale)
    scores += attn_mask[:, 0]
    if query.dtype != torch.float32 and too_large_to_round(scores):
        return None
    weights = pad(scores.softmax(-1).to(values.dtype), plan.margins).view(-1, _VALUE_RUN)
    output = _weighted_sums(value_buffer.view(-1, values.shape[-1]), value_bags, weights)
    return output.view(*query.shape[:3], -1)


def _weighted_sums(table: torch.Tensor, bags: Bags, weights: torch.Tensor) -> torch.Tensor:
    row_weights = weights.index_select(0, bags["weight_rows"]).flatten()
    return embedding_bag(
        bags["table_rows"], table, bags["offsets"], mode="sum", per_sample_weights=row_weights
    )
