"""Writes a list of jobs, the fast way or the plain one, and turns logits into their tokens."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypedDict

import torch

from psc_capture.engine.network import NetworkName
from psc_capture.engine.plain_runner import run_plain
from psc_capture.engine.sampler import Distribution, Sampler
from psc_capture.engine.sequence import Job, Output, Sequence
from psc_capture.tracing.layout import Layout


class Settings(TypedDict):
    """How the engine runs a list of jobs."""

    distribution: Distribution
    end_tokens: list[int]
    network: NetworkName | None
    """What makes the fast way's passes. With None, the model writes the plain way."""
    slots: int
    """The most sequences that the fast way writes at once."""
    cache_tokens: int
    """How many tokens' keys and values the fast way may hold."""
    pass_tokens: int
    """About the most tokens that the fast way prefills in one pass."""


def generate(
    model: Any,
    layout: Layout,
    jobs: list[Job],
    settings: Settings,
    should_stop: Callable[[int, int], bool] | None = None,
    report_progress: Callable[[float], None] | None = None,
    kept: Any = None,
) -> list[Output]:
    """Write each job to its end.

    `should_stop` is told a job's index and each token that it gets, and may end it.
    `report_progress` is told the share of the work that is done.
    `kept` is a `KeptText`, whose keys and values the fast way starts from.
    """
    sequences = [Sequence(index, job) for index, job in enumerate(jobs)]
    writer = _Writer(sequences, settings, should_stop, report_progress)
    with torch.no_grad():
        if settings["network"]:
            # Imported here, the fast way is not sent along to NDIF's host.
            from psc_capture.engine.runner import open_network
            from psc_capture.engine.scheduler import write_fast

            network = open_network(settings["network"], model, layout)
            write_fast(
                network,
                sequences,
                writer.append_tokens,
                slots=settings["slots"],
                cache_tokens=settings["cache_tokens"],
                pass_tokens=settings["pass_tokens"],
                kept=kept,
            )
        else:
            _write_plain(model, layout, sequences, writer)
    return [sequence.output() for sequence in sequences]


def _write_plain(model: Any, layout: Layout, sequences: list[Sequence], writer: _Writer) -> None:
    """Write the sequences through transformers' `generate`.

    That keeps a finished row in the batch, and what the row goes on to write is not read.
    """

    def choose(logits: torch.Tensor) -> list[int] | None:
        running = [sequence for sequence in sequences if not sequence.is_finished]
        writer.append_tokens(running, logits[[sequence.index for sequence in running]])
        if all(sequence.is_finished for sequence in running):
            return None
        return [sequence.last_token for sequence in sequences]

    max_steps = max(sequence.max_new_tokens for sequence in sequences)
    run_plain(model, layout, [sequence.job for sequence in sequences], max_steps, choose)
    if not all(sequence.is_finished for sequence in sequences):
        raise RuntimeError("the model's own generate ended before psc had drawn every token")


class _Writer:
    """Turns a step's logits into each sequence's next token, and sees which sequences end."""

    def __init__(
        self,
        sequences: list[Sequence],
        settings: Settings,
        should_stop: Callable[[int, int], bool] | None,
        report_progress: Callable[[float], None] | None,
    ) -> None:
        self._sampler = Sampler([sequence.job for sequence in sequences], settings["distribution"])
        self._end_tokens = settings["end_tokens"]
        self._should_stop = should_stop
        self._report_progress = report_progress
        self._total_tokens = sum(sequence.max_new_tokens for sequence in sequences)
        self._tokens_left = self._total_tokens

    def append_tokens(self, sequences: list[Sequence], logits: torch.Tensor) -> None:
        indices = [sequence.index for sequence in sequences]
        steps = [len(sequence.new_tokens) for sequence in sequences]
        tokens = self._sampler.draw(logits, indices, steps)
        for sequence, token in zip(sequences, tokens, strict=True):
            left_before = sequence.tokens_left
            self._append(sequence, token)
            self._tokens_left -= left_before - sequence.tokens_left
        if self._report_progress:
            self._report_progress(1 - self._tokens_left / self._total_tokens)

    def _append(self, sequence: Sequence, token: int) -> None:
        sequence.last_token = token
        if token in self._end_tokens:
            sequence.ended = True
            return
        sequence.new_tokens.append(token)
        if self._should_stop and self._should_stop(sequence.index, token):
            sequence.ended = True
