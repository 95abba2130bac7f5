"""Trains a network one resumable epoch at a time, and keeps the best epoch."""

import math
from collections.abc import Callable
from typing import NamedTuple

import torch

from psc_core import PscError
from psc_core.internal import History, Progress
from psc_core.kit import note
from psc_maps.map.tensors import Tensors, as_arrays, as_tensors, with_prefix, without_prefix

EPOCHS_FORMAT = "map in training"


class EpochLosses(NamedTuple):
    train: float
    validation: float


def run_epochs(
    network: torch.nn.Module,
    optimizer: torch.optim.Optimizer,
    run_epoch: Callable[[int], EpochLosses],
    epochs: int,
    saved: Progress,
    noun: str = "epoch",
) -> History:
    """Call `run_epoch` with each number, and leave the network at its lowest validation loss.

    The state is saved after every epoch, and a later call resumes there. `noun` is what the user
    is told that an epoch is.
    """
    best_state: Tensors = {}
    if saved.history:
        tensors = as_tensors(saved.tensors)
        best_state = without_prefix("best", tensors)
        _restore(network, optimizer, tensors)
        note(f"Resuming after {noun} {len(saved.history)}.")

    for number in range(len(saved.history), epochs):
        losses = run_epoch(number)
        note(
            f"{noun.title()} {number + 1} of {epochs}: "
            f"train {losses.train:.4f}, validation {losses.validation:.4f}"
        )
        if not math.isfinite(losses.validation):
            raise PscError("The fit diverged. Use a lower learning rate.")
        if all(losses.validation < earlier["validation_loss"] for earlier in saved.history):
            state = network.state_dict()
            best_state = {name: tensor.to("cpu", copy=True) for name, tensor in state.items()}
        saved.history.append(
            {"epoch": number + 1, "train_loss": losses.train, "validation_loss": losses.validation}
        )
        saved.save(as_arrays(with_prefix("best", best_state) | _snapshot(network, optimizer)))
    network.load_state_dict(best_state)
    return saved.history


def _snapshot(network: torch.nn.Module, optimizer: torch.optim.Optimizer) -> Tensors:
    tensors = with_prefix("network", network.state_dict())
    for index, moments in optimizer.state_dict()["state"].items():
        tensors |= with_prefix(f"adam.{index}", moments)
    return tensors


def _restore(network: torch.nn.Module, optimizer: torch.optim.Optimizer, tensors: Tensors) -> None:
    network.load_state_dict(without_prefix("network", tensors))
    parameters = len(list(network.parameters()))
    moments = {index: without_prefix(f"adam.{index}", tensors) for index in range(parameters)}
    optimizer.load_state_dict(optimizer.state_dict() | {"state": moments})
