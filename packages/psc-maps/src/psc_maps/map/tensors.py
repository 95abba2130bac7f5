"""Converts between torch's state dicts and the flat, named arrays of a safetensors file."""

from collections.abc import Mapping

import numpy as np
import torch

Tensors = dict[str, torch.Tensor]


def as_tensors(arrays: Mapping[str, np.ndarray]) -> Tensors:
    return {name: torch.from_numpy(array) for name, array in arrays.items()}


def as_arrays(tensors: Mapping[str, torch.Tensor]) -> dict[str, np.ndarray]:
    return {name: tensor.detach().numpy() for name, tensor in tensors.items()}


def with_prefix(prefix: str, tensors: Mapping[str, torch.Tensor]) -> Tensors:
    """Name each tensor `prefix.name`, and bring it to the CPU."""
    return {
        f"{prefix}.{name}": tensor.detach().cpu().contiguous() for name, tensor in tensors.items()
    }


def without_prefix(prefix: str, tensors: Tensors) -> Tensors:
    """Return the tensors that are named `prefix.name`, each by its `name`."""
    start = f"{prefix}."
    return {
        name.removeprefix(start): tensor
        for name, tensor in tensors.items()
        if name.startswith(start)
    }
