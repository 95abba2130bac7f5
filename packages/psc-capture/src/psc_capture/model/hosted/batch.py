"""The fast way to write, for a local model that caches only keys and values.

Prompts share their prefills, and a row that has ended leaves the batch. `--plain` turns it off.
"""

from __future__ import annotations

from itertools import pairwise
from typing import Any, TypedDict

import torch
from transformers.cache_utils import Cache, DynamicCache

from psc_capture.model.hosted.kv_cache import LayerCache
from psc_capture.model.hosted.traces import Layout, Patches, forward, padded


class Prompt(TypedDict):
    tokens: list[int]
    transplants: list[tuple[int, list[int], torch.Tensor]]
    """Each a position, some depths, and `[depths, d_model]` values."""


def longest_with_prefix(texts: list[list[int]]) -> list[int]:
    """For each text, one that begins with it and that no other text goes on from."""
    sources = list(range(len(texts)))
    for above, index in pairwise(sorted(sources, key=lambda one: (texts[one], one), reverse=True)):
        if texts[above][: len(texts[index])] == texts[index]:
            sources[index] = sources[above]
    return sources


def find_sources(prompts: list[Prompt]) -> list[int]:
    """For each prompt, the one whose prefill also gives its own, up to its last token.

    Contexts from one document, samples of one context and transplants into one carrier all share.
    """
    sources = list(range(len(prompts)))
    plain = [
        index
        for index, prompt in enumerate(prompts)
        if all(position == len(prompt["tokens"]) - 1 for position, _, _ in prompt["transplants"])
    ]
    shared = longest_with_prefix([prompts[index]["tokens"][:-1] for index in plain])
    for index, source in zip(plain, shared, strict=True):
        sources[index] = plain[source]
    return sources


def find_patches(prompts: list[Prompt], last: bool) -> Patches:
    """The transplants at the prompts' last tokens, or those before them."""
    found: dict[int, list[tuple[int, int, torch.Tensor]]] = {}
    for row, prompt in enumerate(prompts):
        for position, depths, values in prompt["transplants"]:
            if (position == len(prompt["tokens"]) - 1) == last:
                for depth, value in zip(depths, values, strict=True):
                    found.setdefault(depth, []).append((row, 0 if last else position, value))
    patches = {}
    for depth, entries in found.items():
        rows, columns, vectors = zip(*entries, strict=True)
        patches[depth] = torch.tensor(rows), torch.tensor(columns), torch.stack(vectors)
    return patches


class Batch:
    """Prompts aligned at their ends. `logits` are always those of each row's next token."""

    def __init__(
        self,
        model: Any,
        layout: Layout,
        cache: str,
        prompts: list[Prompt],
        steps: int,
        pass_tokens: int,
    ) -> None:
        """`cache` is the name of the forward pass's argument for it."""
        self.model, self.layout, self.argument = model, layout.copy(), cache
        self.layout["entry"] = None  # Here the first block's input is the tensor itself.
        lengths = [len(prompt["tokens"]) - 1 for prompt in prompts]
        width = max(lengths)
        self.layers = [
            LayerCache(len(prompts), width, width + steps) for _ in model.get(layout["blocks"])
        ]
        self.cache = Cache(layers=list(self.layers))
        self.positions = torch.tensor(lengths, device=model.device)[:, None]
        self.mask = torch.arange(width + steps, device=model.device) >= width - self.positions
        self._prefill(prompts, lengths, pass_tokens)
        self.step([prompt["tokens"][-1] for prompt in prompts], find_patches(prompts, last=True))

    def _prefill(self, prompts: list[Prompt], lengths: list[int], pass_tokens: int) -> None:
        """Run all but the last token of each prompt, in passes of similar length."""
        readers: dict[int, list[int]] = {}
        for row, source in enumerate(find_sources(prompts)):
            if lengths[row]:
                readers.setdefault(source, []).append(row)
        waiting = sorted(readers, key=lengths.__getitem__, reverse=True)
        while waiting:
            size = max(1, pass_tokens // lengths[waiting[0]])
            sources, waiting = waiting[:size], waiting[size:]
            chosen = [prompts[source] for source in sources]
            # Given no config, this cache keeps whole sliding-window layers. Masks do the sliding.
            filled = DynamicCache()
            tokens = padded([prompt["tokens"][:-1] for prompt in chosen])
            inputs = {"input_ids": tokens, self.argument: filled, "use_cache": True}
            forward(self.model, self.layout, inputs, find_patches(chosen, last=False), last=0)
            for layer, states in zip(self.layers, filled.layers, strict=True):
                for index, source in enumerate(sources):
                    for row in readers[source]:
                        part = slice(index, index + 1), slice(None), slice(lengths[row])
                        layer.place(row, states.keys[part], states.values[part])

    def step(self, tokens: list[int], patches: Patches | None = None) -> None:
        inputs = {
            "input_ids": torch.tensor(tokens, device=self.positions.device)[:, None],
            "attention_mask": self.mask[:, : self.layers[0].length + 1].long(),
            "position_ids": self.positions,
            self.argument: self.cache,
            "use_cache": True,
        }
        if patches:
            self.logits = forward(self.model, self.layout, inputs, patches, last=1)[:, 0]
        else:
            self.logits = self.model(**inputs).logits[:, -1]
        self.positions = self.positions + 1

    def keep(self, alive: list[bool]) -> list[int]:
        """Drop the other rows, moving as few as possible. Returns the old place of each row."""
        size = sum(alive)
        gaps = [row for row in range(size) if not alive[row]]
        movers = [row for row in range(size, len(alive)) if alive[row]]
        order = list(range(size))
        for gap, mover in zip(gaps, movers, strict=True):
            order[gap] = mover
        for layer in self.layers:
            layer.shrink(size, gaps, movers)
        self.positions, self.mask = self.positions[order], self.mask[order]
        return order
