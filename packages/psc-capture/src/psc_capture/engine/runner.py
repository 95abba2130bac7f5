"""The fast way to make the engine's passes, for a local model that caches only keys and values.

Nothing here waits for the device. `--plain` turns it off.
"""

from __future__ import annotations

from functools import partial
from typing import Any, Literal

import torch

from psc_capture.engine.cuda_graphs import StepRecorder
from psc_capture.engine.decode import DecodeAttention, Step
from psc_capture.engine.fused_llama import FusedLlama
from psc_capture.engine.network import Network
from psc_capture.engine.own_forward import OwnForward
from psc_capture.engine.prefill import Prefiller, Text
from psc_capture.engine.prompt_cache import PromptCache
from psc_capture.engine.row_cache import PAGE, SPARE_PAGE, RowCache, whole_pages
from psc_capture.engine.shared_products import SharedPlan, plan_products, with_rows
from psc_capture.engine.sharing import Entry
from psc_capture.tracing.layout import Layout
from psc_capture.tracing.tensors import upload_all

NetworkName = Literal["fused", "own"]

# How many scores take as long as starting one more product does.
_CPU_PRODUCT_OVERHEAD = 2048
_GPU_PRODUCT_OVERHEAD = 2**18
_REPLAN_SHARE = 0.8
"""The shared products are planned again once the batch has shrunk to this share of its size."""
_RECORDING_DEVICE = "cuda"
# A recorded step has a multiple of so many rows, and of so many pages for each.
_RECORDED_ROWS = 16
_RECORDED_PAGES = 4


def open_network(name: NetworkName, model: Any, layout: Layout) -> Network:
    return FusedLlama(model) if name == "fused" else OwnForward(model, layout)


class _Row:
    """Where a row's tokens are: first some columns of the prompt cache, then its own pages."""

    def __init__(self, shared_columns: torch.Tensor, pages: list[int], length: int) -> None:
        self.shared_columns = shared_columns
        self.pages = pages
        self.length = length
        """How many tokens its pages hold."""
        self.position = len(shared_columns) + length


