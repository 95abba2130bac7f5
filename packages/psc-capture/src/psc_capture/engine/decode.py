"""One step, in which every row reads one token. It is a function of a few tensors and the caches.

A row's query meets the shared text together with all the other rows', and its own pages alone. One
softmax runs over both.
"""

from __future__ import annotations

from typing import TypedDict

import torch

from psc_capture.engine.attention import (
    Attended,
    Scoring,
    attend,
    join,
    score_mask,
    softmax_of,
    with_sinks,
)
from psc_capture.engine.cpu_decode_attention import PageSums
from psc_capture.engine.prompt_cache import PromptCache
from psc_capture.engine.row_cache import PAGE, RowCache
from psc_capture.engine.shared_products import SharedPlan
from psc_capture.tracing.tensors import upload_all

_PAGE_SUMS_DEVICE = "cpu"
"""The type of device on which `cpu_decode_attention` stands in for matrix products."""


class Step(TypedDict):
    """The inputs of a step, each with a row for each row of the batch."""

    tokens: torch.Tensor
    positions: torch.Tensor
    lengths: torch.Tensor
    """How many tokens the row has in its pages, before this one."""
    pages: torch.Tensor
    """`[rows, n]`"""
    shared: SharedPlan


class DecodeAttention:
    """The `Attention` of one step."""

    def __init__(self, step: Step, prompt_cache: PromptCache, row_cache: RowCache) -> None:
        self._step = step
        self._prompt_cache = prompt_cache
        self._row_cache = row_cache
        self._views: dict[tuple[torch.device, int | None], _StepView] = {}

    def __call__(
        self,
        layer: int,
        queries: torch.Tensor,
        keys: torch.Tensor,
        values: torch.Tensor,
        scoring: Scoring,
    ) -> torch.Tensor:
        kind = keys.device, scoring["window"]
        if kind not in self._views:
            self._views[kind] = _StepView(upload_all(self._step, keys.device), scoring["window"])
        view = self._views[kind]
        self._row_cache.write(layer, view.written_pages, view.written_offsets, keys, values)
        attended = view.attend_to_pages(queries, *self._row_cache.layers[layer], scoring)
        if self._step["shared"]["products"]:
            shared_keys, shared_values = self._prompt_cache.layers[layer]
            attended = view.join_shared(attended, queries, shared_keys, shared_values, scoring)
        return with_sinks(attended, scoring)


class _StepView:
    """A step's masks and indices, for all the layers that have one device and one window."""

    def __init__(self, step: Step, window: int | None) -> None:
        self._shared = step["shared"]
        self._pages = step["pages"]
        lengths = step["lengths"]
        self.written_pages = self._pages.gather(1, lengths[:, None] // PAGE)[:, 0]
        self.written_offsets = lengths % PAGE

        columns = torch.arange(self._pages.shape[1] * PAGE, device=lengths.device)
        self._page_mask = score_mask(columns <= lengths[:, None], lengths, columns, window)[:, None]
        self._product_masks = []
        for product in self._shared["products"]:
            positions = step["positions"][product["rows"]]
            mask = score_mask(product["visible"], positions, product["key_positions"], window)
            self._product_masks.append(mask)

        self._reader: PageSums | _PageProducts = _PageProducts(self._pages)
        if lengths.device.type == _PAGE_SUMS_DEVICE:
            self._reader = PageSums(self._pages, lengths)

    def attend_to_pages(
        self, queries: torch.Tensor, keys: torch.Tensor, values: torch.Tensor, scoring: Scoring
    ) -> Attended:
        def multiply(dtype: torch.dtype) -> torch.Tensor:
            # Widening the keys takes a copy, which should be of the pages in use only.
            reader = self._reader if dtype == keys.dtype else _PageProducts(self._pages)
            return reader.scores(queries.to(dtype) * scoring["scale"], keys)

        weights, log_total = softmax_of(multiply, values, self._page_mask, scoring)
        return self._reader.weighted_values(weights, values), log_total

    def join_shared(
        self,
        of_pages: Attended,
        queries: torch.Tensor,
        keys: torch.Tensor,
        values: torch.Tensor,
        scoring: Scoring,
    ) -> Attended:
        outputs, log_totals = [], []
        for product, mask in zip(self._shared["products"], self._product_masks, strict=True):
            columns = slice(product["start"], product["end"])
            readers = queries.index_select(0, product["rows"])
            output, log_total = attend(readers, keys[columns], values[columns], mask, scoring)
            outputs.append(output)
            log_totals.append(log_total)
        is_padding = self._shared["is_padding"][..., None]
        shared_totals = self._by_row(log_totals).masked_fill_(is_padding, -torch.inf)
        page_output, page_total = of_pages
        return join(
            torch.cat([self._by_row(outputs), page_output[:, None]], 1),
            torch.cat([shared_totals, page_total[:, None]], 1),
        )

    def _by_row(self, of_products: list[torch.Tensor]) -> torch.Tensor:
        results = self._shared["results"]
        return torch.cat(of_products).index_select(0, results.flatten()).unflatten(0, results.shape)


class _PageProducts:
    """Reads each row's `pages` by copying them side by side, which works on any device."""

    def __init__(self, pages: torch.Tensor) -> None:
        self._pages = pages

    def scores(self, queries: torch.Tensor, keys: torch.Tensor) -> torch.Tensor:
        """`[rows, heads, columns]`"""
        by_row = keys[self._pages].permute(0, 2, 3, 1, 4)
        by_row = by_row.to(queries.dtype, memory_format=torch.contiguous_format).flatten(3)
        return (queries.unflatten(1, (keys.shape[1], -1)) @ by_row).flatten(1, 2)

    def weighted_values(self, weights: torch.Tensor, values: torch.Tensor) -> torch.Tensor:
        """`[rows, heads, width]`"""
        heads = torch.arange(values.shape[1], device=values.device)
        by_row = values[self._pages[:, None], heads[:, None]].flatten(2, 3)
        return (weights.unflatten(1, (len(heads), -1)) @ by_row).flatten(1, 2)
