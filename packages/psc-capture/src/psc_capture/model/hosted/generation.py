"""Draws the tokens, for corpora, ParaScopes and baselines alike."""

from __future__ import annotations

from typing import Any, TypedDict

import torch

from psc_capture.model.hosted.batch import Batch, Prompt
from psc_capture.model.hosted.own_generate import run_generate
from psc_capture.model.hosted.traces import Layout


class Job(Prompt):
    draws: torch.Tensor
    """A uniform number for each token that the row may write: all of its randomness."""
    bias: dict[int, float]


class Rules(TypedDict):
    temperature: float
    top_k: int
    end_tokens: list[int]
    pass_tokens: int
    cache: str | None
    """The forward pass's argument for its cache, if the model may write the fast way."""


def generate(
    model: Any, layout: Layout, jobs: list[Job], rules: Rules, stop: Any = None, report: Any = None
) -> list[tuple[list[int], bool]]:
    """The new tokens of each job, and whether it ended by itself.

    `stop(row, token)` is told of each token, and may end the row.
    """
    rows = _Rows(jobs, rules, stop, report)
    everyone = list(range(len(jobs)))

    def choose(logits: torch.Tensor) -> list[int] | None:
        rows.draw(logits[rows.active])
        rows.active = [index for index in rows.active if rows.is_alive(index)]
        # A row that has ended stays in the batch, and what it goes on to write is not read.
        return [rows.last[index] for index in everyone] if rows.active else None

    with torch.no_grad():
        if rules["cache"]:
            _write_fast(
                Batch(model, layout, rules["cache"], list(jobs), rows.steps, rules["pass_tokens"]),
                rows,
            )
        else:
            run_generate(model, layout, list(jobs), rows.steps, choose)
    if any(map(rows.is_alive, everyone)):
        raise RuntimeError("the model's own generate ended before psc had drawn every token")
    return list(zip(rows.outputs, rows.finished, strict=True))


def _write_fast(batch: Batch, rows: _Rows) -> None:
    while True:
        rows.draw(batch.logits)
        alive = list(map(rows.is_alive, rows.active))
        if not any(alive):
            return
        if not all(alive):
            rows.active = [rows.active[row] for row in batch.keep(alive)]
        batch.step([rows.last[index] for index in rows.active])


class _Rows:
    """What each job has written so far."""

    def __init__(self, jobs: list[Job], rules: Rules, stop: Any, report: Any) -> None:
        self.rules, self.stop, self.report = rules, stop, report
        self.outputs: list[list[int]] = [[] for _ in jobs]
        self.finished, self.last = [False] * len(jobs), [0] * len(jobs)
        self.biases = [dict(job["bias"]) for job in jobs]
        self.draws = [job["draws"].tolist() for job in jobs]
        self.active, self.step, self.steps = list(range(len(jobs))), 0, max(map(len, self.draws))

    def is_alive(self, index: int) -> bool:
        return not self.finished[index] and self.step < len(self.draws[index])

    def draw(self, logits: torch.Tensor) -> None:
        """A token for each active row, from its logits."""
        active = self.active
        if not logits.amax(-1).isfinite().all():
            raise FloatingPointError("the logits are not finite")
        logits = _biased(logits, [self.biases[index] for index in active])
        tokens = _sample(logits, [self.draws[index][self.step] for index in active], self.rules)
        for index, token in zip(active, tokens, strict=True):
            self.last[index], self.finished[index] = token, token in self.rules["end_tokens"]
            if not self.finished[index]:
                self.outputs[index].append(token)
                self.biases[index].pop(token, None)
                self.finished[index] = bool(self.stop and self.stop(index, token))
        self.step += 1
        if self.report:
            self.report(1 - len(active) / len(self.outputs) * (1 - self.step / self.steps))


def _biased(logits: torch.Tensor, biases: list[dict[int, float]]) -> torch.Tensor:
    entries = [(row, *entry) for row, bias in enumerate(biases) for entry in bias.items()]
    if entries:
        rows, tokens, amounts = zip(*entries, strict=True)
        logits[list(rows), list(tokens)] += logits.new_tensor(amounts)
    return logits


def _sample(logits: torch.Tensor, draws: list[float], rules: Rules) -> list[int]:
    """Inverts the cumulative distribution of the top k at each row's own uniform number."""
    if rules["temperature"] == 0:
        return logits.argmax(-1).tolist()
    best, tokens = logits.topk(min(rules["top_k"], logits.shape[-1]))
    cumulative = (best.float() / rules["temperature"]).softmax(-1).cumsum(-1)
    ranks = (cumulative[:, :-1] <= cumulative.new_tensor(draws)[:, None]).sum(-1, keepdim=True)
    return tokens.gather(-1, ranks)[:, 0].tolist()
