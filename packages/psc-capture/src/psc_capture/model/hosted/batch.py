"""The fast way to write, for a local model that caches only keys and values.

Prompts share their prefills, a row that has ended leaves, and another takes its place. Nothing here
waits for the device. `--plain` turns it off.
"""

from __future__ import annotations

from typing import Any

import torch
from transformers.cache_utils import Cache, DynamicCache

from psc_capture.model.hosted.bags import Bags
from psc_capture.model.hosted.kv_cache import Extent, LayerCache
from psc_capture.model.hosted.prompts import Prompt, find_patches, find_sources, shared_opening
from psc_capture.model.hosted.traces import Layout, Patches, attention, forward, padded, upload

_SPARE_COLUMNS = 64
"""With refilling, the rows are moved back to the cache's start at most once in so many steps."""
_LEAST_OPENING = 4


class Batch:
    """At most `slots` rows, aligned at their ends. Each has a prompt of at most `longest` tokens,
    and takes at most so many `steps`. `cache` is the name of the forward pass's argument for it.
    """

    def __init__(
        self, model: Any, layout: Layout, cache: str, slots: int, longest: int, steps: int
    ) -> None:
        self.model, self.layout, self.argument = model, layout.copy(), cache
        self.layout["entry"] = None  # Here the first block's input is the tensor itself.
        self.device, self.longest = model.device, longest
        self.extent = Extent(slots, longest + steps + _SPARE_COLUMNS, longest)
        self.layers = [LayerCache(self.extent) for _ in model.get(layout["blocks"])]
        self.cache = Cache(layers=list(self.layers))
        self.arrivals: list[Prompt] = []
        """The last rows, whose transplants at their last tokens the next step applies."""

    def add(self, prompts: list[Prompt], pass_tokens: int) -> list[int]:
        """Run all but the last token of each. Returns the order in which they became rows."""
        sources, starts = find_sources(prompts), self.extent.starts
        readers: dict[int, list[int]] = {}
        for index in sorted(range(len(prompts)), key=lambda one: -len(prompts[one]["tokens"])):
            readers.setdefault(sources[index], []).append(index)
        order = [index for own in readers.values() for index in own]
        self.arrivals, row = [prompts[index] for index in order], len(starts)
        starts += [self.extent.end - len(one["tokens"]) + 1 for one in self.arrivals]
        for layer in self.layers:
            layer.clear(slice(row, len(starts)))
        waiting = [source for source in readers if len(prompts[source]["tokens"]) > 1]
        while waiting:  # In passes of similar length.
            size = max(1, pass_tokens // len(prompts[waiting[0]]["tokens"]))
            chosen, waiting = waiting[:size], waiting[size:]
            filled = self._prefill([prompts[source] for source in chosen])
            texts = [text for text, source in enumerate(chosen) for _ in readers[source]]
            self._place(filled, texts, row)
            row += len(texts)
        return order

    def _prefill(self, prompts: list[Prompt]) -> DynamicCache:
        # Given no config, this cache keeps whole sliding-window layers. Masks do the sliding.
        filled, texts = DynamicCache(), [prompt["tokens"][:-1] for prompt in prompts]

        def run(tokens: list[list[int]], patches: Patches) -> None:
            inputs = {"input_ids": upload(padded(tokens), self.device), self.argument: filled}
            with attention(self.layout):
                forward(self.model, self.layout, inputs | {"use_cache": True}, patches, last=0)

        opening = shared_opening(prompts) if prompts[1:] else 0
        if opening := opening * (opening >= _LEAST_OPENING):
            run([texts[0][:opening]], {})
            for layer in filled.layers:
                layer.keys = layer.keys.expand(len(texts), -1, -1, -1)
                layer.values = layer.values.expand(len(texts), -1, -1, -1)
        patches = find_patches(prompts, last=False).items()
        run(
            [text[opening:] for text in texts],
            {depth: (rows, columns - opening, one) for depth, (rows, columns, one) in patches},
        )
        return filled

    def _place(self, filled: DynamicCache, texts: list[int], row: int) -> None:
        """From `row` on, each row gets the start of one of the prefill's texts."""
        width, starts = filled.get_seq_length(), self.extent.starts[row : row + len(texts)]
        columns = torch.arange(self.extent.end - width, self.extent.end)
        places = (columns - torch.tensor(starts)[:, None]).clamp(min=0)
        tokens = upload(places + width * torch.tensor(texts)[:, None], self.device)
        for layer, prefill in zip(self.layers, filled.layers, strict=True):
            layer.place(row, prefill, tokens)

    def step(self, tokens: list[int]) -> torch.Tensor:
        """Give each row a token. Returns `[rows, vocabulary]` logits for the next."""
        extent = self.extent
        if extent.end == extent.columns:
            self._make_room()
        extent.first, extent.bags = (
            min(extent.starts),
            Bags(extent.starts, extent.end, extent.columns),
        )
        given, starts = upload(torch.tensor([tokens, extent.starts]), self.device)[:, :, None]
        columns = torch.arange(extent.first, extent.end + 1, device=self.device)
        inputs = {
            "input_ids": given,
            "attention_mask": (columns >= starts).long(),
            "position_ids": extent.end - starts,
            self.argument: self.cache,
            "use_cache": True,
        }
        above = len(tokens) - len(self.arrivals)
        found = find_patches(self.arrivals, last=True).items()
        if patches := {depth: (rows + above, *rest) for depth, (rows, *rest) in found}:
            logits = forward(self.model, self.layout, inputs, patches, last=1)  # type: ignore[arg-type]
        else:
            logits = self.model(**inputs).logits
        extent.end, self.arrivals = extent.end + 1, []
        return logits[:, -1]

    def _make_room(self) -> None:
        extent = self.extent
        columns = min(*extent.starts, extent.end - self.longest)
        for layer in self.layers:
            layer.shift(columns)
        extent.starts = [start - columns for start in extent.starts]
        extent.end -= columns

    def keep(self, alive: list[bool]) -> list[int]:
        """Drop the other rows, moving as few as possible. Returns the old place of each row."""
        size = sum(alive)
        gaps = [row for row in range(size) if not alive[row]]
        movers = [row for row in range(size, len(alive)) if alive[row]]
        order = list(range(size))
        for gap, mover in zip(gaps, movers, strict=True):
            order[gap] = mover
        if gaps:
            sources, targets = upload(torch.tensor([movers, gaps]), self.device)
            for layer in self.layers:
                layer.move(sources, targets)
        self.extent.starts = [self.extent.starts[row] for row in order]
        return order
