"""transformers' own attention, with less wasted work in the two cases that psc spends its time in.

Both use that the heads which share a key can stand as that many queries of one head.
"""

from typing import Any

import torch
from torch.nn.functional import scaled_dot_product_attention
from transformers import AttentionInterface, AttentionMaskInterface
from transformers.integrations.sdpa_attention import sdpa_attention_forward
from transformers.masking_utils import sdpa_mask

_NAME = "psc_grouped"
_STRIP, _SHORT = 64, 1024


def use_grouped_attention(model: Any) -> None:
    if model.config.get_text_config()._attn_implementation == "sdpa":
        AttentionInterface.register(_NAME, _attend)
        AttentionMaskInterface.register(_NAME, sdpa_mask)
        model.set_attn_implementation(_NAME)


def _attend(
    module: Any, query: torch.Tensor, key: Any, value: Any, attention_mask: Any, **settings: Any
) -> tuple[torch.Tensor, None]:
    """From `[rows, heads, tokens, width]` to `[rows, tokens, heads, width]`."""
    tokens, scale = query.shape[2], settings.get("scaling")
    usual = all(settings.get(name) is None for name in ("position_bias", "softcap", "is_causal"))
    if usual and tokens == 1 and (attention_mask is None or attention_mask.shape[1] == 1):
        mask = None if attention_mask is None else attention_mask[..., : key.shape[2]]
        return _grouped(query, key, value, mask, scale).contiguous(), None
    causal = attention_mask is None and getattr(module, "is_causal", True)
    if usual and causal and query.is_cpu and tokens == key.shape[2] <= _SHORT:
        return _in_strips(query.float(), key.float(), value.float(), scale).to(query.dtype), None
    return sdpa_attention_forward(module, query, key, value, attention_mask, **settings)


def _grouped(
    query: torch.Tensor, key: torch.Tensor, value: torch.Tensor, mask: Any, scale: float | None
) -> torch.Tensor:
    rows, heads, tokens, width = query.shape
    queries = query.reshape(rows, key.shape[1], -1, width)
    output = scaled_dot_product_attention(queries, key, value, mask, scale=scale)
    return output.reshape(rows, heads, tokens, -1).transpose(1, 2)


def _in_strips(
    query: torch.Tensor, key: torch.Tensor, value: torch.Tensor, scale: float | None
) -> torch.Tensor:
    """On a short text, torch's CPU kernel computes the masked half of the square as well."""
    tokens, group = query.shape[2], query.shape[1] // key.shape[1]
    future = query.new_full((tokens, tokens), -torch.inf).triu(1)
    strips = []
    for start in range(0, tokens, _STRIP):
        end = start + _STRIP
        mask = future[start:end, :end].repeat(group, 1)
        strips.append(
            _grouped(query[:, :, start:end], key[:, :, :end], value[:, :, :end], mask, scale)
        )
    return torch.cat(strips, 1)
