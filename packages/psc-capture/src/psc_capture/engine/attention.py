"""Attention of many queries to one set of keys, and the merging of two such sets."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch.nn.functional import scaled_dot_product_attention

_HIDDEN = -1e30
"""Added to the score of a key that a query must not see. It is finite, so that a query that sees
none of a set of keys gives that set no weight, and no NaN."""
_LARGEST_ROUNDED_SCORE = 32
"""A product in bfloat16 rounds any larger score too coarsely."""


class Scoring(NamedTuple):
    """How one layer scores its keys."""

    scale: float
    window: int | None
    """How many tokens a query sees, itself included, if not all."""
    softcap: float | None = None
    sinks: torch.Tensor | None = None
    """`[heads]`: the score of a further key, whose value is zero."""


Attention = Callable[[int, torch.Tensor, torch.Tensor, torch.Tensor, Scoring], torch.Tensor]
"""Takes a layer's number and its new queries, keys and values, each `[tokens, heads, width]`. It
caches the keys and values, and returns attention's output in that shape."""

PartialAttention = tuple[torch.Tensor, torch.Tensor]
"""The output `[queries, heads, width]` over one set of keys, and the log-sum-exp
`[queries, heads]` of its scores, by which it is merged with that over another set."""


def score_mask(
    visible: torch.Tensor,
    query_positions: torch.Tensor,
    key_positions: torch.Tensor,
    window: int | None,
) -> torch.Tensor:
    """`[queries, keys]`, to add to scores. It hides what is not `visible`, or not in the window."""
    if window:
        visible = visible & (key_positions > query_positions[:, None] - window)
    return (~visible).float().mul_(_HIDDEN)


def attend(
    queries: torch.Tensor,
    keys: torch.Tensor,
    values: torch.Tensor,
    mask: torch.Tensor,
    scoring: Scoring,
) -> PartialAttention:
    """Attend, in one product for each key head, to keys and values `[keys, key heads, width]`."""
    count, heads, _ = queries.shape
    key_heads = keys.shape[1]
    # The heads that share their keys count as further queries: [key heads, more queries, width].
    grouped = queries.transpose(0, 1).reshape(key_heads, -1, queries.shape[-1])
    keys, values = keys.transpose(0, 1), values.transpose(0, 1)
    if _suits_cpu_kernel(keys, values, scoring):
        # torch's public function calls this too, but does not return the denominator.
        output, logsumexp = torch.ops.aten._scaled_dot_product_flash_attention_for_cpu(
            grouped[:, None],
            keys[:, None],
            values[:, None],
            attn_mask=mask.repeat(heads // key_heads, 1),
            scale=scoring.scale,
        )
    else:

        def multiply(dtype: torch.dtype) -> torch.Tensor:
            scores = (grouped.to(dtype) * scoring.scale) @ keys.to(dtype).mT
            return scores.view(heads, count, -1)

        weights, logsumexp = masked_softmax(multiply, values, mask, scoring)
        output = weights.view(key_heads, -1, weights.shape[-1]) @ values
    return output.reshape(heads, count, -1).transpose(0, 1), logsumexp.reshape(heads, count).T


def _suits_cpu_kernel(keys: torch.Tensor, values: torch.Tensor, scoring: Scoring) -> bool:
    if keys.device.type != "cpu" or scoring.softcap or keys.shape != values.shape:
        return False
    return keys.dtype != torch.bfloat16 or not _products_are_faster_in_bfloat16()


def _products_are_faster_in_bfloat16() -> bool:
    """Without AMX, torch's kernel does not use a CPU's bfloat16 instructions. Products do."""
    return torch.cpu._is_avx512_bf16_supported() and not torch.cpu._is_amx_tile_supported()


def masked_softmax(
    multiply: Callable[[torch.dtype], torch.Tensor],
    values: torch.Tensor,
    mask: torch.Tensor,
    scoring: Scoring,
) -> tuple[torch.Tensor, torch.Tensor]:
    """Return the attention weights for `values`, and the log-sum-exp of the scores.

    `multiply` gives the scaled scores in a precision. That is float32, except that a CPU keeps to
    bfloat16 for as long as the scores are small enough to be rounded.
    """

    def masked_scores(dtype: torch.dtype) -> torch.Tensor:
        scores = multiply(dtype)
        if scoring.softcap:
            scores = (scores / scoring.softcap).tanh_().mul_(scoring.softcap)
        return scores.add_(mask.to(dtype))

    may_round = values.dtype == torch.bfloat16 and values.device.type == "cpu"
    scores = masked_scores(torch.bfloat16 if may_round else torch.float32)
    largest = scores.amax(-1)
    if may_round:
        # A query that sees no key has only hidden scores, whose rounding does not matter.
        largest_visible = largest.masked_fill(largest < _HIDDEN / 2, 0)
        if largest_visible.abs().max() > _LARGEST_ROUNDED_SCORE:
            scores = masked_scores(torch.float32)
            largest = scores.amax(-1)
    weights = scores.softmax(-1)
    # The largest weight is exp(largest - logsumexp), which spares a second pass of exponentials.
    logsumexp = largest.float() - weights.amax(-1).float().log()
    return weights.to(values.dtype), logsumexp


def with_sinks(attended: PartialAttention, scoring: Scoring) -> torch.Tensor:
    """The output over all of a query's keys, less the share that the layer's sinks take."""
    output, logsumexp = attended
    if scoring.sinks is None:
        return output
    share = (logsumexp - scoring.sinks.float()).sigmoid()
    return output * share[..., None].to(output.dtype)


def merge_partials(first: PartialAttention, second: PartialAttention) -> PartialAttention:
    """Return what one softmax over both sets of keys gives."""
    first_output, first_logsumexp = first
    second_output, second_logsumexp = second
    second_share = (second_logsumexp - first_logsumexp).sigmoid()[..., None]
    output = torch.lerp(first_output.float(), second_output.float(), second_share)
    return output.to(first_output.dtype), torch.logaddexp(first_logsumexp, second_logsumexp)


def attend_to_all(
    queries: torch.Tensor,
    keys: torch.Tensor,
    values: torch.Tensor,
    mask: torch.Tensor,
    scoring: Scoring,
) -> torch.Tensor:
    """Return attention's output over keys that are all that the queries see."""
    if queries.device.type == "cpu" or scoring.softcap or scoring.sinks is not None:
        return with_sinks(attend(queries, keys, values, mask, scoring), scoring)
    # With a mask, the fused kernels take no grouped heads. So each key head is a batch of its own.
    grouped = queries.transpose(0, 1).unflatten(0, (keys.shape[1], -1))
    keys, values = (
        states.transpose(0, 1)[:, None].expand(-1, grouped.shape[1], -1, -1)
        for states in (keys, values)
    )
    output = scaled_dot_product_attention(grouped, keys, values, mask == 0, scale=scoring.scale)
    return output.flatten(0, 1).transpose(0, 1)
