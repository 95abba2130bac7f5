"""The loop of the fast way, in which a finished sequence leaves, and another takes its slot."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

import torch

from psc_capture.engine.caches import whole_pages
from psc_capture.engine.kept_text import KeptText
from psc_capture.engine.network import Network
from psc_capture.engine.runner import Runner
from psc_capture.engine.sequence import Sequence
from psc_capture.engine.sharing import MIN_SHARED_SCORES, Entry, arrange, reusable_length
from psc_capture.tracing.prompts import last_position

_REFILL_SHARE = 8
"""New sequences wait until there is room for one in so many, so that they can share a prefill."""
_MAX_PADDING = 4
"""A step pads every row to the longest. That may come to so many times the cache's size."""


def write_fast(
    network: Network,
    sequences: list[Sequence],
    append_tokens: Callable[[list[Sequence], torch.Tensor], None],
    slots: int,
    cache_tokens: int,
    pass_tokens: int,
    kept: KeptText | None = None,
) -> None:
    """Write each sequence to its end. `append_tokens` gives some a token each from their logits.

    The first prompt is read through `kept`, which may hold most of it, and keeps it for next time.
    """
    jobs = [sequence.job for sequence in sequences]
    entries = arrange(list(jobs), list(map(reusable_length, jobs)), MIN_SHARED_SCORES)
    if kept:
        entries[0] = replace(entries[0], reused=last_position(entries[0].prompt))
        kept.keep(entries[0].prompt, entries[0].reused)
    scheduler = Scheduler(sequences, entries, slots, cache_tokens)
    runner = Runner(network, scheduler.most_row_tokens, pass_tokens)
    if kept:
        runner.start_with(kept.cache, entries[0].reused)
    while scheduler.has_work:
        admitted = scheduler.admit()
        if admitted:
            stepping = scheduler.running[-len(admitted) :]
            logits = runner.prefill(admitted)
        else:
            stepping = scheduler.running
            logits = runner.decode([sequence.last_token for sequence in stepping])
        append_tokens(stepping, logits)
        runner.retire(scheduler.retire_finished())


class Scheduler:
    """Admits sequences in the order of their `entries`.

    It runs at most `slots` at once, and no more than fit in a cache of `cache_tokens`.
    """

    def __init__(
        self, sequences: list[Sequence], entries: list[Entry], slots: int, cache_tokens: int
    ) -> None:
        self._entries = entries
        self._sequences = [sequences[entry.index] for entry in entries]
        self._slots = slots
        self._cache_tokens = cache_tokens
        self._row_tokens = [
            whole_pages(len(sequence.job["tokens"]) - entry.shared + sequence.max_new_tokens)
            for sequence, entry in zip(self._sequences, entries, strict=True)
        ]
        """The most that each entry can come to hold in the row cache."""
        self._rows: list[int] = []
        """The entry in each row of the batch, in ascending order."""
        self._next_entry = 0
        self._is_full = False

    @property
    def has_work(self) -> bool:
        return bool(self._rows) or self._next_entry < len(self._entries)

    @property
    def running(self) -> list[Sequence]:
        """The sequence in each row of the batch."""
        return [self._sequences[entry] for entry in self._rows]

    @property
    def most_row_tokens(self) -> int:
        """The most that the rows of any batch can hold in the row cache."""
        largest = sorted(self._row_tokens, reverse=True)[: self._slots]
        return max(largest[0], min(sum(largest), self._cache_tokens))

    def admit(self) -> list[Entry]:
        """Add the entries that may start now to the end of the batch, and return them."""
        waiting = len(self._entries) - self._next_entry
        if self._is_full or not waiting:
            return []
        self._is_full = True  # Until a sequence retires.
        free_slots = self._slots - len(self._rows)
        candidates = range(self._next_entry, self._next_entry + min(waiting, free_slots))
        count = self._count_that_fit([*self._rows, *candidates]) - len(self._rows)
        worth_a_prefill = max(1, len(self._rows) // _REFILL_SHARE)
        if count < min(waiting, worth_a_prefill):
            return []
        admitted = candidates[:count]
        self._rows += admitted
        self._next_entry += count
        return [self._entries[entry] for entry in admitted]

    def _count_that_fit(self, rows: list[int]) -> int:
        """How many of these entries the caches hold together. The first always fits."""
        tokens = widest = 0
        for count, entry in enumerate(rows):
            tokens += self._row_tokens[entry] + self._entries[entry].shared
            if count > 0:
                tokens -= self._shared_by_both(rows[count - 1], entry)
            widest = max(widest, self._row_tokens[entry])
            padded_tokens = (count + 1) * widest
            if count > 0 and max(tokens, padded_tokens // _MAX_PADDING) > self._cache_tokens:
                return count
        return len(rows)

    def _shared_by_both(self, earlier: int, later: int) -> int:
        """Return how many tokens two entries both keep in the prompt cache."""
        in_common = min(entry.reused for entry in self._entries[earlier + 1 : later + 1])
        return min(in_common, self._entries[earlier].shared, self._entries[later].shared)

    def retire_finished(self) -> list[int]:
        """Drop the finished sequences, and return the rows that they had."""
        finished = [row for row, sequence in enumerate(self.running) if sequence.is_finished]
        if finished:
            self._rows = [entry for entry in self._rows if not self._sequences[entry].is_finished]
            self._is_full = False
        return finished
