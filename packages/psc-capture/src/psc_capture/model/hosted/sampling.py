"""Turns logits into tokens, on the device that holds them."""

from __future__ import annotations

from typing import TypedDict

import torch
from torch.nn.utils.rnn import pad_sequence

from psc_capture.model.hosted.prompts import Prompt
from psc_capture.model.hosted.traces import padded, upload


class Job(Prompt):
    draws: torch.Tensor
    """A uniform number for each token that the row may write: all of its randomness."""
    bias: dict[int, float]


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
        self.distribution = distribution
        tables = (
            [job["draws"].float() for job in jobs],
            [torch.tensor(list(job["bias"]), dtype=torch.long) for job in jobs],
            [torch.tensor(list(job["bias"].values()), dtype=torch.float) for job in jobs],
        )
        self.tables = [pad_sequence(rows, batch_first=True) for rows in tables]
        self.history: torch.Tensor | None = None
        """`[jobs, tokens]`: a column for each step, then the prompt. A token counts once however
        often it stands there, so columns that are not in use repeat one of the prompt."""
        if distribution["repetition_penalty"] != 1:
            unwritten = [job["tokens"][:1] * len(job["draws"]) for job in jobs]
            texts = [start + job["tokens"] for start, job in zip(unwritten, jobs, strict=True)]
            self.history = padded(texts)

    def draw(self, logits: torch.Tensor, jobs: list[int], steps: list[int]) -> list[int]:
        """The next token of each job, which has written so many. It waits for the device once."""
        self.tables = [upload(table, logits.device) for table in self.tables]
        draws, favoured, amounts = self.tables
        rows, columns = upload(torch.tensor([jobs, steps]), logits.device)
        if favoured.numel():
            logits = logits.scatter_add(1, favoured[rows], amounts[rows].to(logits.dtype))
        if self.history is not None:
            self.history = upload(self.history, logits.device)
            logits = self._penalise(logits.float(), self.history[rows])
        tokens = self._choose(logits, draws[rows, columns])
        if favoured.numel():  # A bias holds until its token has been written.
            amounts[rows] = amounts[rows] * (favoured[rows] != tokens)
        if self.history is not None:
            self.history[rows, columns] = tokens[:, 0]
        finite = logits.gather(1, tokens).isfinite()
        drawn = tokens.masked_fill(~finite, -1)[:, 0].tolist()
        if -1 in drawn:
            raise FloatingPointError("the logits are not finite")
        return drawn

    def _penalise(self, logits: torch.Tensor, seen: torch.Tensor) -> torch.Tensor:
        penalty = self.distribution["repetition_penalty"]
        scores = logits.gather(1, seen)
        penalised = torch.where(scores < 0, scores * penalty, scores / penalty)
        return logits.scatter(1, seen, penalised)

    def _choose(self, logits: torch.Tensor, draws: torch.Tensor) -> torch.Tensor:
        """Inverts each row's cumulative distribution at its own uniform number.

        A row that holds NaN or infinity gets the token with that logit.
        """
        temperature = self.distribution["temperature"]
        if temperature == 0:
            return logits.argmax(-1, keepdim=True)
        vocabulary = logits.shape[-1]
        best, tokens = logits.topk(min(self.distribution["top_k"] or vocabulary, vocabulary))
        probabilities = self._truncate((best.float() / temperature).softmax(-1))
        cumulative = probabilities.cumsum(-1)
        passed = cumulative[:, :-1] <= draws[:, None] * cumulative[:, -1:]
        # Rounding must not carry a draw past the last token that was kept.
        passed = passed & (probabilities[:, 1:] > 0)
        return tokens.gather(-1, passed.sum(-1, keepdim=True))

    def _truncate(self, probabilities: torch.Tensor) -> torch.Tensor:
        """Top-p and min-p set the tail of these descending probabilities to zero."""
        top_p, min_p = self.distribution["top_p"], self.distribution["min_p"]
        if top_p < 1:
            mass_before = probabilities.cumsum(-1) - probabilities
            probabilities = probabilities.masked_fill(mass_before >= top_p, 0)
        if min_p > 0:
            least = min_p * probabilities[:, :1]
            probabilities = probabilities.masked_fill(probabilities < least, 0)
        return probabilities
