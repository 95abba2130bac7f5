"""Turns logits into tokens, on the device that holds them."""

from __future__ import annotations

from typing import TypedDict

import torch
from torch.nn.utils.rnn import pad_sequence

from psc_capture.engine.sequence import Job
from psc_capture.tracing.tensors import padded, upload

_NOT_FINITE = -1
"""Stands for a token whose logit is NaN or infinite."""


class Distribution(TypedDict):
    """The fields of `Sampling` that shape a token's probabilities."""

    repetition_penalty: float
    temperature: float
    top_k: int
    top_p: float
    min_p: float


class Sampler:
    """Applies a bias and then `Distribution`'s settings, in the order that transformers does."""

    def __init__(self, jobs: list[Job], distribution: Distribution) -> None:
        self._distribution = distribution
        # Each of these has a row for each job, and moves to the logits' device at the first step.
        self._draws = _table([job["draws"].float() for job in jobs])
        self._biased_tokens = _table(
            [torch.tensor(list(job["bias"]), dtype=torch.long) for job in jobs]
        )
        self._biases = _table(
            [torch.tensor(list(job["bias"].values()), dtype=torch.float) for job in jobs]
        )
        self._history = _start_history(jobs) if distribution["repetition_penalty"] != 1 else None

    def draw(self, logits: torch.Tensor, jobs: list[int], steps: list[int]) -> list[int]:
        """The next token of these jobs, which have written `steps` tokens each.

        It waits for the device only once.
        """
        self._move_to(logits.device)
        rows, columns = upload(torch.tensor([jobs, steps]), logits.device)
        has_bias = self._biased_tokens.numel() > 0
        if has_bias:
            biases = self._biases[rows].to(logits.dtype)
            logits = logits.scatter_add(1, self._biased_tokens[rows], biases)
        if self._history is not None:
            logits = self._penalise(logits.float(), self._history[rows])

        tokens = self._choose(logits, self._draws[rows, columns])
        if has_bias:  # A bias holds until its token has been written.
            still_unwritten = self._biased_tokens[rows] != tokens
            self._biases[rows] = self._biases[rows] * still_unwritten
        if self._history is not None:
            self._history[rows, columns] = tokens[:, 0]

        is_finite = logits.gather(1, tokens).isfinite()
        drawn = tokens.masked_fill(~is_finite, _NOT_FINITE)[:, 0].tolist()
        if _NOT_FINITE in drawn:
            raise FloatingPointError("the logits are not finite")
        return drawn

    def _move_to(self, device: torch.device) -> None:
        self._draws = upload(self._draws, device)
        self._biased_tokens = upload(self._biased_tokens, device)
        self._biases = upload(self._biases, device)
        if self._history is not None:
            self._history = upload(self._history, device)

    def _penalise(self, logits: torch.Tensor, seen: torch.Tensor) -> torch.Tensor:
        penalty = self._distribution["repetition_penalty"]
        scores = logits.gather(1, seen)
        penalised = torch.where(scores < 0, scores * penalty, scores / penalty)
        return logits.scatter(1, seen, penalised)

    def _choose(self, logits: torch.Tensor, draws: torch.Tensor) -> torch.Tensor:
        """A token for each row, by inverting its cumulative distribution at its draw.

        A row that holds NaN or infinity gets the token with that logit.
        """
        temperature = self._distribution["temperature"]
        if temperature == 0:
            return logits.argmax(-1, keepdim=True)
        vocabulary = logits.shape[-1]
        top_k = min(self._distribution["top_k"] or vocabulary, vocabulary)
        top_logits, tokens = logits.topk(top_k)
        probabilities = self._truncate((top_logits.float() / temperature).softmax(-1))
        cumulative = probabilities.cumsum(-1)
        passed = cumulative[:, :-1] <= draws[:, None] * cumulative[:, -1:]
        # Rounding must not carry a draw past the last token that was kept.
        passed = passed & (probabilities[:, 1:] > 0)
        return tokens.gather(-1, passed.sum(-1, keepdim=True))

    def _truncate(self, probabilities: torch.Tensor) -> torch.Tensor:
        """Top-p and min-p set the tail of these descending probabilities to zero."""
        top_p, min_p = self._distribution["top_p"], self._distribution["min_p"]
        if top_p < 1:
            mass_before = probabilities.cumsum(-1) - probabilities
            probabilities = probabilities.masked_fill(mass_before >= top_p, 0)
        if min_p > 0:
            least = min_p * probabilities[:, :1]
            probabilities = probabilities.masked_fill(probabilities < least, 0)
        return probabilities


def _table(rows: list[torch.Tensor]) -> torch.Tensor:
    return pad_sequence(rows, batch_first=True)


def _start_history(jobs: list[Job]) -> torch.Tensor:
    """`[jobs, tokens]`, for the repetition penalty: a column for each step, then the prompt.

    A token counts once however often it stands there, so unused columns repeat one of the prompt.
    """
    return padded([[job["tokens"][0]] * len(job["draws"]) + job["tokens"] for job in jobs])
