"""A key-value cache that grows in place, and whose rows come and go."""

from __future__ import annotations

from typing import Any

import torch
from transformers.cache_utils import DynamicLayer

from psc_capture.model.hosted.bags import PAGE, Bags, in_bags

BAGS_ON = "cpu"


class Extent:
    """The part of the cache that is in use. All rows end at one column, and start where they do."""

    def __init__(self, slots: int, columns: int, end: int) -> None:
        self.slots, self.columns, self.end = slots, -(-columns // PAGE) * PAGE, end
        self.starts: list[int] = []
        self.first = end
        """The least of `starts`, as of the latest step."""
        self.bags: Bags | None = None

    @property
    def page_end(self) -> int:
        return (self.end // PAGE + 1) * PAGE


class LayerCache(DynamicLayer):
    """One layer's keys and values. Up to `page_end` they are finite: a masked NaN still counts.

    transformers' dynamic cache copies itself at every step, and its static one attends over
    columns not yet written and cannot lose rows.
    """

    is_compileable = True
    """So that transformers builds its mask without first waiting to see if there is padding."""

    def __init__(self, extent: Extent) -> None:
        DynamicLayer.__init__(self)  # Not super(): a method sent as source has no class cell.
        self.extent, self.is_initialized = extent, True
        self.spaces: list[torch.Tensor] = []

    def _reserve(self, states: tuple[torch.Tensor, torch.Tensor]) -> None:
        extent = self.extent
        for like in () if self.spaces else states:
            rows, last = (extent.slots, like.shape[1]), (extent.columns, like.shape[3])
            transposed = not self.spaces and like.device.type == BAGS_ON  # The keys.
            space = (
                like.new_empty(rows + last[::-1]).mT if transposed else like.new_empty(rows + last)
            )
            space[: len(extent.starts), :, : extent.page_end] = 0
            self.spaces.append(space)

    def clear(self, rows: slice) -> None:
        for space in self.spaces:
            space[rows, :, : self.extent.page_end] = 0

    def place(self, row: int, prefill: Any, tokens: torch.Tensor) -> None:
        """From `row` on, put `[rows, columns]` of a prefill's tokens, counted through its texts."""
        self._reserve((prefill.keys, prefill.values))
        (rows, width), end = tokens.shape, self.extent.end
        for space, states in zip(self.spaces, (prefill.keys, prefill.values), strict=True):
            chosen = states.transpose(1, 2).flatten(0, 1)
            chosen = chosen.index_select(0, tokens.flatten().to(space.device))
            space[row : row + rows, :, end - width : end] = chosen.unflatten(
                0, (rows, width)
            ).transpose(1, 2)

    def update(self, key_states: Any, value_states: Any, *args: Any, **kwargs: Any) -> Any:
        self._reserve((key_states, value_states))
        rows, first, end = len(self.extent.starts), self.extent.first, self.extent.end
        for space, states in zip(self.spaces, (key_states, value_states), strict=True):
            if end % PAGE == 0:
                space[:rows, :, end : end + PAGE] = 0
            space[:rows, :, end : end + 1] = states
        self.keys, self.values = (space[:rows, :, first : end + 1] for space in self.spaces)
        if self.extent.bags and self.keys.device.type == BAGS_ON:
            return in_bags(self.keys, self.values, self.spaces, self.extent.bags), self.values
        return self.keys, self.values

    def get_seq_length(self) -> int:
        return self.extent.end - self.extent.first

    def move(self, sources: torch.Tensor, targets: torch.Tensor) -> None:
        """Copy some rows over others."""
        for space in self.spaces:
            used = space[:, :, self.extent.first : self.extent.end]
            used.index_copy_(
                0, targets.to(space.device), used.index_select(0, sources.to(space.device))
            )

    def shift(self, columns: int) -> None:
        """Move every row so far towards the start."""
        rows, end = len(self.extent.starts), self.extent.end
        for space in self.spaces:
            space[:rows, :, : end - columns] = space[:rows, :, columns:end].clone()
