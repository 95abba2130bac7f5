"""Where the fast way keeps keys and values: a prompt's once for all rows, and a row's own in pages.

What is unused in either is kept finite, since a NaN spoils attention even if it is masked.
"""

from __future__ import annotations

import torch

from psc_capture.tracing.tensors import upload

PAGE = 32
"""How many tokens a page holds."""
SPARE_PAGE = 0
"""The page that pads a table of pages, and to which finished rows write."""
_GROWTH = 1.25


class PromptCache:
    """The prefix cache: one column for a token, however many prompts have it. It grows as needed.

    A prompt is known by its columns, which need not be adjacent.
    """

    def __init__(self) -> None:
        self.positions = torch.zeros(0, dtype=torch.long)
        """The position, within its prompt, of the token in each column."""
        self.layers: list[list[torch.Tensor]] = []
        """Each layer's keys and values, `[columns, key heads, width]`, once any have come."""

    @property
    def size(self) -> int:
        return len(self.positions)

    def free_columns(self, count: int, columns_in_use: list[torch.Tensor]) -> torch.Tensor:
        """Return at least `count` columns, in ascending order, that are not in use."""
        is_free = torch.ones(self.size, dtype=torch.bool)
        for columns in columns_in_use:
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

    def membership(self, prompt_columns: list[torch.Tensor]) -> torch.Tensor:
        """`[prompts, columns]`: whether each prompt has each column."""
        has_column = torch.zeros(len(prompt_columns), self.size, dtype=torch.bool)
        for row, columns in zip(has_column, prompt_columns, strict=True):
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


def whole_pages(tokens: int) -> int:
    """The tokens, rounded up to whole pages."""
    return (tokens + PAGE - 1) // PAGE * PAGE


class RowCache:
    """The paged cache of what only one row sees, with room for so many `tokens`.

    On a CPU, a page takes no memory until it is first used.
    """

    def __init__(self, tokens: int) -> None:
        self._capacity = 1 + whole_pages(tokens) // PAGE
        self._pages_used = 1
        self._free_pages: list[int] = []
        self.layers: list[tuple[torch.Tensor, torch.Tensor]] = []
        """Each layer's keys `[pages, key heads, width, PAGE]` and values `[pages, key heads, PAGE,
        width]`."""

    def take_pages(self, count: int) -> list[int]:
        """Return pages that rows have given back, and then as many unused ones as it takes."""
        reused = min(count, len(self._free_pages))
        pages = [self._free_pages.pop() for _ in range(reused)]
        start = self._pages_used
        end = start + count - reused
        if end > start:
            for keys, values in self.layers:
                keys[start:end].zero_()
                values[start:end].zero_()
        self._pages_used = end
        return [*pages, *range(start, end)]

    def give_back(self, pages: list[int]) -> None:
        self._free_pages += pages

    def copy_from(
        self, prompt_cache: PromptCache, prompt_columns: list[torch.Tensor]
    ) -> list[list[int]]:
        """Copy each prompt's columns into new pages, and return each prompt's pages."""
        if not self.layers:
            self.layers = [self._allocate(*layer) for layer in prompt_cache.layers]
        padded = [_fill_last_page(columns) for columns in prompt_columns]
        columns = torch.cat(padded)
        pages = torch.tensor(self.take_pages(len(columns) // PAGE))
        for (keys, values), prefilled in zip(self.layers, prompt_cache.layers, strict=True):
            sources = upload(columns, keys.device)
            targets = upload(pages, keys.device)
            new_keys, new_values = (
                states.index_select(0, sources).unflatten(0, (-1, PAGE)) for states in prefilled
            )
            keys.index_copy_(0, targets, new_keys.permute(0, 2, 3, 1))
            values.index_copy_(0, targets, new_values.transpose(1, 2))
        page_counts = [len(of_prompt) // PAGE for of_prompt in padded]
        return [of_prompt.tolist() for of_prompt in pages.split(page_counts)]

    def _allocate(
        self, keys: torch.Tensor, values: torch.Tensor
    ) -> tuple[torch.Tensor, torch.Tensor]:
        """The pages of a layer whose keys and values are like these."""
        _, heads, width = keys.shape
        key_pages = keys.new_empty(self._capacity, heads, width, PAGE)
        value_pages = values.new_empty(self._capacity, heads, PAGE, values.shape[-1])
        key_pages[SPARE_PAGE].zero_()
        value_pages[SPARE_PAGE].zero_()
        return key_pages, value_pages


def _fill_last_page(columns: torch.Tensor) -> torch.Tensor:
    """The columns, with the last repeated up to the end of a page. The repeats are masked."""
    missing = whole_pages(len(columns)) - len(columns)
    return torch.cat([columns, columns[-1:].expand(missing)])
