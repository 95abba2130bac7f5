"""The keys and values of prompts, with one column for a token however many prompts have it."""

from __future__ import annotations

import torch

_GROWTH = 1.25


class PromptCache:
    """A text is known by its columns, which need not be adjacent. It grows when it has to.

    Unused columns are kept finite, since a NaN spoils attention even if it is masked.
    """

    def __init__(self) -> None:
        self.positions = torch.zeros(0, dtype=torch.long)
        """The position, within its text, of the token in each column."""
        self.layers: list[list[torch.Tensor]] = []
        """Each layer's keys and values, `[columns, key heads, width]`, once any have come."""

    @property
    def size(self) -> int:
        return len(self.positions)

    def free_columns(self, count: int, texts_in_use: list[torch.Tensor]) -> torch.Tensor:
        """At least `count` columns, in ascending order, that none of these texts has."""
        is_free = torch.ones(self.size, dtype=torch.bool)
        for columns in texts_in_use:
            is_free[columns] = False
        free = is_free.nonzero()[:, 0]
        if len(free) >= count:
            return free
        size = int(_GROWTH * (self.size + count - len(free)))
        added = torch.arange(self.size, size)
        self.positions = _lengthened(self.positions, size)
        for layer in self.layers:
            layer[:] = [_lengthened(buffer, size) for buffer in layer]
        return torch.cat([free, added])

    def membership(self, texts: list[torch.Tensor]) -> torch.Tensor:
        """`[texts, columns]`: whether each text has each column."""
        has_column = torch.zeros(len(texts), self.size, dtype=torch.bool)
        for row, columns in zip(has_column, texts, strict=True):
            row.index_fill_(0, columns, True)
        return has_column

    def write(
        self, layer: int, columns: torch.Tensor, keys: torch.Tensor, values: torch.Tensor
    ) -> None:
        if layer == len(self.layers):
            self.layers.append([_lengthened(states[:0], self.size) for states in (keys, values)])
        for buffer, states in zip(self.layers[layer], (keys, values), strict=True):
            buffer.index_copy_(0, columns, states)


def _lengthened(buffer: torch.Tensor, size: int) -> torch.Tensor:
    return torch.cat([buffer, buffer.new_zeros(size - len(buffer), *buffer.shape[1:])])
