"""psc-core's `Tracer`, on nnsight. It cuts the work into batches for the passes of `tracing`."""

from collections.abc import Sequence
from itertools import pairwise
from operator import attrgetter
from typing import Any

import numpy as np
import torch

from psc_capture.backends.batches import MAX_ROWS, Batcher
from psc_capture.backends.runtime import OVERFLOW_ADVICE, Runtime
from psc_capture.engine.network import NetworkName
from psc_capture.engine.reading import read_by_prefill
from psc_capture.tracing import losses, passes
from psc_capture.tracing.prefixes import common_length, covering_texts
from psc_capture.tracing.prompts import before_last_token
from psc_core import PscError, Request, Tracer, all_sites, block_sites
from psc_core.internal import report_progress
from psc_core.kit import Floats, site_index, unknown

_RESULT_BYTES = 2**28
"""About the most that one request to NDIF brings back."""
_PASSES_AT_ONCE = 8
"""The engine is given so many passes' worth of new tokens at once, or as many times the opening
that it then has to read again."""
_GPU_SAVING = 3
"""A trace has a GPU's own causal kernel, so the engine reads there only if it runs a third as many
tokens."""


class _Reading:
    """A text that goes through the model, and the positions that are read in it."""

    def __init__(self, tokens: list[int]) -> None:
        self.tokens = tokens
        self.reused = 0
        """How many of its first tokens the text before it in sorted order has too."""
        self.positions: list[int] = []
        self.result_rows: list[int] = []
        """Where the stream at each position belongs in the result."""

    @property
    def new_tokens(self) -> int:
        return len(self.tokens) - self.reused


