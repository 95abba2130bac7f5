"""Trains one resumable epoch at a time, and keeps the best."""

from collections.abc import Callable

import numpy as np
import torch

from psc_core import PscError
from psc_core.kit import Progress, note
from psc_maps.map.checkpoint import (
    History,
    Tensors,
    as_arrays,
    as_tensors,
    with_prefix,
    without_prefix,
)

ADAM = "map in training"


def run_epochs(
    network: torch.nn.Module,
    optimizer: torch.optim.Optimizer,
    epoch: Callable[[int], tuple[float, float]],
    epochs: int,
    state: Progress,
    word: str = "epoch",
) -> History:
    """`epoch` returns its training and validation loss. The network ends at the best of the latter.

    `state` is saved after every epoch. A run that finds it goes on from there.
    """
    best, tensors = Tensors(), as_tensors(state.tensors)
    if state.history:
        best = without_prefix("best", tensors)
        _restore(network, optimizer, tensors)
        note(f"Resuming after {word} {len(state.history)}.")
    for number in range(len(state.history), epochs):
        train, validation = epoch(number)
        place = f"{word.title()} {number + 1} of {epochs}"
        note(f"{place}: train {train:.4f}, validation {validation:.4f}")
        if not np.isfinite(validation):
            raise PscError("The fit diverged. Use a lower learning rate.")
        if all(validation < past["validation_loss"] for past in state.history):
            best = {name: one.to("cpu", copy=True) for name, one in network.state_dict().items()}
        state.history.append(
            {"epoch": number + 1, "train_loss": train, "validation_loss": validation}
        )
        tensors = with_prefix("best", best) | with_prefix("network", network.state_dict())
        for index, moments in optimizer.state_dict()["state"].items():
            tensors |= with_prefix(f"adam.{index}", moments)
        state.save(as_arrays(tensors))
    network.load_state_dict(best)
    return state.history


def _restore(
    network: torch.nn.Module, optimizer: torch.optim.Optimizer, tensors: dict[str, torch.Tensor]
) -> None:
    network.load_state_dict(without_prefix("network", tensors))
    count = len(list(network.parameters()))
    moments = {index: without_prefix(f"adam.{index}", tensors) for index in range(count)}
    optimizer.load_state_dict(optimizer.state_dict() | {"state": moments})
