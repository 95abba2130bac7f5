"""Trains one resumable epoch at a time, and keeps the best."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch

from psc_core import PscError
from psc_core.kit import Provenance, note
from psc_maps.map.checkpoint import (
    History,
    Tensors,
    read_safetensors,
    with_prefix,
    without_prefix,
    write_safetensors,
)

ADAM = "map in training"


class Progress(Provenance):
    history: History = []


def read_progress(resume: Path, wanted: Provenance) -> tuple[Progress, Tensors]:
    earlier, tensors = read_safetensors(resume, Progress)
    earlier.require_same(wanted, resume)
    return earlier, tensors


def run_epochs(
    network: torch.nn.Module,
    optimizer: torch.optim.Optimizer,
    epoch: Callable[[int], tuple[float, float]],
    epochs: int,
    resume: Path,
    wanted: Provenance,
) -> History:
    """`epoch` returns its training and validation loss. The network ends at the best of the latter.

    `resume` is rewritten after every epoch. A run that finds it goes on from there.
    """
    state = Progress(format=ADAM, settings=wanted.settings)
    best: dict[str, torch.Tensor] = {}
    if resume.exists():
        earlier, tensors = read_progress(resume, wanted)
    # In format 1 the context had other vectors, so such a fit cannot go on.
    if resume.exists() and (earlier.version > 1 or earlier.settings["reads"] == "activations"):
        state = earlier
        best = without_prefix("best", tensors)
        _restore(network, optimizer, tensors)
        note(f"Resuming after epoch {len(state.history)}.")
    for number in range(len(state.history), epochs):
        train, validation = epoch(number)
        note(f"Epoch {number + 1}: train {train:.4f}, validation {validation:.4f}")
        if not np.isfinite(validation):
            raise PscError("The fit diverged. Use a lower --learning-rate.")
        if all(validation < past["validation_loss"] for past in state.history):
            best = {name: one.to("cpu", copy=True) for name, one in network.state_dict().items()}
        state.history.append(
            {"epoch": number + 1, "train_loss": train, "validation_loss": validation}
        )
        tensors = with_prefix("best", best) | with_prefix("network", network.state_dict())
        for index, moments in optimizer.state_dict()["state"].items():
            tensors |= with_prefix(f"adam.{index}", moments)
        write_safetensors(resume, state, tensors)
    network.load_state_dict(best)
    return state.history


def _restore(
    network: torch.nn.Module, optimizer: torch.optim.Optimizer, tensors: dict[str, torch.Tensor]
) -> None:
    network.load_state_dict(without_prefix("network", tensors))
    count = len(list(network.parameters()))
    moments = {index: without_prefix(f"adam.{index}", tensors) for index in range(count)}
    optimizer.load_state_dict(optimizer.state_dict() | {"state": moments})
