"""Reads prompts into the prompt cache: each token once, with no padding, a pass at a time.

A pass is a flat run of tokens, from as many prompts as fill it or from a part of a long one.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from itertools import pairwise
from typing import NamedTuple

import torch

from psc_capture.engine.attention import Scoring, attend_to_all
from psc_capture.engine.caches import PromptCache
from psc_capture.engine.network import Pass
from psc_capture.engine.sharing import Entry
from psc_capture.engine.tiled_attention import TileReader, plan_tiles
from psc_capture.tracing.prompts import Prompt, Transplant, gather_patches
from psc_capture.tracing.tensors import upload, upload_all


class Token(NamedTuple):
    """A token that has to be read. `prompt` is the number of its entry among those at hand."""

    prompt: int
    position: int
    id: int
    transplants: list[Transplant]
    is_wanted: bool


class Prefiller:
    """Takes entries in their order, and reads them in passes of about `pass_tokens`."""

    def __init__(self, pass_tokens: int, device: torch.device) -> None:
        self.cache = PromptCache()
        self._pass_tokens = pass_tokens
        self._device = device
        self._latest_columns = torch.zeros(0, dtype=torch.long)
        """The columns of the latest entry, which the next one may reuse."""

    def start_with(self, cache: PromptCache, length: int) -> None:
        """Copy another cache's first columns, which hold the tokens that the first entry reuses."""
        self.cache.positions = torch.arange(length)
        self.cache.layers = [
            [states[:length].clone() for states in layer] for layer in cache.layers
        ]
        self._latest_columns = torch.arange(length)

    def groups(self, entries: list[Entry]) -> Iterator[list[Entry]]:
        """Yield runs of entries that fill a pass. What a run does not share can then be freed."""
        group: list[Entry] = []
        tokens = 0
        for entry in entries:
            group.append(entry)
            tokens += entry.new_tokens
            if tokens >= self._pass_tokens:
                yield group
                group, tokens = [], 0
        if group:
            yield group

    def place(self, entries: list[Entry], columns_in_use: list[torch.Tensor]) -> list[torch.Tensor]:
        """Give each entry its columns. Any but `columns_in_use` may be overwritten."""
        count = sum(entry.new_tokens for entry in entries)
        free = self.cache.free_columns(count, [*columns_in_use, self._latest_columns])
        # Shared tokens fill the cache from its start, so that no others come between them.
        low, high = 0, len(free)
        prompt_columns = []
        for entry in entries:
            shared_count = max(0, entry.shared - entry.reused)
            unshared_count = entry.new_tokens - shared_count
            reused = self._latest_columns[: entry.reused]
            shared = free[low : low + shared_count]
            unshared = free[high - unshared_count : high]
            columns = torch.cat([reused, shared, unshared])
            low += shared_count
            high -= unshared_count
            self.cache.positions[columns] = torch.arange(len(columns))
            self._latest_columns = columns
            prompt_columns.append(columns)
        return prompt_columns

    def read(
        self,
        entries: list[Entry],
        prompt_columns: list[torch.Tensor],
        wanted: list[set[int]],
        run: Callable[[Pass], torch.Tensor],
    ) -> torch.Tensor:
        """Fill the columns that `place` gave, in passes of equal size.

        Returns what `run` gives for each entry's `wanted` positions, in ascending order.
        """
        tokens = list(_new_tokens(entries, wanted))
        placed = zip(entries, prompt_columns, strict=True)
        columns = torch.cat([of_prompt[entry.reused :] for entry, of_prompt in placed])
        passes = max(1, round(len(tokens) / self._pass_tokens))
        cuts = [len(tokens) * number // passes for number in range(passes + 1)]
        results = [
            self.run_pass(tokens[start:end], columns[start:end], prompt_columns, run)
            for start, end in pairwise(cuts)
        ]
        return torch.cat(results)

    def run_pass(
        self,
        tokens: list[Token],
        columns: torch.Tensor,
        prompt_columns: list[torch.Tensor],
        run: Callable[[Pass], torch.Tensor],
    ) -> torch.Tensor:
        """Read some tokens into their `columns`, and return what `run` gives for the wanted."""
        wanted = [index for index, token in enumerate(tokens) if token.is_wanted]
        inputs = [
            torch.tensor([token.id for token in tokens]),
            torch.tensor([token.position for token in tokens]),
            torch.tensor(wanted or [0]),  # Not every kind of linear layer takes no rows.
        ]
        ids, positions, wanted_rows = upload_all(inputs, self._device)
        prompt_of_query = [token.prompt for token in tokens]
        lengths = [token.position + 1 for token in tokens]
        tiles = plan_tiles(self.cache, prompt_columns, prompt_of_query, lengths, self._device)
        attention = PrefillAttention(self.cache, columns, TileReader(self.cache, tiles, positions))
        patches = gather_patches([token.transplants for token in tokens])
        results = run(Pass(ids, positions, attention, patches, wanted_rows))
        return results[: len(wanted)]


def _new_tokens(entries: list[Entry], wanted: list[set[int]]) -> Iterator[Token]:
    for prompt, entry in enumerate(entries):
        ids = entry.prompt["tokens"]
        transplants = transplants_by_position(entry.prompt)
        for position in range(entry.reused, len(ids)):
            is_wanted = position in wanted[prompt]
            yield Token(prompt, position, ids[position], transplants.get(position, []), is_wanted)


def transplants_by_position(prompt: Prompt) -> dict[int, list[Transplant]]:
    """To a network, each token is a text of its own, in which a transplant has the position 0."""
    transplants: dict[int, list[Transplant]] = {}
    for transplant in prompt["transplants"]:
        transplants.setdefault(transplant["position"], []).append({**transplant, "position": 0})
    return transplants


class PrefillAttention:
    """The `Attention` of a pass, whose tokens go into these `columns`."""

    def __init__(self, cache: PromptCache, columns: torch.Tensor, tiles: TileReader) -> None:
        self._cache = cache
        self._columns = columns
        self._tiles = tiles

    def __call__(
        self,
        layer: int,
        queries: torch.Tensor,
        keys: torch.Tensor,
        values: torch.Tensor,
        scoring: Scoring,
    ) -> torch.Tensor:
        self._columns = upload(self._columns, keys.device)
        self._cache.write(layer, self._columns, keys, values)
        tiles = self._tiles.operands(layer, queries, scoring.window)
        return torch.cat([attend_to_all(*operands, scoring) for operands in tiles])
