"""One text that the engine writes."""

from __future__ import annotations

from typing import TypedDict

import torch

from psc_capture.tracing.prompts import Prompt


class Job(Prompt):
    """What the engine is asked for."""

    draws: torch.Tensor
    """A uniform number for each token that may be written. They are all of its randomness."""
    bias: dict[int, float]


class Output(TypedDict):
    """What the engine gives back."""

    tokens: list[int]
    ended: bool
    """False if it ran out of draws."""


class Sequence:
    """A job, and what has been written for it so far. `index` is its place among the jobs."""

    def __init__(self, index: int, job: Job) -> None:
        self.index = index
        self.job = job
        self.new_tokens: list[int] = []
        """Without an end-of-text token."""
        self.last_token = job["tokens"][-1]
        """What the model reads at its next step."""
        self.max_new_tokens = len(job["draws"])
        self.ended = False
        """Whether the model or a stopping rule has ended it."""

    @property
    def tokens_left(self) -> int:
        return 0 if self.ended else self.max_new_tokens - len(self.new_tokens)

    @property
    def is_finished(self) -> bool:
        return self.tokens_left == 0

    def output(self) -> Output:
        return {"tokens": self.new_tokens, "ended": self.ended}
