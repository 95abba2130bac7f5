"""Covers what the rows read in the prompt cache with a few rectangles, each one matrix product."""

from __future__ import annotations

from typing import TypedDict

import torch

from psc_capture.engine.prompt_cache import PromptCache

_STRETCH = 64
"""Products are put together from stretches of so many columns."""
_JOINING_SCORES = 128
"""What one more product costs each of its rows, in scores: a smaller product, and a join."""


class Product(TypedDict):
    """Some rows, and the columns from `start` up to `end` that they meet together."""

    start: int
    end: int
    rows: torch.Tensor
    key_positions: torch.Tensor
    visible: torch.Tensor
    """`[rows, columns]`: false beyond a row's boundary, and for other texts."""


class SharedPlan(TypedDict):
    products: list[Product]
    results: torch.Tensor
    """`[rows, n]`: where each row's results are among those of all products, laid end to end."""
    is_padding: torch.Tensor
    """`[rows, n]`: true for the places in `results` that a row has no use for."""


def plan_products(cache: PromptCache, texts: list[torch.Tensor], overhead: int) -> SharedPlan:
    """The products for rows that read these columns. One costs as much as `overhead` scores."""
    visible = cache.membership(texts)
    products: list[Product] = []
    results: list[list[int]] = [[] for _ in texts]
    next_result = 0
    for start, end in _cover(visible, overhead):
        rows = visible[:, start:end].any(1).nonzero()[:, 0]
        products.append(
            {
                "start": start,
                "end": end,
                "rows": rows,
                "key_positions": cache.positions[start:end],
                "visible": visible[rows, start:end],
            }
        )
        for row in rows.tolist():
            results[row].append(next_result)
            next_result += 1
    width = max(map(len, results))
    table = torch.tensor([row + [-1] * (width - len(row)) for row in results], dtype=torch.long)
    return {"products": products, "results": table.clamp(min=0), "is_padding": table < 0}


def _cover(visible: torch.Tensor, overhead: int) -> list[tuple[int, int]]:
    """Ranges of columns. One ends where it has wasted more scores than starting the next costs."""
    is_read = visible.any(0)
    ranges: list[tuple[int, int]] = []
    readers: set[int] = set()
    needed_scores = 0
    for first in range(0, visible.shape[1], _STRETCH):
        columns = first + is_read[first : first + _STRETCH].nonzero()[:, 0]
        if len(columns) == 0:
            continue
        start, end = int(columns[0]), int(columns[-1]) + 1
        new_readers = set(visible[:, start:end].any(1).nonzero()[:, 0].tolist())
        new_scores = len(new_readers) * (end - start)
        if ranges:
            range_start, _ = ranges[-1]
            scores = len(readers | new_readers) * (end - range_start)
            wasted_scores = scores - needed_scores - new_scores
            if wasted_scores <= overhead + _JOINING_SCORES * len(new_readers):
                ranges[-1] = range_start, end
                readers |= new_readers
                needed_scores += new_scores
                continue
        ranges.append((start, end))
        readers, needed_scores = new_readers, new_scores
    return ranges


def with_rows(plan: SharedPlan, old_rows: list[int], size: int) -> SharedPlan:
    """The plan for a batch of `size` rows that begins with these. Its products keep their shapes.

    The first row stands in for each one that has left, and its result there is not used.
    """
    padded_rows = torch.tensor(old_rows + old_rows[:1] * (size - len(old_rows)))
    new_row = torch.zeros(len(plan["results"]), dtype=torch.long)
    new_row[old_rows] = torch.arange(len(old_rows))
    return {
        "products": [{**product, "rows": new_row[product["rows"]]} for product in plan["products"]],
        "results": plan["results"][padded_rows],
        "is_padding": plan["is_padding"][padded_rows],
    }
