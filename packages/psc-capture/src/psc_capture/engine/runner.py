"""The fast way to make the engine's passes, for a local model that caches only keys and values.

Prompts share their prefills, and nothing here waits for the device. `--plain` turns it off.
"""

from __future__ import annotations

from typing import Any

import torch
from transformers.cache_utils import DynamicCache

from psc_capture.engine.cache import KVCache
from psc_capture.tracing.layout import Layout
from psc_capture.tracing.passes import fill_cache, forward
from psc_capture.tracing.prefixes import prefill_sources, shared_prefix_length
from psc_capture.tracing.prompts import (
    Patches,
    Prompt,
    Transplant,
    at_last_token,
    before_last_token,
    gather_patches,
    last_position,
    shifted,
)
from psc_capture.tracing.tensors import padded, upload

_MIN_SHARED_PREFIX = 4
"""A shorter prefix does not repay a pass of its own."""


class Runner:
    """Prefills prompts into a cache, and decodes all of its rows a token at a time.

    `cache_argument` is the name under which the model's forward pass takes a cache.
    """

    def __init__(self, model: Any, layout: Layout, cache_argument: str, cache: KVCache) -> None:
        self._model = model
        self._device = model.device
        # In this process the first block's input is no copy, so it is overwritten directly.
        self._layout: Layout = {**layout, "entry": None}
        self._cache_argument = cache_argument
        self._cache = cache
        self._new_prompts: list[Prompt] = []
        """The prompts of the last rows, whose last tokens the next step reads."""

    def prefill(self, prompts: list[Prompt], pass_tokens: int) -> list[int]:
        """Add a row for each prompt, with all but its last token. `decode` must follow.

        Returns the prompts' indices in the order of the new rows.
        """
        served = _group_by_source(prompts)
        order = [index for indices in served.values() for index in indices]
        self._new_prompts = [prompts[index] for index in order]
        next_row = self._cache.rows
        self._cache.add_rows([last_position(prompt) for prompt in self._new_prompts])

        sources = [source for source in served if len(prompts[source]["tokens"]) > 1]
        while sources:  # They are sorted by length, so a pass has little padding.
            count = max(1, pass_tokens // len(prompts[sources[0]]["tokens"]))
            in_pass, sources = sources[:count], sources[count:]
            prefill = self._prefill_pass([prompts[source] for source in in_pass])
            text_of_row = [text for text, source in enumerate(in_pass) for _ in served[source]]
            self._cache.copy_prefill(prefill, text_of_row, next_row)
            next_row += len(text_of_row)
        return order

    def _prefill_pass(self, prompts: list[Prompt]) -> DynamicCache:
        # Given no config, this cache keeps whole sliding-window layers. Masks do the sliding.
        prefill = DynamicCache()
        start = 0
        shared_length = shared_prefix_length(prompts)
        if len(prompts) > 1 and shared_length >= _MIN_SHARED_PREFIX:
            self._extend(prefill, [prompts[0]["tokens"][:shared_length]], {})
            for layer in prefill.layers:
                layer.keys = layer.keys.expand(len(prompts), -1, -1, -1)
                layer.values = layer.values.expand(len(prompts), -1, -1, -1)
            start = shared_length
        texts = [prompt["tokens"][start:-1] for prompt in prompts]
        patches = gather_patches([shifted(before_last_token(prompt), -start) for prompt in prompts])
        self._extend(prefill, texts, patches)
        return prefill

    def _extend(self, prefill: DynamicCache, texts: list[list[int]], patches: Patches) -> None:
        inputs = {
            "input_ids": upload(padded(texts), self._device),
            self._cache_argument: prefill,
            "use_cache": True,
        }
        fill_cache(self._model, self._layout, inputs, patches)

    def decode(self, tokens: list[int]) -> torch.Tensor:
        """Give each row a token. Returns `[rows, vocabulary]` logits for the next."""
        self._cache.begin_step()
        extent = self._cache.extent
        # One copy to the device serves for both.
        input_ids, starts = upload(torch.tensor([tokens, extent.starts]), self._device)[:, :, None]
        columns = torch.arange(extent.first, extent.end + 1, device=self._device)
        inputs = {
            "input_ids": input_ids,
            "attention_mask": (columns >= starts).long(),
            "position_ids": extent.end - starts,
            self._cache_argument: self._cache.for_transformers,
            "use_cache": True,
        }
        patches = self._take_last_token_patches()
        if patches:
            logits = forward(self._model, self._layout, inputs, patches, last=1)
        else:
            logits = self._model(**inputs).logits  # Without the cost of a trace.
        self._cache.end_step()
        return logits[:, -1]

    def _take_last_token_patches(self) -> Patches:
        """The transplants at the new prompts' last tokens, which are this step's only column."""
        if not self._new_prompts:
            return {}
        older_rows = self._cache.rows - len(self._new_prompts)
        transplants: list[list[Transplant]] = [[] for _ in range(older_rows)]
        for prompt in self._new_prompts:
            transplants.append(shifted(at_last_token(prompt), -last_position(prompt)))
        self._new_prompts = []
        return gather_patches(transplants)

    def keep_rows(self, old_rows: list[int]) -> None:
        self._cache.keep_rows(old_rows, self._device)


def _group_by_source(prompts: list[Prompt]) -> dict[int, list[int]]:
    """For each prompt that is prefilled, the prompts that it serves. The longest come first."""
    sources = prefill_sources(prompts)
    served: dict[int, list[int]] = {}
    for index in sorted(range(len(prompts)), key=lambda index: -len(prompts[index]["tokens"])):
        served.setdefault(sources[index], []).append(index)
    return served
