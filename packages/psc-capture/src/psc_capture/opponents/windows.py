"""Reads the ends of texts of any length, through windows that fit a model's context."""

from collections.abc import Sequence
from math import ceil

_OVERLAP = 1 / 3
"""The share of a window that is read again in the next, and so the least before any boundary."""


class Windows:
    """Gathers the `sequences` and `positions` that a tracer takes, one boundary at a time.

    A boundary's window depends only on how many tokens come before it, never on what follows.
    Every window begins with the `start_tokens`, such as a BOS.
    """

    def __init__(self, context: int, start_tokens: Sequence[int] = ()) -> None:
        self.sequences: list[list[int]] = []
        self.positions: list[list[int]] = []
        self._start_tokens = start_tokens
        self._size = context - len(start_tokens)
        self._stride = ceil(self._size * (1 - _OVERLAP))

    def add(self, tokens: Sequence[int]) -> None:
        """Have the stream read at the last of these tokens."""
        excess = max(0, len(tokens) - self._size)
        first = ceil(excess / self._stride) * self._stride
        window = [*self._start_tokens, *tokens[first:]]
        if self.sequences and window[: len(self.sequences[-1])] == self.sequences[-1]:
            self.sequences[-1] = window
        else:
            self.sequences.append(window)
            self.positions.append([])
        self.positions[-1].append(len(window) - 1)