class Runner:
    """Prefills prompts as the rows of a batch, and decodes all of those a token at a time.

    The rows' own pages may hold up to `row_tokens` together.
    """

    def __init__(self, network: Network, row_tokens: int, pass_tokens: int) -> None:
        self._network = network
        self._prefiller = Prefiller(pass_tokens)
        self.prompt_cache = self._prefiller.cache
        self._row_cache = RowCache(row_tokens)
        self._rows: list[_Row] = []
        self._plan: SharedPlan | None = None
        self._planned_rows: list[int] = []
        """For each row, the one that it was when the plan was made."""
        self._current_plan: SharedPlan | None = None
        """The plan for the rows that are left, on the device."""
        self._run_step = partial(_run_step, network, self.prompt_cache, self._row_cache)
        self._recorder = None
        if network.can_be_recorded and network.device.type == _RECORDING_DEVICE:
            self._recorder = StepRecorder(self._run_step)

    def prefill(self, entries: list[Entry]) -> torch.Tensor:
        """Add a row for each entry, the next in their order. Returns `[entries, vocabulary]`."""
        self._plan = self._current_plan = None
        if self._recorder:
            self._recorder.forget()
        logits = []
        for group in self._prefiller.groups(entries):
            texts = self._prefiller.place(group, [row.shared_columns for row in self._rows])
            logits += self._read(texts)
            self._add_rows(texts)
        return torch.cat(logits)

    def _read(self, texts: list[Text]) -> list[torch.Tensor]:
        """Run the texts' passes. Returns, from each, the logits after the texts that end in it."""
        last_positions = {text["index"]: [len(text["columns"]) - 1] for text in texts}
        logits = []
        for prefill in self._prefiller.passes(texts):
            indices = list(prefill.find(last_positions).values())
            # Not every kind of linear layer takes an input without rows.
            inputs = [prefill.tokens, prefill.positions, torch.tensor(indices or [0])]
            tokens, positions, wanted = upload_all(inputs, self._network.device)
            patches = prefill.patches()
            of_pass = self._network.logits(tokens, positions, prefill.attention, patches, wanted)
            logits.append(of_pass[: len(indices)])
        return logits

    def _add_rows(self, texts: list[Text]) -> None:
        """Move what each text does not share into pages of its own."""
        self._row_cache.allocate_like(self.prompt_cache)
        moving = [text["columns"][text["shared"] :] for text in texts]
        sources = [_fill_last_page(columns) for columns in moving]
        pages = self._row_cache.take_pages(sum(map(len, sources)) // PAGE)
        self._row_cache.fill(pages, self.prompt_cache, torch.cat(sources))
        free_pages = iter(pages)
        for text, columns, padded in zip(texts, moving, sources, strict=True):
            row_pages = [next(free_pages) for _ in range(len(padded) // PAGE)]
            self._rows.append(_Row(text["columns"][: text["shared"]], row_pages, len(columns)))

    def decode(self, tokens: list[int]) -> torch.Tensor:
        """Give each row a token. Returns `[rows, vocabulary]` logits for the next."""
        full_rows = [row for row in self._rows if row.length == len(row.pages) * PAGE]
        for row, page in zip(full_rows, self._row_cache.take_pages(len(full_rows)), strict=True):
            row.pages.append(page)
        step = upload_all(self._plan_step(tokens), self._network.device)
        logits = (self._recorder or self._run_step)(step)
        for row in self._rows:
            row.length += 1
            row.position += 1
        return logits[: len(tokens)]

    def _plan_step(self, tokens: list[int]) -> Step:
        size = len(self._rows)
        width = max(len(row.pages) for row in self._rows)
        if self._recorder:
            size += -size % _RECORDED_ROWS
            width += -width % _RECORDED_PAGES
        padding = [0] * (size - len(self._rows))
        pages = [row.pages + [SPARE_PAGE] * (width - len(row.pages)) for row in self._rows]
        return {
            "tokens": torch.tensor(tokens + padding),
            "positions": torch.tensor([row.position for row in self._rows] + padding),
            "lengths": torch.tensor([row.length for row in self._rows] + padding),
            "pages": torch.tensor(pages + [[SPARE_PAGE] * width] * len(padding)),
            "shared": self._shared_plan(size),
        }

    def _shared_plan(self, size: int) -> SharedPlan:
        if self._current_plan:
            return self._current_plan
        device = self._network.device
        if not self._plan or len(self._rows) < _REPLAN_SHARE * len(self._plan["results"]):
            overhead = _CPU_PRODUCT_OVERHEAD if device.type == "cpu" else _GPU_PRODUCT_OVERHEAD
            texts = [row.shared_columns for row in self._rows]
            self._plan = plan_products(self.prompt_cache, texts, overhead)
            self._planned_rows = list(range(len(self._rows)))
        self._current_plan = upload_all(with_rows(self._plan, self._planned_rows, size), device)
        return self._current_plan

    def keep_rows(self, old_rows: list[int]) -> None:
        """Drop all rows but these, which are in ascending order."""
        if len(old_rows) == len(self._rows):
            return
        for row in set(range(len(self._rows))).difference(old_rows):
            self._row_cache.give_back(self._rows[row].pages)
        self._rows = [self._rows[row] for row in old_rows]
        self._current_plan = None
        if self._plan:
            self._planned_rows = [self._planned_rows[row] for row in old_rows]


def _run_step(
    network: Network, prompt_cache: PromptCache, row_cache: RowCache, step: Step
) -> torch.Tensor:
    attention = DecodeAttention(step, prompt_cache, row_cache)
    return network.logits(step["tokens"], step["positions"], attention, {}, None)


def _fill_last_page(columns: torch.Tensor) -> torch.Tensor:
    """The columns, with the last repeated up to the end of a page. The repeats are masked."""
    return torch.cat([columns, columns[-1:].expand(whole_pages(len(columns)) - len(columns))])
