"""Proves, against passes without a cache, in which ways psc can use a model."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Literal, TypedDict, TypeVar

import torch

from psc_capture.engine.plain_runner import run_plain
from psc_capture.tracing.layout import Layout, blocks_of
from psc_capture.tracing.passes import forward, read_streams, unembed
from psc_capture.tracing.prompts import Prompt, Transplant, gather_patches
from psc_capture.tracing.tensors import distance, tolerance

_MODEL_FAULTS = (RuntimeError, ValueError, TypeError, AttributeError, LookupError, AssertionError)
"""What a model's own code raises when it is run in a way that it does not support."""

T = TypeVar("T")


class WritingReport(TypedDict):
    """What the self-check has found out about generating with a model."""

    way: Literal["fast", "padded", "unpadded"] | None
    """The best way that agrees with a pass without a cache: psc's runner, transformers' `generate`,
    or that on prompts of one length only. None if no way does."""
    network: Literal["fused", "own"] | None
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


def check_plain_writing(model: Any, layout: Layout, tokens: list[int]) -> WritingReport:
    """Try each way to write through transformers' `generate`, the best first."""
    with torch.no_grad():
        trial = Trial(model, layout, tokens)
        report = trial.report()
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


class Trial:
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
        self.next_token = tokens[4]
        self._expected = {
            name: _logits_without_cache(model, layout, prompt, self.next_token)
            for name, prompt in self._prompts.items()
        }
        self._between_texts = self._distance("long", "short", step=0)
        self._allowed = tolerance(stream.dtype) * self._between_texts

    def _distance(self, first: str, second: str, step: int) -> float:
        return distance(self._expected[first][step], self._expected[second][step])

    def report(self) -> WritingReport:
        """What the passes without a cache show, before any way has been tried."""
        carrier_effect = self._distance("transplanted", "other carrier", step=1)
        return {
            "way": None,
            "network": None,
            "takes_transplants": self._distance("long", "transplanted", step=0) <= self._allowed,
            "reads_carrier_token": carrier_effect > 1e-4 * self._between_texts,
            "cache_bytes": None,
        }

    def plain_agrees(self, names: list[str]) -> bool:
        return self.agrees(names, self._run_plain)

    def agrees(self, names: list[str], run: Callable[[list[Prompt]], torch.Tensor]) -> bool:
        """Whether `run` gives the expected `[rows, 2, vocabulary]` logits for these as a batch."""
        logits = unless_unsupported(lambda: run([self._prompts[name] for name in names]))
        if logits is None:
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
            return [self.next_token] * len(prompts) if len(steps) == 1 else None

        run_plain(self._model, self._layout, prompts, 2, choose)
        return torch.stack([steps[0], steps[1]], 1)


def unless_unsupported(work: Callable[[], T]) -> T | None:
    """The work's result, or None if the model's code cannot be run in that way."""
    try:
        return work()
    except _MODEL_FAULTS as error:
        if "out of memory" in str(error) or "Invalid buffer size" in str(error):
            raise
        return None


def _logits_without_cache(
    model: Any, layout: Layout, prompt: Prompt, next_token: int
) -> torch.Tensor:
    """`[2, vocabulary]`: the logits after a prompt, and after one more token."""
    inputs = {"input_ids": torch.tensor([[*prompt["tokens"], next_token]]), "use_cache": False}
    patches = gather_patches([prompt["transplants"]])
    return forward(model, layout, inputs, patches, last=2)[0].cpu()
