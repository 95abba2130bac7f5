"""Proves, against passes without a cache, in which ways psc can use a model."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Literal, TypedDict

import torch
from transformers.cache_utils import DynamicCache, DynamicLayer, DynamicSlidingWindowLayer

from psc_capture.engine.plain_runner import run_plain
from psc_capture.engine.reading import read_fused
from psc_capture.engine.row_cache import whole_pages
from psc_capture.engine.runner import NetworkName, Runner, open_network
from psc_capture.engine.sharing import arrange, reusable_length
from psc_capture.tracing.layout import Layout, blocks_of
from psc_capture.tracing.passes import forward, read_streams, unembed
from psc_capture.tracing.prompts import Prompt, Transplant, gather_patches
from psc_capture.tracing.tensors import distance, tolerance

_MODEL_FAULTS = (RuntimeError, ValueError, TypeError, AttributeError, LookupError, AssertionError)
"""What a model's own code raises when it is run in a way that it does not support."""
_PASS_TOKENS = 48
"""So few that the trial texts are cut into several strips."""


class WritingReport(TypedDict):
    """What the self-check has found out about generating with a model."""

    way: Literal["fast", "padded", "unpadded"] | None
    """The best way that agrees with a pass without a cache: psc's runner, transformers' `generate`,
    or that on prompts of one length only. None if no way does."""
    network: NetworkName | None
    """What makes the passes of psc's runner, if that is the way."""
    takes_transplants: bool
    reads_carrier_token: bool
    """Whether a token's identity still counts after its stream has been overwritten."""
    cache_bytes: int | None
    """The size of one token's keys and values, if it could be measured."""


def check_unembedding(model: Any, layout: Layout, tokens: list[int]) -> bool:
    """Whether the last block's output decides the logits. Some heads read earlier blocks too."""
    last_site = 2 * len(blocks_of(model, layout))
    stream = read_streams(model, layout, [tokens], [[len(tokens) - 2]], [last_site])
    prompt: Prompt = {"tokens": tokens[:-1], "transplants": []}
    with torch.no_grad():
        expected, of_next_token = _logits_without_cache(model, layout, prompt, tokens[-1])
    unembedded = unembed(model, layout, stream[0])[0]
    allowed = tolerance(stream.dtype) * distance(expected, of_next_token)
    return distance(unembedded, expected) <= allowed


def check_fused_reading(model: Any, layout: Layout, tokens: list[int]) -> bool:
    """Whether the fused layers give, at every site, the stream that a trace reads."""
    sites = list(range(2 * len(blocks_of(model, layout)) + 1))
    texts = [tokens, tokens[:5] + tokens[:3]]
    positions = [[len(text) - 1] for text in texts]
    expected = read_streams(model, layout, texts, positions, sites)
    try:
        streams = read_fused(model, texts, positions, sites, _PASS_TOKENS)
    except _MODEL_FAULTS as error:
        _raise_if_out_of_memory(error)
        return False
    for site in sites:
        allowed = tolerance(expected.dtype) * distance(*expected[:, site])
        if not distance(streams[:, site], expected[:, site]) <= allowed:
            return False
    return True


def check_writing(
    model: Any, layout: Layout, tokens: list[int], networks: list[NetworkName]
) -> WritingReport:
    """Try each way to write, the best first. The fast way is tried with each of the `networks`."""
    with torch.no_grad():
        trial = _Trial(model, layout, tokens)
        report: WritingReport = {
            "way": None,
            "network": None,
            "takes_transplants": trial.transplant_gives_original_logits(),
            "reads_carrier_token": trial.carrier_token_counts(),
            "cache_bytes": _cache_bytes(model, tokens) if networks else None,
        }
        for network in networks if report["cache_bytes"] else ():
            if trial.fast_agrees(["long", "short", "transplanted", "same start"], network):
                cache_bytes = trial.fast_cache_bytes
                return {**report, "way": "fast", "network": network, "cache_bytes": cache_bytes}
        if trial.plain_agrees(["long", "short", "transplanted"]):
            return {**report, "way": "padded"}
        if not (trial.plain_agrees(["long"]) and trial.plain_agrees(["short"])):
            return report
        # Either the padding or the transplant was at fault.
        if report["takes_transplants"] and trial.plain_agrees(["short", "transplanted"]):
            return {**report, "way": "unpadded"}
        if trial.plain_agrees(["long", "short"]):
            return {**report, "way": "padded", "takes_transplants": False}
        return {**report, "way": "unpadded", "takes_transplants": False}


