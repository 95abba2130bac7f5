"""Turns logits into tokens, on the device that holds them."""

from __future__ import annotations

from typing import TypedDict

import torch
from torch.nn.utils.rnn import pad_sequence

from psc_capture.engine.sequence import Job
from psc_capture.tracing.tensors import padded, upload

_NOT_FINITE = -1
"""Stands for a token whose logit is NaN or infinite."""
_GROUP = 64
"""The largest logits are looked for only in the groups of so many that have the largest maxima."""
_LIKELY_TOKENS = (128, 2048)
"""Without top-k, a CPU sorts so many tokens in turn, and all only for a draw beyond those."""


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
        if self._distribution["temperature"] == 0:
            return logits.argmax(-1, keepdim=True)
        vocabulary = logits.shape[-1]
        top_k = min(self._distribution["top_k"] or vocabulary, vocabulary)
        if top_k == vocabulary and logits.device.type == "cpu":
            counts = [count for count in _LIKELY_TOKENS if count < vocabulary]
            return self._choose_likely_first(counts, logits, draws)
        return self._choose_among(top_k, logits, draws)

    def _choose_among(self, top_k: int, logits: torch.Tensor, draws: torch.Tensor) -> torch.Tensor:
        top_logits, tokens = _largest(logits, top_k)
        scaled = top_logits.float() / self._distribution["temperature"]
        probabilities = self._truncate(scaled.softmax(-1))
        cumulative = probabilities.cumsum(-1)
        return _invert(tokens, probabilities, cumulative, draws[:, None] * cumulative[:, -1:])

    def _choose_likely_first(
        self, counts: list[int], logits: torch.Tensor, draws: torch.Tensor
    ) -> torch.Tensor:
        """What `_choose_among` all tokens gives. Its sort would cost more than a small model."""
        if not counts:
            return self._choose_among(logits.shape[-1], logits, draws)
        _, tokens = _largest(logits, counts[0])
        scaled = logits.float() / self._distribution["temperature"]
        probabilities = self._truncate(scaled.softmax(-1).gather(1, tokens))
        cumulative = probabilities.cumsum(-1)
        if self._distribution["top_p"] < 1 or self._distribution["min_p"] > 0:
            levels = draws[:, None] * cumulative[:, -1:]
            is_settled = probabilities[:, -1] == 0
        else:
            levels = draws[:, None]
            # Tokens that tie with the last may stand in another order in the whole vocabulary.
            is_tied = probabilities == probabilities[:, -1:]
            is_settled = draws < cumulative.masked_fill(is_tied, 0).amax(-1)
        chosen = _invert(tokens, probabilities, cumulative, levels)
        if not is_settled.all():
            rest = ~is_settled
            chosen[rest] = self._choose_likely_first(counts[1:], logits[rest], draws[rest])
        return chosen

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


def _largest(logits: torch.Tensor, count: int) -> tuple[torch.Tensor, torch.Tensor]:
    """torch's `topk`, which on a CPU takes ten times as long as finding the groups' maxima."""
    rows, vocabulary = logits.shape
    groups = vocabulary // _GROUP
    if logits.device.type != "cpu" or groups < 4 * count:
        return logits.topk(count)
    maxima = logits[:, : groups * _GROUP].unflatten(1, (groups, _GROUP)).amax(-1)
    best_groups = maxima.topk(count, sorted=False).indices
    in_groups = (best_groups[..., None] * _GROUP + torch.arange(_GROUP)).flatten(1)
    left_over = torch.arange(groups * _GROUP, vocabulary).expand(rows, -1)
    candidates = torch.cat([in_groups, left_over], dim=1)
    top_logits, places = logits.gather(1, candidates).topk(count)
    return top_logits, candidates.gather(1, places)


def _invert(
    tokens: torch.Tensor,
    probabilities: torch.Tensor,
    cumulative: torch.Tensor,
    levels: torch.Tensor,
) -> torch.Tensor:
    """Each row's first token at which the cumulative probability is above its level."""
    passed = cumulative[:, :-1] <= levels
    # Rounding must not carry a draw past the last token that was kept.
    passed = passed & (probabilities[:, 1:] > 0)
    return tokens.gather(-1, passed.sum(-1, keepdim=True))


def _table(rows: list[torch.Tensor]) -> torch.Tensor:
    return pad_sequence(rows, batch_first=True)


def _start_history(jobs: list[Job]) -> torch.Tensor:
    """`[jobs, tokens]`, for the repetition penalty: a column for each step, then the prompt.

    A token counts once however often it stands there, so unused columns repeat one of the prompt.
    """
    return padded([[job["tokens"][0]] * len(job["draws"]) + job["tokens"] for job in jobs])
