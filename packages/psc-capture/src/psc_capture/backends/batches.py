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

    Its methods take each row's width in tokens, and the `budget` of tokens that a batch may hold.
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
        """Yield each padded batch's rows, in this `order`, with the result of `work(rows)`.

        With `kinds`, only rows of one kind share a batch.
        """
        start = 0
        while start < len(order):
            batch = self._next_batch(order, start, widths, budget, kinds)
            rows, result = self._shrink_to_fit(
                partial(_work_on_first_rows, work, batch), batch, widths
            )
            start += len(rows)
            yield rows, result

    def run_refilling(self, work: Callable[[int, int], T], widths: Sequence[int], budget: int) -> T:
        """Call `work(slots, budget)`, for work that takes all the rows and batches them itself.

        It may run `slots` rows at once, within `budget` tokens. Both halve if memory runs out.
        """
        most_slots = min(len(widths), self._max_rows)
        most_tokens = int(min(budget, self._tokens_that_fit, most_slots * max(widths)))
        result, slots = _halve_until_it_fits(
            lambda slots: work(slots, most_tokens * slots // most_slots), most_slots, max(widths)
        )
        if slots < most_slots:
            self._tokens_that_fit = most_tokens * slots // most_slots
        return result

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
        result, size = _halve_until_it_fits(attempt, len(batch), widths[batch[0]])
        if size < len(batch):
            self._tokens_that_fit = size * width
        return result


def _work_on_first_rows(
    work: Callable[[list[int]], T], batch: list[int], size: int
) -> tuple[list[int], T]:
    rows = batch[:size]
    return rows, work(rows)


def _halve_until_it_fits(attempt: Callable[[int], T], size: int, width: int) -> tuple[T, int]:
    return halve_until_it_fits(
        attempt,
        size,
        row=f"text of {width:,} tokens",
        advice="Try --dtype bfloat16, a lower --max-memory, more GPUs, or --remote.",
        free_memory=_empty_device_caches,
    )


def _empty_device_caches() -> None:
    torch.cuda.empty_cache()
    if torch.backends.mps.is_available():
        torch.mps.empty_cache()
