"""A key-value cache that grows in place, and whose rows come and go.

transformers' dynamic cache copies itself at every step, and its static one attends over columns
not yet written and cannot lose rows.

All rows end at the same column, so that a step writes one column. A shorter row starts later.
"""

from __future__ import annotations

from typing import Any

import torch
from transformers.cache_utils import Cache, DynamicCache, DynamicLayer

from psc_capture.engine.cpu_decode_attention import PAGE, StepPlan, mark_keys
from psc_capture.tracing.tensors import upload

_DECODE_ATTENTION_DEVICE = "cpu"
"""The type of device on which `cpu_decode_attention` stands in for torch's."""
_SPARE_COLUMNS = 64
"""With refilling, the rows are moved back to the cache's start at most once in so many steps."""


class Extent:
    """The part of the cache that is in use, which is the same in every layer."""

    def __init__(self, slots: int, columns: int, end: int) -> None:
        self.slots = slots
        self.columns = (columns + PAGE - 1) // PAGE * PAGE  # Rounded up to whole pages.
        self.starts: list[int] = []
        """The first column of each row."""
        self.end = end
        """The column that the next step writes."""
        self.first = end
        """The least of `starts`, as of the latest step."""
        self.step_plan: StepPlan | None = None

    @property
    def page_end(self) -> int:
        """One past the page that holds `end`."""
        return (self.end // PAGE + 1) * PAGE


class KVCache:
    """Room for `slots` rows, each a prompt of up to `max_prompt` tokens and `max_steps` steps."""

    def __init__(self, layers: int, slots: int, max_prompt: int, max_steps: int) -> None:
        self._max_prompt = max_prompt
        self.extent = Extent(slots, max_prompt + max_steps + _SPARE_COLUMNS, end=max_prompt)
        self.layers = [LayerCache(self.extent) for _ in range(layers)]
        self.for_transformers = Cache(layers=list(self.layers))

    @property
    def rows(self) -> int:
        return len(self.extent.starts)

    def add_rows(self, lengths: list[int]) -> None:
        """Append empty rows, which `copy_prefill` is to fill with so many tokens each."""
        first_row = self.rows
        self.extent.starts += [self.extent.end - length for length in lengths]
        for layer in self.layers:
            layer.clear(slice(first_row, self.rows))

    def copy_prefill(self, prefill: DynamicCache, texts: list[int], first_row: int) -> None:
        """Fill rows, from `first_row` on, each with the start of one of a prefill's `texts`."""
        width = prefill.get_seq_length()
        starts = torch.tensor(self.extent.starts[first_row : first_row + len(texts)])
        columns = torch.arange(self.extent.end - width, self.extent.end)
        # The columns before a row's start are masked, so any token will do for them.
        positions = (columns - starts[:, None]).clamp(min=0)
        tokens = positions + width * torch.tensor(texts)[:, None]
        tokens = upload(tokens, prefill.layers[0].keys.device)
        for layer, prefilled in zip(self.layers, prefill.layers, strict=True):
            layer.copy_prefill(prefilled, tokens, first_row)

    def begin_step(self) -> None:
        extent = self.extent
        if extent.end == extent.columns:
            self._shift_to_start()
        extent.first = min(extent.starts)
        extent.step_plan = StepPlan(extent.starts, extent.end, extent.columns)

    def end_step(self) -> None:
        self.extent.end += 1

    def _shift_to_start(self) -> None:
        """Make room at the end, and leave enough before it for the longest prompt."""
        extent = self.extent
        distance = min(*extent.starts, extent.end - self._max_prompt)
        for layer in self.layers:
            layer.shift_left(distance)
        extent.starts = [start - distance for start in extent.starts]
        extent.end -= distance

    def keep_rows(self, old_rows: list[int], device: torch.device) -> None:
        """Keep only these rows, in this order."""
        targets = [row for row, old_row in enumerate(old_rows) if row != old_row]
        if targets:
            sources = [old_rows[row] for row in targets]
            moves = upload(torch.tensor([sources, targets]), device)
            for layer in self.layers:
                layer.copy_rows(moves[0], moves[1])
        self.extent.starts = [self.extent.starts[row] for row in old_rows]


class LayerCache(DynamicLayer):
    """One layer's keys and values.

    Unused columns up to `page_end` are kept finite, since a NaN spoils attention even if masked.
    """

    is_compileable = True
    """So that transformers builds its mask without first waiting to see if there is padding."""

    def __init__(self, extent: Extent) -> None:
        DynamicLayer.__init__(self)  # Not super(): a method sent as source has no class cell.
        self.is_initialized = True
        self.extent = extent
        self.buffers: list[torch.Tensor] = []
        """The keys and the values, each `[slots, heads, columns, width]`, once any have come."""

    def _allocate_like(self, keys: torch.Tensor, values: torch.Tensor) -> None:
        if self.buffers:
            return
        transposed = keys.device.type == _DECODE_ATTENTION_DEVICE
        self.buffers = [self._new_buffer(keys, transposed), self._new_buffer(values, False)]
        self.clear(slice(len(self.extent.starts)))

    def _new_buffer(self, like: torch.Tensor, transposed: bool) -> torch.Tensor:
        slots, columns = self.extent.slots, self.extent.columns
        _, heads, _, width = like.shape
        if transposed:
            return like.new_empty(slots, heads, width, columns).mT
        return like.new_empty(slots, heads, columns, width)

    def clear(self, rows: slice) -> None:
        for buffer in self.buffers:
            buffer[rows, :, : self.extent.page_end] = 0

    def copy_prefill(self, prefill: DynamicLayer, tokens: torch.Tensor, first_row: int) -> None:
        """`tokens` is `[rows, columns]`, and counts through all of the prefill's texts."""
        self._allocate_like(prefill.keys, prefill.values)
        rows, width = tokens.shape
        end = self.extent.end
        for buffer, states in zip(self.buffers, (prefill.keys, prefill.values), strict=True):
            by_token = states.transpose(1, 2).flatten(0, 1)
            chosen = by_token.index_select(0, tokens.flatten().to(buffer.device))
            by_row = chosen.unflatten(0, (rows, width)).transpose(1, 2)
            buffer[first_row : first_row + rows, :, end - width : end] = by_row

    def update(
        self, key_states: torch.Tensor, value_states: torch.Tensor, *args: Any, **kwargs: Any
    ) -> tuple[torch.Tensor, torch.Tensor]:
        """Store a step's keys and values, and return all to attend to. transformers calls it."""
        self._allocate_like(key_states, value_states)
        extent = self.extent
        rows, end = len(extent.starts), extent.end
        for buffer, states in zip(self.buffers, (key_states, value_states), strict=True):
            if end % PAGE == 0:
                buffer[:rows, :, end : end + PAGE] = 0
            buffer[:rows, :, end : end + 1] = states
        key_buffer, value_buffer = self.buffers
        self.keys = key_buffer[:rows, :, extent.first : end + 1]
        self.values = value_buffer[:rows, :, extent.first : end + 1]
        if extent.step_plan and self.keys.device.type == _DECODE_ATTENTION_DEVICE:
            return mark_keys(self.keys, self.values, self.buffers, extent.step_plan), self.values
        return self.keys, self.values

    def get_seq_length(self) -> int:
        return self.extent.end - self.extent.first

    def copy_rows(self, sources: torch.Tensor, targets: torch.Tensor) -> None:
        for buffer in self.buffers:
            used = buffer[:, :, self.extent.first : self.extent.end]
            moved = used.index_select(0, sources.to(buffer.device))
            used.index_copy_(0, targets.to(buffer.device), moved)

    def shift_left(self, distance: int) -> None:
        rows, end = len(self.extent.starts), self.extent.end
        for buffer in self.buffers:
            buffer[:rows, :, : end - distance] = buffer[:rows, :, distance:end].clone()
