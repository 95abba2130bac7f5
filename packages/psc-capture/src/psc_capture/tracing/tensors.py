"""Pads tokens into tensors, moves tensors to a device, and compares them."""

from __future__ import annotations

from typing import TypeVar

import torch
from torch.utils._pytree import tree_map_only

T = TypeVar("T")


def padded(texts: list[list[int]]) -> torch.Tensor:
    """Texts padded on the right, which needs no mask: a causal model cannot see what is later."""
    width = max(map(len, texts))
    return torch.tensor([tokens + tokens[-1:] * (width - len(tokens)) for tokens in texts])


def upload(values: torch.Tensor, device: torch.device) -> torch.Tensor:
    """Copy to a device without waiting for its work. MPS might read the values too late."""
    return values.to(device, non_blocking=device.type not in ("cpu", "mps"))


def upload_all(record: T, device: torch.device) -> T:
    """Upload each tensor in these nested lists and dicts."""
    return tree_map_only(torch.Tensor, lambda values: upload(values, device), record)


def distance(first: torch.Tensor, second: torch.Tensor) -> float:
    return (first.cpu().float() - second.cpu().float()).norm().item()


def tolerance(dtype: torch.dtype) -> float:
    """The share of the distance between two texts' values that rounding may account for."""
    return 0.005 if dtype == torch.float32 else 0.35
