"""Cuts work into batches that fit, and remembers when they had to be smaller."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import TypeVar

import torch

from psc_core.internal import halve_until_it_fits

MAX_ROWS = 512
"""The size of a batch, unless memory or `--batch-size` sets a lower one."""

T = TypeVar("T")


class Batcher:
    """Batches rows that are given by their indices.

    Its methods take the `order` in which to work, each row's width in tokens, and the `budget` of
    tokens that a batch may hold when padded. They yield each batch's rows with its result.
    """

    def __init__(self, max_rows: int | None) -> None:
        self._max_rows = max_rows or MAX_ROWS
        self._tokens_that_fit = float("inf")
        """Lowered, for all later calls too, whenever a batch runs out of memory."""

    def run(
        self,
        work: Callable[[list[int]], T],
        order: Sequence[int],
        widths: Sequence[int],
        budget: int,
        kinds: Sequence[int] | None = None,
    ) -> Iterator[tuple[list[int], T]]:
        """Call `work(rows)` on each batch. With `kinds`, only rows of one kind share a batch."""
        start = 0
        while start < len(order):
            batch = self._next_batch(order, start, widths, budget, kinds)
            rows, result = self._shrink_to_fit(
                partial(_work_on_first_rows, work, batch), batch, widths
            )
            start += len(rows)
            yield rows, result

    def run_refilling(
        self,
        work: Callable[[list[int], int], T],
        order: Sequence[int],
        widths: Sequence[int],
        budget: int,
    ) -> Iterator[tuple[list[int], T]]:
        """Call `work(rows, slots)`, for work that starts a waiting row whenever another ends.

        `slots` is the number of rows that fit in memory at once. `rows` are those, and then the
        following ones for as long as they are no wider and more than half as wide.
        """
        start = 0
        while start < len(order):
            batch = self._next_batch(order, start, widths, budget)
            attempt = partial(_work_with_refills, work, order[start:], widths)
            rows, result = self._shrink_to_fit(attempt, batch, widths)
            start += len(rows)
            yield rows, result

    def _next_batch(
        self,
        order: Sequence[int],
        start: int,
        widths: Sequence[int],
        budget: int,
        kinds: Sequence[int] | None = None,
    ) -> list[int]:
        """As many rows as fit, from `start` in the order, and at least one."""
        batch = [order[start]]
        width = widths[order[start]]
        for row in order[start + 1 : start + self._max_rows]:
            width = max(width, widths[row])
            if (len(batch) + 1) * width > min(budget, self._tokens_that_fit):
                break
            if kinds and kinds[row] != kinds[batch[0]]:
                break
            batch.append(row)
        return batch

    def _shrink_to_fit(
        self, attempt: Callable[[int], T], batch: list[int], widths: Sequence[int]
    ) -> T:
        """Attempt the batch, or else as many of its first rows as fit in memory."""
        width = max(widths[row] for row in batch)
        result, size = halve_until_it_fits(
            attempt,
            len(batch),
            row=f"text of {widths[batch[0]]:,} tokens",
            advice="Try --dtype bfloat16, a lower --max-memory, more GPUs, or --remote.",
            free_memory=_empty_device_caches,
        )
        if size < len(batch):
            self._tokens_that_fit = size * width
        return result


def _work_on_first_rows(
    work: Callable[[list[int]], T], batch: list[int], size: int
) -> tuple[list[int], T]:
    rows = batch[:size]
    return rows, work(rows)


def _work_with_refills(
    work: Callable[[list[int], int], T], waiting: Sequence[int], widths: Sequence[int], slots: int
) -> tuple[list[int], T]:
    rows = list(waiting[:slots])
    width = max(widths[row] for row in rows)
    for row in waiting[slots:]:
        if not width / 2 < widths[row] <= width:
            break
        rows.append(row)
    return rows, work(rows, slots)


def _empty_device_caches() -> None:
    torch.cuda.empty_cache()
    if torch.backends.mps.is_available():
        torch.mps.empty_cache()
