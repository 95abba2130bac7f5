"""The keys and values that only one row reads, in pages, so that rows come and go freely."""

from __future__ import annotations

import torch

from psc_capture.engine.prompt_cache import PromptCache
from psc_capture.tracing.tensors import upload

PAGE = 32
"""How many tokens a page holds."""
SPARE_PAGE = 0
"""The page that pads a table of pages, and to which the rows that pad a batch write."""


def whole_pages(tokens: int) -> int:
    """The tokens, rounded up to whole pages."""
    return (tokens + PAGE - 1) // PAGE * PAGE


class RowCache:
    """Room for so many `tokens`. On a CPU, a page takes no memory until it is first used."""

    def __init__(self, tokens: int) -> None:
        self._capacity = 1 + whole_pages(tokens) // PAGE
        self._pages_used = 1
        self._returned: list[int] = []
        self.layers: list[tuple[torch.Tensor, torch.Tensor]] = []
        """Each layer's keys `[pages, key heads, width, PAGE]` and values `[pages, key heads, PAGE,
        width]`. Pages in use are finite throughout, since a NaN spoils attention even if masked."""

    def allocate_like(self, prompt_cache: PromptCache) -> None:
        for keys, values in prompt_cache.layers[len(self.layers) :]:
            _, heads, width = keys.shape
            key_pages = keys.new_empty(self._capacity, heads, width, PAGE)
            value_pages = values.new_empty(self._capacity, heads, PAGE, values.shape[-1])
            self.layers.append((key_pages, value_pages))
            key_pages[SPARE_PAGE].zero_()
            value_pages[SPARE_PAGE].zero_()

    def take_pages(self, count: int) -> list[int]:
        pages = [self._returned.pop() for _ in range(min(count, len(self._returned)))]
        start, end = self._pages_used, self._pages_used + count - len(pages)
        if end > start:
            for keys, values in self.layers:
                keys[start:end].zero_()
                values[start:end].zero_()
        self._pages_used = end
        return [*pages, *range(start, end)]

    def give_back(self, pages: list[int]) -> None:
        self._returned += pages

    def fill(self, pages: list[int], prompt_cache: PromptCache, columns: torch.Tensor) -> None:
        """Copy `PAGE` of the prompt cache's columns into each of the pages."""
        for (keys, values), prefilled in zip(self.layers, prompt_cache.layers, strict=True):
            targets = upload(torch.tensor(pages), keys.device)
            sources = upload(columns, keys.device)
            new_keys, new_values = (
                states.index_select(0, sources).unflatten(0, (-1, PAGE)) for states in prefilled
            )
            keys.index_copy_(0, targets, new_keys.permute(0, 2, 3, 1))
            values.index_copy_(0, targets, new_values.transpose(1, 2))

    def write(
        self,
        layer: int,
        pages: torch.Tensor,
        offsets: torch.Tensor,
        keys: torch.Tensor,
        values: torch.Tensor,
    ) -> None:
        """Store a token `[rows, key heads, width]` for each row, at an offset within a page."""
        key_pages, value_pages = self.layers[layer]
        key_pages[pages, :, :, offsets] = keys
        value_pages[pages, :, offsets] = values
