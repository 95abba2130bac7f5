"""The loop that writes, for corpora, ParaScopes and baselines alike."""

from __future__ import annotations

from typing import Any, TypedDict

import torch

from psc_capture.model.hosted.batch import Batch
from psc_capture.model.hosted.own_generate import run_generate
from psc_capture.model.hosted.sampling import Distribution, Job, Sampler
from psc_capture.model.hosted.traces import Layout

_REFILL_SHARE = 8
"""New rows wait until one slot in so many is free, so that they can share a prefill."""


class Rules(TypedDict):
    distribution: Distribution
    end_tokens: list[int]
    pass_tokens: int
    cache: str | None
    """The forward pass's argument for its cache, if the model may write the fast way."""
    slots: int
    """The most rows that it then writes at once."""


def generate(
    model: Any, layout: Layout, jobs: list[Job], rules: Rules, stop: Any = None, report: Any = None
) -> list[tuple[list[int], bool]]:
    """The new tokens of each job, and whether it ended by itself.

    `stop(row, token)` is told of each token, and may end the row.
    """
    written = _Written(jobs, rules, stop, report)
    with torch.no_grad():
        (_write_fast if rules["cache"] else _write_plain)(model, layout, written, rules)
    if any(map(written.goes_on, range(len(jobs)))):
        raise RuntimeError("the model's own generate ended before psc had drawn every token")
    return list(zip(written.outputs, written.finished, strict=True))


def _write_fast(model: Any, layout: Layout, written: _Written, rules: Any) -> None:
    jobs, slots = written.jobs, rules["slots"]
    longest = max(len(job["tokens"]) for job in jobs)
    batch = Batch(model, layout, rules["cache"], slots, longest, max(written.limits))
    rows, waiting = list[int](), list(range(len(jobs)))
    while rows or waiting:
        if waiting and (free := slots - len(rows)) >= max(1, slots // _REFILL_SHARE):
            new, waiting = waiting[:free], waiting[free:]
            rows += [new[n] for n in batch.add([jobs[job] for job in new], rules["pass_tokens"])]
        written.draw(batch.step([written.last[job] for job in rows]), rows)
        rows = [rows[row] for row in batch.keep(list(map(written.goes_on, rows)))]


def _write_plain(model: Any, layout: Layout, written: _Written, rules: Any) -> None:
    everyone = range(len(written.jobs))

    def choose(logits: torch.Tensor) -> list[int] | None:
        rows = list(filter(written.goes_on, everyone))
        written.draw(logits[rows], rows)
        # A row that has ended stays in the batch, and what it goes on to write is not read.
        return written.last if any(map(written.goes_on, rows)) else None

    run_generate(model, layout, list(written.jobs), max(written.limits), choose)


class _Written:
    """What each job has written so far."""

    def __init__(self, jobs: list[Job], rules: Rules, stop: Any, report: Any) -> None:
        self.jobs, self.ends, self.stop, self.report = jobs, rules["end_tokens"], stop, report
        self.sampler = Sampler(jobs, rules["distribution"])
        self.outputs: list[list[int]] = [[] for _ in jobs]
        self.finished, self.last = [False] * len(jobs), [job["tokens"][-1] for job in jobs]
        self.limits = [len(job["draws"]) for job in jobs]
        self.done, self.total = 0, sum(self.limits)

    def goes_on(self, job: int) -> bool:
        return not self.finished[job] and len(self.outputs[job]) < self.limits[job]

    def draw(self, logits: torch.Tensor, jobs: list[int]) -> None:
        """A token for each of these jobs, from its logits."""
        steps = [len(self.outputs[job]) for job in jobs]
        tokens = self.sampler.draw(logits, jobs, steps)
        for job, step, token in zip(jobs, steps, tokens, strict=True):
            self.last[job], self.finished[job] = token, token in self.ends
            if not self.finished[job]:
                self.outputs[job].append(token)
                self.finished[job] = bool(self.stop and self.stop(job, token))
            self.done += self.limits[job] - step if self.finished[job] else 1
        if self.report:
            self.report(self.done / self.total)