class NnsightTracer(Tracer):
    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        # A loss takes more memory than a reading, so each learns its own limit.
        self._reading_batches = Batcher(runtime.spec.batch_size)
        self._loss_batches = Batcher(runtime.spec.batch_size)

    @property
    def sites(self) -> list[str]:
        layers = self._runtime.info.layers
        if self._runtime.structure.layout["after_attention"]:
            return all_sites(layers)
        return block_sites(layers)

    def streams(
        self,
        sequences: Sequence[Sequence[int]],
        positions: Sequence[Sequence[int]],
        sites: Sequence[str] | None = None,
    ) -> Floats:
        runtime = self._runtime
        site_indices = self.site_indices(sites)
        readings = _plan_readings(sequences, positions)
        for reading in readings:
            runtime.require_fit(len(reading.tokens))
            runtime.require_embedded(reading.tokens[reading.reused :])
        row_shape = (len(site_indices), runtime.info.d_model)
        row_count = sum(len(reading.positions) for reading in readings)
        result = np.empty((row_count, *row_shape), np.float32)
        layout = runtime.structure.layout
        network = self._network_for(readings)

        def read(batch: list[int]) -> torch.Tensor:
            texts = [readings[index].tokens for index in batch]
            columns = [readings[index].positions for index in batch]
            if network:
                arguments = layout, texts, columns, site_indices, network, runtime.pass_tokens
                return runtime.run(read_by_prefill, *arguments)
            return runtime.run(passes.read_streams, layout, texts, columns, site_indices)

        costs = [self._cost(reading, row_bytes=result[:1].nbytes) for reading in readings]
        total_tokens = sum(len(reading.tokens) for reading in readings)
        tokens_read = 0
        if network:
            calls = _engine_calls(readings, runtime.pass_tokens)
            no_limit = len(costs) * max(costs)
            batches = self._reading_batches.run(read, range(len(costs)), costs, no_limit, calls)
        else:
            longest_first = sorted(range(len(costs)), key=lambda row: -len(readings[row].tokens))
            batches = self._reading_batches.run(read, longest_first, costs, runtime.pass_tokens)
        for batch, streams in batches:
            rows = [row for index in batch for row in readings[index].result_rows]
            result[rows] = checked(streams, (len(rows), *row_shape))
            tokens_read += sum(len(readings[index].tokens) for index in batch)
            report_progress(tokens_read / total_tokens)
        return result

    def _network_for(self, readings: list[_Reading]) -> NetworkName | None:
        """What reads these texts, if not a trace."""
        if not readings:
            return None
        all_tokens = sum(len(reading.tokens) for reading in readings)
        new_tokens = sum(reading.new_tokens for reading in readings)
        if self._runtime.module.device.type != "cpu" and all_tokens < _GPU_SAVING * new_tokens:
            return None
        return self._runtime.structure.reading_network

    def site_indices(self, sites: Sequence[str] | None) -> list[int]:
        """The numbers by which the passes know some sites, or all. An unknown one is refused."""
        absent = set(sites or ()) - set(self.sites)
        if absent:
            raise unknown(f"site of {self._runtime.spec.name}:", min(absent), self.sites)
        return [site_index(site) for site in sites or self.sites]

    def _cost(self, reading: _Reading, row_bytes: int) -> int:
        """How much of a pass a text takes up, in tokens. On NDIF a large result counts too."""
        if not self._runtime.spec.remote:
            return len(reading.tokens)
        result_bytes = row_bytes * len(reading.positions)
        return max(len(reading.tokens), result_bytes * self._runtime.pass_tokens // _RESULT_BYTES)

    def unembed(self, vectors: Floats) -> Floats:
        structure = self._runtime.structure
        structure.require_unembedding()

        def read(rows: list[int]) -> torch.Tensor:
            streams = torch.tensor(vectors[rows], dtype=torch.float32)
            return self._runtime.run(passes.unembed, structure.layout, streams)

        batches = self._reading_batches.run(read, range(len(vectors)), [1] * len(vectors), MAX_ROWS)
        return np.concatenate(
            [checked(logits, (len(rows), logits.shape[-1])) for rows, logits in batches]
        )

    def loss(self, requests: Sequence[Request]) -> float:
        return sum(loss["total"] for loss in self._losses(requests, with_gradient=False))

    def loss_gradient(self, requests: Sequence[Request]) -> tuple[float, Floats]:
        batch_losses = self._losses(requests, with_gradient=True)
        gradients = []
        for loss in batch_losses:
            if loss["gradient"] is None:
                raise PscError(
                    "NDIF's sandbox passes no gradients. Train on a local model, without --remote."
                )
            gradients.append(loss["gradient"])
        return sum(loss["total"] for loss in batch_losses), torch.cat(gradients).numpy()

    def _losses(self, requests: Sequence[Request], with_gradient: bool) -> list[losses.Loss]:
        """The loss of each batch of the requests."""
        runtime = self._runtime
        prompts = [runtime.prompt_of(request) for request in requests]
        for request, prompt in zip(requests, prompts, strict=True):
            has_targets = 0 < request.written < len(request.tokens)
            has_embedding = any(0 in given["depths"] for given in before_last_token(prompt))
            if not has_targets or (with_gradient and not has_embedding):
                raise PscError(
                    "A loss needs `written` tokens and some before them. "
                    "A gradient also needs a transplant into `embed`."
                )

        def score(rows: list[int]) -> losses.Loss:
            batch = [prompts[row] for row in rows]
            scored = [requests[row].written for row in rows]
            layout = runtime.structure.layout
            return runtime.run(losses.summed_loss, layout, batch, scored, with_gradient)

        lengths = [len(request.tokens) for request in requests]
        batches = self._loss_batches.run(score, range(len(prompts)), lengths, runtime.pass_tokens)
        return [loss for _, loss in batches]


def _plan_readings(
    sequences: Sequence[Sequence[int]], positions: Sequence[Sequence[int]]
) -> list[_Reading]:
    """The fewest and shortest texts that give every position, in sorted order.

    What follows a sequence's last position cannot change it, and is left out. A sequence that
    another begins with, such as an earlier turn, is read in that one's pass.
    """
    texts, columns = [], []
    for tokens, wanted in zip(sequences, positions, strict=True):
        from_start = [range(len(tokens))[position] for position in wanted]
        columns.append(from_start)
        texts.append(list(tokens[: max(from_start, default=-1) + 1]))

    readings: dict[int, _Reading] = {}
    next_row = 0
    for cover, wanted in zip(covering_texts(texts), columns, strict=True):
        if wanted:
            reading = readings.setdefault(cover, _Reading(texts[cover]))
            reading.positions += wanted
            reading.result_rows += range(next_row, next_row + len(wanted))
            next_row += len(wanted)
    in_order = sorted(readings.values(), key=attrgetter("tokens"))
    for earlier, reading in pairwise(in_order):
        reading.reused = common_length(earlier.tokens, reading.tokens)
    return in_order


def _engine_calls(readings: list[_Reading], pass_tokens: int) -> list[int]:
    """For each text, the number of the call of the engine that reads it."""
    calls = []
    call = tokens = 0
    for reading in readings:
        if tokens >= _PASSES_AT_ONCE * max(pass_tokens, reading.reused):
            call += 1
            tokens = 0
        calls.append(call)
        tokens += reading.new_tokens
    return calls


def checked(result: Any, shape: tuple[int, ...]) -> Floats:
    """A result as numpy. It may come from another machine and another transformers."""
    if not isinstance(result, torch.Tensor) or result.shape != shape:
        got = tuple(result.shape) if isinstance(result, torch.Tensor) else type(result).__name__
        raise PscError(f"The model returned {got} where a tensor of shape {shape} was expected.")
    if not result.isfinite().all():
        raise PscError(f"The model's activations are not finite. {OVERFLOW_ADVICE}")
    return result.float().numpy()
