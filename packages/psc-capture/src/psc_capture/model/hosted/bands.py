"""Attention that leaves out most of a batch's padding, by taking its rows in bands.

On a CPU a masked column costs as much as a real one, so one long row would slow all the others.
"""

from __future__ import annotations

from typing import Any

import torch
from torch.nn.functional import scaled_dot_product_attention

Band = tuple[int, int, int]
"""The first row, one past the last, and the first column that any of them needs."""
CALL_COLUMNS = 192
"""One more call costs about as much as attending to so many columns."""


def find_bands(starts: list[int]) -> list[Band]:
    """Neighbouring rows share a band while that pads less than another call would cost."""
    bands, first = [(0, 1, starts[0])], min(starts)
    for row, start in enumerate(starts[1:], 1):
        top, _, column = bands[-1]
        if max(start - column, (column - start) * (row - top)) > CALL_COLUMNS // 2:
            bands.append((row, row + 1, start))
        else:
            bands[-1] = top, row + 1, min(start, column)
    return [(top, bottom, column - first) for top, bottom, column in bands]


def in_bands(keys: torch.Tensor, bands: list[Band]) -> torch.Tensor:
    if len(bands) < 2 or keys.device.type != "cpu":
        return keys
    banded = keys.as_subclass(_BandedKeys)
    banded.bands = bands
    return banded


class _BandedKeys(torch.Tensor):
    """Whatever else a model does with them gives a plain tensor, and so plain attention."""

    bands: list[Band]

    @classmethod
    def __torch_function__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        with torch._C.DisableTorchFunctionSubclass():
            masked = func is scaled_dot_product_attention and kwargs.get("attn_mask") is not None
            if masked and len(args) == 3 and hasattr(args[1], "bands"):
                return _attend(*args, **kwargs)
            return func(*args, **kwargs)


def _attend(query: Any, keys: Any, values: Any, attn_mask: Any, **others: Any) -> torch.Tensor:
    mask = attn_mask.expand(len(query), -1, -1, -1)
    return torch.cat(
        [
            scaled_dot_product_attention(
                query[top:bottom],
                keys[top:bottom, :, column:],
                values[top:bottom, :, column:],
                mask[top:bottom, :, :, column:],
                **others,
            )
            for top, bottom, column in keys.bands
        ]
    )
