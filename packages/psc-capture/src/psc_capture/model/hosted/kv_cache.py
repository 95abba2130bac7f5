"""A key-value cache that grows in place and lets finished rows go."""

from __future__ import annotations

from typing import Any

import torch
from transformers.cache_utils import DynamicLayer


class LayerCache(DynamicLayer):
    """One layer's keys and values for rows that all end at the same column.

    transformers' dynamic cache copies itself at every step, and its static one attends over
    columns not yet written and cannot lose rows.
    """

    def __init__(self, rows: int, length: int, capacity: int) -> None:
        DynamicLayer.__init__(self)  # Not super(): a method sent as source has no class cell.
        self.rows, self.length, self.capacity = rows, length, capacity
        self.spaces: list[torch.Tensor] = []
        self.is_initialized = True

    def _reserve(self, states: tuple[torch.Tensor, torch.Tensor]) -> None:
        for like in () if self.spaces else states:
            space = like.new_empty(self.rows, like.shape[1], self.capacity, like.shape[3])
            space[:, :, : self.length] = 0  # Masked columns still count if they hold a NaN.
            self.spaces.append(space)

    def place(self, row: int, keys: torch.Tensor, values: torch.Tensor) -> None:
        """Put a prompt's `[1, heads, tokens, width]` states just before the next column."""
        self._reserve((keys, values))
        for space, states in zip(self.spaces, (keys, values), strict=True):
            space[row, :, self.length - states.shape[2] : self.length] = states[0]

    def update(self, key_states: Any, value_states: Any, *args: Any, **kwargs: Any) -> Any:
        self._reserve((key_states, value_states))
        start, self.length = self.length, self.length + key_states.shape[2]
        for space, states in zip(self.spaces, (key_states, value_states), strict=True):
            space[: self.rows, :, start : self.length] = states
        self.keys, self.values = (space[: self.rows, :, : self.length] for space in self.spaces)
        return self.keys, self.values

    def get_seq_length(self) -> int:
        return self.length

    def shrink(self, rows: int, gaps: list[int], movers: list[int]) -> None:
        """Keep the first `rows` rows, after copying `movers` from beyond them into `gaps`."""
        for space in self.spaces if gaps else ():
            space[gaps, :, : self.length] = space[movers, :, : self.length]
        self.rows = rows
