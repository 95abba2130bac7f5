"""Turns logits into tokens, on the device that holds them."""

from __future__ import annotations

import torch
from torch.nn.utils.rnn import pad_sequence

from psc_capture.model.hosted.prompts import Prompt
from psc_capture.model.hosted.traces import upload


class Job(Prompt):
    draws: torch.Tensor
    """A uniform number for each token that the row may write: all of its randomness."""
    bias: dict[int, float]


class Sampler:
    def __init__(self, jobs: list[Job], temperature: float, top_k: int) -> None:
        self.temperature, self.top_k = temperature, top_k
        tables = (
            [job["draws"].float() for job in jobs],
            [torch.tensor(list(job["bias"]), dtype=torch.long) for job in jobs],
            [torch.tensor(list(job["bias"].values()), dtype=torch.float) for job in jobs],
        )
        self.tables = [pad_sequence(rows, batch_first=True) for rows in tables]

    def draw(self, logits: torch.Tensor, jobs: list[int], steps: list[int]) -> list[int]:
        """The next token of each job, which has written so many. It waits for the device once."""
        self.tables = [upload(table, logits.device) for table in self.tables]
        draws, favoured, amounts = self.tables
        rows, columns = upload(torch.tensor([jobs, steps]), logits.device)
        if favoured.numel():
            logits = logits.scatter_add(1, favoured[rows], amounts[rows].to(logits.dtype))
        tokens = self._choose(logits, draws[rows, columns])
        if favoured.numel():  # A bias holds until its token has been written.
            amounts[rows] = amounts[rows] * (favoured[rows] != tokens)
        found = tokens.masked_fill(~logits.gather(1, tokens).isfinite(), -1)[:, 0].tolist()
        if -1 in found:
            raise FloatingPointError("the logits are not finite")
        return found

    def _choose(self, logits: torch.Tensor, draws: torch.Tensor) -> torch.Tensor:
        """Inverts the cumulative distribution of the top k at each row's own uniform number.

        A row that holds NaN or infinity gets the token with that logit.
        """
        if self.temperature == 0:
            return logits.argmax(-1, keepdim=True)
        best, tokens = logits.topk(min(self.top_k, logits.shape[-1]))
        cumulative = (best.float() / self.temperature).softmax(-1).cumsum(-1)
        return tokens.gather(-1, (cumulative[:, :-1] <= draws[:, None]).sum(-1, keepdim=True))
