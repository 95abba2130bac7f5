"""The loop of the fast way: schedule, run the model, sample, and retire what is finished."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch

from psc_capture.engine.runner import NetworkName, Runner, open_network
from psc_capture.engine.scheduler import Scheduler
from psc_capture.engine.sequence import Sequence
from psc_capture.engine.sharing import MIN_SHARED_SCORES, arrange, reusable_length
from psc_capture.tracing.layout import Layout


def write_fast(
    network: NetworkName,
    model: Any,
    layout: Layout,
    sequences: list[Sequence],
    append_tokens: Callable[[list[Sequence], torch.Tensor], None],
    slots: int,
    cache_tokens: int,
    pass_tokens: int,
) -> None:
    """Write each sequence to its end. `append_tokens` gives some a token each from their logits."""
    jobs = [sequence.job for sequence in sequences]
    entries = arrange(list(jobs), list(map(reusable_length, jobs)), MIN_SHARED_SCORES)
    scheduler = Scheduler(sequences, entries, slots, cache_tokens)
    runner = Runner(open_network(network, model, layout), scheduler.most_row_tokens, pass_tokens)
    while scheduler.has_work:
        admitted = scheduler.admit()
        if admitted:
            stepping = scheduler.running[-len(admitted) :]
            logits = runner.prefill(admitted)
        else:
            stepping = scheduler.running
            logits = runner.decode([sequence.last_token for sequence in stepping])
        append_tokens(stepping, logits)
        runner.keep_rows(scheduler.retire_finished())
