"""The fast way to make the engine's passes, for a local model that caches only keys and values.

Nothing here waits for the device. `--plain` turns it off.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial
from math import ceil
from typing import Any

import torch

from psc_capture.engine.caches import PAGE, SPARE_PAGE, PromptCache, RowCache
from psc_capture.engine.cuda_graphs import StepRecorder
from psc_capture.engine.decode import Step, run_step
from psc_capture.engine.fused_llama import FusedLlama
from psc_capture.engine.network import Network, NetworkName
from psc_capture.engine.own_forward import OwnForward
from psc_capture.engine.prefill import Prefiller
from psc_capture.engine.sharing import Entry
from psc_capture.engine.tiled_attention import Tile, plan_tiles
from psc_capture.tracing.layout import Layout
from psc_capture.tracing.prompts import last_position
from psc_capture.tracing.tensors import upload, upload_all

# On this type of device, a step keeps its shapes for a while, so that it can be recorded: finished
# rows stay until those that are left are this share of it, and pages come so many at a time.
_RECORDING_DEVICE = "cuda"
_LEAST_RUNNING_SHARE = 0.8
_PAGES_AT_A_TIME = 4


def open_network(name: NetworkName, model: Any, layout: Layout) -> Network:
    return FusedLlama(model) if name == "fused" else OwnForward(model, layout)


@dataclass
class _Row:
    """Where a row's tokens are: first some columns of the prompt cache, then its own pages."""

    shared_columns: torch.Tensor
    pages: list[int]
    length: int
    """How many tokens its pages hold."""
    token: int = 0
    """What it reads next."""
    is_running: bool = True


class Runner:
    """Prefills prompts as the rows of a batch, and decodes all of those a token at a time.

    The rows' own pages may hold up to `row_tokens` together.
    """

    def __init__(self, network: Network, row_tokens: int, pass_tokens: int) -> None:
        self._network = network
        self._prefiller = Prefiller(pass_tokens, network.device)
        self.prompt_cache = self._prefiller.cache
        self._row_cache = RowCache(row_tokens)
        self._rows: list[_Row] = []
        self._tiles: list[Tile] | None = None
        """Planned at the first step after the rows have changed."""
        self._keeps_shapes = network.device.type == _RECORDING_DEVICE
        self._run_step = partial(run_step, network, self.prompt_cache, self._row_cache)
        self._recorder = None
        if self._keeps_shapes and network.can_be_recorded:
            self._recorder = StepRecorder(self._run_step)

    def start_with(self, cache: PromptCache, length: int) -> None:
        """Copy another cache's first columns, which hold the tokens that the first entry reuses."""
        self._prefiller.start_with(cache, length)

    @property
    def _running(self) -> list[_Row]:
        return [row for row in self._rows if row.is_running]

    def prefill(self, entries: list[Entry]) -> torch.Tensor:
        """Add a row for each entry, the next in their order. Returns `[entries, vocabulary]`."""
        self._drop_finished_rows()
        logits = []
        for group in self._prefiller.groups(entries):
            prompt_columns = self._prefiller.place(
                group, [row.shared_columns for row in self._rows]
            )
            wanted = [{last_position(entry.prompt)} for entry in group]
            logits.append(self._prefiller.read(group, prompt_columns, wanted, self._network.logits))
            self._add_rows(group, prompt_columns)
        return torch.cat(logits)

    def _add_rows(self, entries: list[Entry], prompt_columns: list[torch.Tensor]) -> None:
        """Make a row of each entry, and move what it does not share into pages of its own."""
        placed = list(zip(entries, prompt_columns, strict=True))
        unshared = [columns[entry.shared :] for entry, columns in placed]
        pages_of_rows = self._row_cache.copy_from(self.prompt_cache, unshared)
        for (entry, columns), pages in zip(placed, pages_of_rows, strict=True):
            self._rows.append(_Row(columns[: entry.shared], pages, len(columns) - entry.shared))

    def decode(self, tokens: list[int]) -> torch.Tensor:
        """Give each running row a token. Returns `[rows, vocabulary]` logits for the next."""
        running = self._running
        full_rows = [row for row in running if row.length == len(row.pages) * PAGE]
        for row, page in zip(full_rows, self._row_cache.take_pages(len(full_rows)), strict=True):
            row.pages.append(page)
        for row, token in zip(running, tokens, strict=True):
            row.token = token
        step = self._plan_step()
        logits = self._recorder(step) if self._recorder else self._run_step(step)
        for row in running:
            row.length += 1
        if len(running) == len(self._rows):
            return logits
        kept = torch.tensor([index for index, row in enumerate(self._rows) if row.is_running])
        return logits.index_select(0, upload(kept, logits.device))

    def _plan_step(self) -> Step:
        rows = self._rows
        if self._tiles is None:
            self._tiles = self._plan_tiles()
        width = max(len(row.pages) for row in rows)
        if self._keeps_shapes:
            width = ceil(width / _PAGES_AT_A_TIME) * _PAGES_AT_A_TIME
        inputs = [
            torch.tensor([row.token for row in rows]),
            torch.tensor([len(row.shared_columns) + row.length for row in rows]),
            torch.tensor([row.length for row in rows]),
            torch.tensor([row.pages + [SPARE_PAGE] * (width - len(row.pages)) for row in rows]),
        ]
        tokens, positions, lengths, pages = upload_all(inputs, self._network.device)
        return Step(tokens, positions, lengths, pages, self._tiles)

    def _plan_tiles(self) -> list[Tile]:
        prompt_columns = [row.shared_columns for row in self._rows]
        lengths = [len(columns) for columns in prompt_columns]
        if not any(lengths):
            return []
        prompt_of_query = list(range(len(prompt_columns)))
        return plan_tiles(
            self.prompt_cache, prompt_columns, prompt_of_query, lengths, self._network.device
        )

    def retire(self, finished: list[int]) -> None:
        """End the rows that have these places among the running ones."""
        running = self._running
        for place in finished:
            row = running[place]
            self._row_cache.give_back(row.pages)
            row.pages = []
            row.length = 0
            row.is_running = False
        least_share = _LEAST_RUNNING_SHARE if self._keeps_shapes else 1
        if len(running) - len(finished) < least_share * len(self._rows):
            self._drop_finished_rows()

    def _drop_finished_rows(self) -> None:
        self._rows = self._running
        self._tiles = None
        if self._recorder:
            self._recorder.forget()
