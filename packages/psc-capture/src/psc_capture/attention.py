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
_FEW_HEADS = {torch.float32: 8, torch.bfloat16: 16}
"""Beyond these, `_as_one_head` spends more on zeros than it saves."""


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
        few = query.is_cpu and query.shape[1] <= _FEW_HEADS.get(query.dtype, 0)
        attend = _as_one_head if few else _grouped
        return attend(query, key, value, mask, scale).contiguous(), None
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


def _as_one_head(
    query: torch.Tensor, key: torch.Tensor, value: torch.Tensor, mask: Any, scale: float | None
) -> torch.Tensor:
    """For one token. torch's CPU kernel has a high cost for each head, however little it does.

    So the keys of all heads stand side by side, and each query is 0 beside the other heads' keys.
    """
    (rows, heads, _, width), groups = query.shape, key.shape[1]
    spread = query.reshape(rows, groups, -1, width).permute(0, 2, 3, 1).diag_embed(0, 1, 3)
    keys, values = (one.transpose(1, 2).flatten(2)[:, None] for one in (key, value))
    output = scaled_dot_product_attention(
        spread.reshape(rows, 1, heads, -1), keys, values, mask, scale=scale or width**-0.5
    )
    own = output.reshape(rows, groups, heads // groups, groups, -1).diagonal(0, 1, 3)
    return own.permute(0, 3, 1, 2).reshape(rows, 1, heads, -1)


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
