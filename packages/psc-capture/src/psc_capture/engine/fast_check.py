"""Proves, against the model's own forward pass, which `Network` reads and writes as it does."""

from __future__ import annotations

from functools import partial
from typing import Any

import torch
from transformers.cache_utils import DynamicCache, DynamicLayer, DynamicSlidingWindowLayer

from psc_capture.engine.caches import whole_pages
from psc_capture.engine.network import NetworkName
from psc_capture.engine.reading import read_by_prefill
from psc_capture.engine.runner import Runner, open_network
from psc_capture.engine.self_check import Trial, WritingReport, unless_unsupported
from psc_capture.engine.sharing import arrange, reusable_length
from psc_capture.tracing.layout import Layout, blocks_of
from psc_capture.tracing.passes import read_streams
from psc_capture.tracing.prompts import Prompt
from psc_capture.tracing.tensors import distance, tolerance

_PASS_TOKENS = 8
"""So few that the trial texts take several passes."""


def check_fast_reading(
    model: Any, layout: Layout, tokens: list[int], networks: list[NetworkName]
) -> NetworkName | None:
    """The first of the `networks` that gives, at every site, the stream that a trace reads."""
    if not _caches_only_keys_and_values(model, tokens):
        return None
    last_site = 2 * len(blocks_of(model, layout))
    sites = list(range(0, last_site + 1, 1 if layout["after_attention"] else 2))
    texts = [tokens, tokens[:5] + tokens[:3]]
    positions = [[len(text) - 1] for text in texts]
    expected = read_streams(model, layout, texts, positions, sites).unbind(1)
    allowed = [tolerance(at_site.dtype) * distance(*at_site) for at_site in expected]
    for network in networks:
        arguments = model, layout, texts, positions, sites, network, _PASS_TOKENS
        streams = unless_unsupported(partial(read_by_prefill, *arguments))
        if streams is None:
            continue
        errors = map(distance, streams.unbind(1), expected)
        if all(error <= limit for error, limit in zip(errors, allowed, strict=True)):
            return network
    return None


def check_fast_writing(
    model: Any, layout: Layout, tokens: list[int], networks: list[NetworkName]
) -> WritingReport | None:
    """The report for the first of the `networks` with which psc's runner gives the right logits."""
    if not _caches_only_keys_and_values(model, tokens):
        return None
    with torch.no_grad():
        trial = Trial(model, layout, tokens)
        for network in networks:
            run = _TwoSteps(network, model, layout, trial.next_token)
            if trial.agrees(["long", "short", "transplanted", "same start"], run):
                report = trial.report()
                return {**report, "way": "fast", "network": network, "cache_bytes": run.cache_bytes}
    return None


class _TwoSteps:
    """Gives `[prompts, 2, vocabulary]` logits: after each prompt, and after `next_token`."""

    def __init__(self, network: NetworkName, model: Any, layout: Layout, next_token: int) -> None:
        self._open_network = partial(open_network, network, model, layout)
        self._next_token = next_token
        self.cache_bytes = 0
        """The size of one token in the caches, once it has run."""

    def __call__(self, prompts: list[Prompt]) -> torch.Tensor:
        # However short a common prefix is, it is shared here, so that both caches are read.
        entries = arrange(prompts, list(map(reusable_length, prompts)), min_scores=1)
        row_tokens = sum(whole_pages(len(prompt["tokens"]) + 1) for prompt in prompts)
        runner = Runner(self._open_network(), row_tokens, _PASS_TOKENS)
        first = runner.prefill(entries).cpu()
        second = runner.decode([self._next_token] * len(prompts)).cpu()
        buffers = [buffer for layer in runner.prompt_cache.layers for buffer in layer]
        self.cache_bytes = sum(buffer[0].nbytes for buffer in buffers)
        order = torch.tensor([entry.index for entry in entries])
        return torch.stack([first, second], 1)[order.argsort()]


def _caches_only_keys_and_values(model: Any, tokens: list[int]) -> bool:
    inputs = torch.tensor([tokens[:2]], device=model.device)
    with torch.no_grad():
        output = unless_unsupported(partial(model, input_ids=inputs, use_cache=True))
    caches = [value for value in (output or {}).values() if type(value) is DynamicCache]
    if not caches or not caches[0].layers:
        return False
    return all(
        type(layer) in (DynamicLayer, DynamicSlidingWindowLayer) and layer.keys is not None
        for layer in caches[0].layers
    )
