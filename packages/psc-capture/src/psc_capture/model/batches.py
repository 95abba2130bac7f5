"""Cuts work into batches that fit, and into smaller ones when they turn out not to."""

import gc
from collections.abc import Callable, Iterator, Sequence
from itertools import takewhile
from typing import TypeVar

import torch

from psc_core import PscError
from psc_core.kit import first_line, is_out_of_memory, note

T = TypeVar("T")


class Batcher:
    """Remembers, from call to call, how far it had to shrink."""

    def __init__(self, max_rows: int) -> None:
        self._max_rows = max_rows
        self._max_tokens = float("inf")

    def run(
        self,
        work: Callable[..., T],
        order: Sequence[int],
        widths: Sequence[int],
        tokens: int,
        kinds: Sequence[object] | None = None,
        refills: bool = False,
    ) -> Iterator[tuple[list[int], T]]:
        """Batches of the rows in `order`, of at most `tokens` when padded, with their results.

        Only rows of one kind share a batch. Work that `refills` its batch gets all the rows of
        about that width, and then the number that it may hold at once.
        """
        start = 0
        while start < len(order):
            rows, width = [order[start]], widths[order[start]]
            for row in order[start + 1 : start + self._max_rows]:
                if kinds and kinds[row] != kinds[rows[0]]:
                    break
                if (len(rows) + 1) * max(width, widths[row]) > min(tokens, self._max_tokens):
                    break
                rows.append(row)
                width = max(width, widths[row])
            later = order[start + len(rows) :] if refills else ()
            pool = [*rows, *takewhile(lambda row: width / 2 < widths[row] <= width, later)]  # noqa: B023
            try:
                result = work(pool, len(rows)) if refills else work(rows)
            except (MemoryError, RuntimeError) as error:
                if not is_out_of_memory(error):
                    raise
                if len(rows) == 1:
                    raise PscError(
                        f"Out of memory on a single text of {width:,} tokens: {first_line(error)}\n"
                        "Try --dtype bfloat16, a lower --max-memory, more GPUs, or --remote."
                    ) from error
                self._max_tokens = len(rows) // 2 * width
                note(
                    f"{len(rows)} rows were too many: {first_line(error)[:80]}. Going on with half."
                )
            else:
                start += len(pool)
                yield pool, result
                continue
            gc.collect()  # Only here has the exception let go of the failed batch's tensors.
            torch.cuda.empty_cache()
            if torch.backends.mps.is_available():
                torch.mps.empty_cache()
