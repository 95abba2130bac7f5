"""Decides which sequences are in the batch: a finished one leaves, and another takes its slot."""

from __future__ import annotations

from psc_capture.engine.sequence import Sequence

_REFILL_SHARE = 8
"""New sequences wait until one slot in so many is free, so that they can share a prefill."""


class Scheduler:
    """Runs at most `slots` sequences at a time, and admits them in the order given."""

    def __init__(self, sequences: list[Sequence], slots: int) -> None:
        self._slots = slots
        self._waiting = list(sequences)
        self.running: list[Sequence] = []
        """The sequence in each row of the batch."""

    @property
    def has_work(self) -> bool:
        return bool(self.running or self._waiting)

    def admit(self) -> list[Sequence]:
        """The waiting sequences that may start at this step. Prefill them, then `start` them."""
        free_slots = self._slots - len(self.running)
        if free_slots < max(1, self._slots // _REFILL_SHARE):
            return []
        admitted = self._waiting[:free_slots]
        del self._waiting[:free_slots]
        return admitted

    def start(self, sequences: list[Sequence]) -> None:
        """Make these the batch's last rows."""
        self.running += sequences

    def retire_finished(self) -> list[int]:
        """Drop the finished sequences. Returns the old row of each one that remains.

        The last rows fill the gaps, so that as little of the cache as possible has to move.
        """
        unfinished = [row for row, sequence in enumerate(self.running) if not sequence.is_finished]
        size = len(unfinished)
        fillers = iter([row for row in unfinished if row >= size])
        old_rows = [next(fillers) if self.running[row].is_finished else row for row in range(size)]
        self.running = [self.running[row] for row in old_rows]
        return old_rows
