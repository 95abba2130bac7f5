"""The one generation loop, behind corpora, ParaScopes and baselines alike."""

from __future__ import annotations

from typing import Any, TypedDict

import torch

from psc_capture.model.hosted.batch import Batch, Prompt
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


def generate(
    model: Any, layout: Layout, jobs: list[Job], rules: Rules, stop: Any = None, report: Any = None
) -> list[tuple[list[int], bool]]:
    """The new tokens of each job, and whether it ended by itself.

    `stop(row, token)` is told of each token, and may end the row.
    """
    outputs: list[list[int]] = [[] for _ in jobs]
    finished = [False] * len(jobs)
    biases = [dict(job["bias"]) for job in jobs]
    draws = [job["draws"].tolist() for job in jobs]
    steps = max(map(len, draws))
    active = list(range(len(jobs)))
    with torch.no_grad():
        batch = Batch(model, layout, list(jobs), steps, rules["pass_tokens"])
        for step in range(steps):
            if not batch.logits.amax(-1).isfinite().all():
                raise FloatingPointError("the logits are not finite")
            logits = _biased(batch.logits, [biases[index] for index in active])
            tokens = _sample(logits, [draws[index][step] for index in active], rules)
            for index, token in zip(active, tokens, strict=True):
                if token in rules["end_tokens"]:
                    finished[index] = True
                    continue
                outputs[index].append(token)
                biases[index].pop(token, None)
                finished[index] = bool(stop and stop(index, token))
            alive = [not finished[index] and step + 1 < len(draws[index]) for index in active]
            if not any(alive):
                break
            if not all(alive):
                active = [active[row] for row in batch.keep(alive)]
            if report:
                report(1 - len(active) / len(jobs) * (1 - step / steps))
            batch.step([outputs[index][-1] for index in active])
    return list(zip(outputs, finished, strict=True))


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