class _Trial:
    """A few named prompts, and the logits that each should give at two steps."""

    def __init__(self, model: Any, layout: Layout, tokens: list[int]) -> None:
        self._model = model
        self._layout = layout
        depths = list(range(len(blocks_of(model, layout)) + 1))
        sites = [2 * depth for depth in depths]
        stream = read_streams(model, layout, [tokens], [[len(tokens) - 1]], sites)[0]
        from_long: Transplant = {"position": 1, "depths": depths, "values": stream}
        self._prompts: dict[str, Prompt] = {
            "long": {"tokens": tokens, "transplants": []},
            "short": {"tokens": tokens[1:3], "transplants": []},
            "transplanted": {"tokens": tokens[1:3], "transplants": [from_long]},
            "other carrier": {"tokens": [tokens[1], tokens[3]], "transplants": [from_long]},
            "same start": {"tokens": tokens[:5] + tokens[:3], "transplants": []},
        }
        self._next_token = tokens[4]
        self._expected = {
            name: _logits_without_cache(model, layout, prompt, self._next_token)
            for name, prompt in self._prompts.items()
        }
        self._between_texts = self._distance("long", "short", step=0)
        self._allowed = tolerance(stream.dtype) * self._between_texts
        self.fast_cache_bytes = 0
        """The size of one token in the caches of the latest fast run."""

    def _distance(self, first: str, second: str, step: int) -> float:
        return distance(self._expected[first][step], self._expected[second][step])

    def transplant_gives_original_logits(self) -> bool:
        return self._distance("long", "transplanted", step=0) <= self._allowed

    def carrier_token_counts(self) -> bool:
        return self._distance("transplanted", "other carrier", step=1) > 1e-4 * self._between_texts

    def fast_agrees(self, names: list[str], network: NetworkName) -> bool:
        return self._agrees(names, lambda prompts: self._run_fast(prompts, network))

    def plain_agrees(self, names: list[str]) -> bool:
        return self._agrees(names, self._run_plain)

    def _agrees(self, names: list[str], run: Callable[[list[Prompt]], torch.Tensor]) -> bool:
        """Whether `run` gives the expected `[rows, 2, vocabulary]` logits for these as a batch."""
        try:
            logits = run([self._prompts[name] for name in names])
        except _MODEL_FAULTS as error:
            _raise_if_out_of_memory(error)
            return False
        return all(
            distance(self._expected[name][step], logits[row][step]) <= self._allowed
            for row, name in enumerate(names)
            for step in (0, 1)
        )

    def _run_plain(self, prompts: list[Prompt]) -> torch.Tensor:
        steps = []

        def choose(logits: torch.Tensor) -> list[int] | None:
            steps.append(logits.cpu().clone())
            return [self._next_token] * len(prompts) if len(steps) == 1 else None

        run_plain(self._model, self._layout, prompts, 2, choose)
        return torch.stack([steps[0], steps[1]], 1)

    def _run_fast(self, prompts: list[Prompt], name: NetworkName) -> torch.Tensor:
        """However short a common prefix is, it is shared here, so that both caches are read."""
        entries = arrange(prompts, list(map(reusable_length, prompts)), min_scores=1)
        row_tokens = sum(whole_pages(len(prompt["tokens"]) + 1) for prompt in prompts)
        runner = Runner(open_network(name, self._model, self._layout), row_tokens, _PASS_TOKENS)
        first = runner.prefill(entries).cpu()
        second = runner.decode([self._next_token] * len(prompts)).cpu()
        buffers = [buffer for layer in runner.prompt_cache.layers for buffer in layer]
        self.fast_cache_bytes = sum(buffer[0].nbytes for buffer in buffers)
        order = torch.tensor([entry["index"] for entry in entries])
        return torch.stack([first, second], 1)[order.argsort()]


def _raise_if_out_of_memory(error: Exception) -> None:
    if "out of memory" in str(error) or "Invalid buffer size" in str(error):
        raise error


def _logits_without_cache(
    model: Any, layout: Layout, prompt: Prompt, next_token: int
) -> torch.Tensor:
    """`[2, vocabulary]`: the logits after a prompt, and after one more token."""
    inputs = {"input_ids": torch.tensor([[*prompt["tokens"], next_token]]), "use_cache": False}
    patches = gather_patches([prompt["transplants"]])
    return forward(model, layout, inputs, patches, last=2)[0].cpu()


def _cache_bytes(model: Any, tokens: list[int]) -> int | None:
    """The size of one token in the model's own cache. None if that holds anything else."""
    try:
        output = model(input_ids=torch.tensor([tokens[:2]], device=model.device), use_cache=True)
    except _MODEL_FAULTS:
        return None
    cache = next((value for value in output.values() if type(value) is DynamicCache), None)
    if not cache:
        return None
    for layer in cache.layers:
        if type(layer) not in (DynamicLayer, DynamicSlidingWindowLayer) or layer.keys is None:
            return None
    return sum(layer.keys.nbytes + layer.values.nbytes for layer in cache.layers) // 2
