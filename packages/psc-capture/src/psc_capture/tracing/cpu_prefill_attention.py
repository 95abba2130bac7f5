"""A fast path: attention over whole texts in bfloat16 on a CPU, a strip of queries at a time.

Without AMX, torch's own kernel does not use the processor's bfloat16 instructions. Plain matrix
products do.
"""

from __future__ import annotations

from typing import Any

import torch
from torch.nn.functional import scaled_dot_product_attention
from torch.overrides import TorchFunctionMode

STRIP = 64
"""How many queries are scored at once."""
LARGEST_SCORE = 32


def too_large_to_round(scores: torch.Tensor) -> bool:
    """Whether a product in 16 bits has rounded these scores too coarsely. NaN counts as well."""
    return not scores.amax(-1).abs().max() <= LARGEST_SCORE


def is_faster_here() -> bool:
    """Whether this processor has bfloat16 instructions but no AMX."""
    return torch.cpu._is_avx512_bf16_supported() and not torch.cpu._is_amx_tile_supported()


class StripAttention(TorchFunctionMode):
    """Within this context, `attend` stands in for torch's attention wherever it can."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func is scaled_dot_product_attention:
            output = attend(*args, **kwargs)
            if output is not None:
                return output
        return func(*args, **kwargs)


def attend(
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    attn_mask: torch.Tensor | None = None,
    dropout_p: float = 0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> torch.Tensor | None:
    """torch's `scaled_dot_product_attention`, or None where this way is no faster or would differ.

    The query is `[rows, heads, length, width]`. The keys and values may have fewer heads.
    """
    if query.dtype != torch.bfloat16 or query.dim() != 4 or dropout_p:
        return None
    rows, heads, length, width = query.shape
    if length < STRIP // 2:
        return None
    if attn_mask is not None:
        if attn_mask.dim() != 4 or attn_mask.shape[1:3] != (1, length):
            return None
        if attn_mask.dtype == torch.bool:
            attn_mask = torch.where(attn_mask, 0, -torch.inf).to(query.dtype)
    if scale is None:
        scale = width**-0.5

    # The heads that share their keys count as further queries: [rows, key heads, length, group, _].
    key_heads = key.shape[1]
    queries = (query * scale).unflatten(1, (key_heads, -1)).transpose(2, 3).contiguous()
    output = query.new_empty(rows, length, key_heads, heads // key_heads, value.shape[-1])
    causal_mask = query.new_full((STRIP, STRIP), -torch.inf).triu(1)[:, None]
    for start in range(0, length, STRIP):
        end = min(length, start + STRIP)
        size = end - start
        visible = end if is_causal else key.shape[2]
        scores = queries[:, :, start:end].flatten(2, 3) @ key[:, :, :visible].contiguous().mT
        scores_by_query = scores.unflatten(2, (size, -1))
        if is_causal:
            scores_by_query[..., start:].add_(causal_mask[:size, :, :size])
        if attn_mask is not None:
            scores_by_query.add_(attn_mask[:, :, start:end, None, :visible])
        if too_large_to_round(scores):
            return None
        attended = scores.softmax(-1) @ value[:, :, :visible]
        output[:, start:end] = attended.unflatten(2, (size, -1)).transpose(1, 2)
    return output.flatten(2, 3).transpose(1, 2)
