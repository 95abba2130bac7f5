"""Fits a network by streaming the store, one resumable epoch at a time."""

from pathlib import Path

import numpy as np
import torch
from safetensors.torch import save_file

from psc_core.errors import PscError
from psc_core.files import atomic
from psc_core.packed_weights import has_bfloat16
from psc_core.provenance import Provenance, derive_seed
from psc_core.terminal import note
from psc_maps.checkpoint import read_safetensors, with_prefix, without_prefix
from psc_maps.dataset import Dataset
from psc_maps.networks import build_network, loss_of
from psc_maps.ridge import History
from psc_maps.settings import Training


class _Progress(Provenance):
    history: History = []


def train(
    data: Dataset, training: Training, device: torch.device, resume: Path, settings: dict
) -> tuple[torch.nn.Sequential, History]:
    """The network of the best validation epoch, and each epoch's losses.

    `resume` is rewritten after every epoch. A run that finds it goes on from there.
    """
    torch.manual_seed(training.seed)
    network = build_network(training, data.width, data.target_width).to(device)
    optimizer = torch.optim.Adam(
        network.parameters(), weight_decay=training.weight_decay or 0, fused=device.type != "mps"
    )
    state = _Progress(format="map in training", settings=settings)
    best: dict[str, torch.Tensor] = {}
    if resume.exists():
        state, tensors = read_safetensors(resume, _Progress)
        state.require_same(settings, resume)
        best = without_prefix("best", tensors)
        _restore(network, optimizer, tensors)
        note(f"Resuming after epoch {len(state.history)}.")
    for epoch in range(len(state.history), training.epochs):
        losses = {
            "epoch": epoch + 1,
            "train_loss": _train_epoch(network, optimizer, data, training, epoch),
            "validation_loss": _validate(network, data, training)[0],
        }
        note(
            "Epoch {epoch}: train {train_loss:.4f}, validation {validation_loss:.4f}".format(
                **losses
            )
        )
        if not np.isfinite(losses["validation_loss"]):
            raise PscError("The fit diverged. Use a lower --learning-rate.")
        if all(losses["validation_loss"] < past["validation_loss"] for past in state.history):
            best = {name: one.to("cpu", copy=True) for name, one in network.state_dict().items()}
        state.history.append(losses)
        tensors = with_prefix("best", best) | with_prefix("network", network.state_dict())
        for index, moments in optimizer.state_dict()["state"].items():
            tensors |= with_prefix(f"adam.{index}", moments)
        with atomic(resume) as scratch:
            save_file(tensors, scratch, {"psc": state.model_dump_json()})
    network.load_state_dict(best)
    if training.loss != "mse":  # The other losses leave the length of the output open.
        scale = _validate(network, data, training)[1]
        for parameter in network[-1].parameters():
            parameter.data *= scale
    return network.eval(), state.history


def _restore(
    network: torch.nn.Module, optimizer: torch.optim.Optimizer, tensors: dict[str, torch.Tensor]
) -> None:
    network.load_state_dict(without_prefix("network", tensors))
    count = len(list(network.parameters()))
    moments = {index: without_prefix(f"adam.{index}", tensors) for index in range(count)}
    optimizer.load_state_dict(optimizer.state_dict() | {"state": moments})


def _train_epoch(
    network: torch.nn.Module,
    optimizer: torch.optim.Optimizer,
    data: Dataset,
    training: Training,
    epoch: int,
) -> float:
    device = next(network.parameters()).device
    mixed = device.type == "cuda" and has_bfloat16(gpu=True)
    seed = derive_seed(training.seed, epoch)  # So that a resumed run sees the same batches.
    torch.manual_seed(seed)
    optimizer.param_groups[0]["lr"] = training.learning_rate * training.decay**epoch
    pieces = data.shuffled(training.batch_size, np.random.default_rng(seed))
    total = torch.zeros((), device=device)
    network.train()
    for x, y in data.batches(f"epoch {epoch + 1}", pieces):
        with torch.autocast(device.type, torch.bfloat16, enabled=mixed):
            predicted = network(x.to(device))
        loss = loss_of(training.loss, predicted.float(), y.to(device))
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        total += loss.detach() * len(x)
    return total.item() / len(data.splits["train"])


@torch.no_grad()
def _validate(network: torch.nn.Module, data: Dataset, training: Training) -> tuple[float, float]:
    """The validation loss, and the factor on the output that would minimise its squared error."""
    device, rows = next(network.eval().parameters()).device, data.splits["validation"]
    total = along = length = 0.0
    for x, y in data.batches("validating", data.pieces(rows, at_least=training.batch_size)):
        predicted = network(x.to(device)).cpu()
        total += loss_of(training.loss, predicted, y).item() * len(x)
        along += (predicted * y).sum().item()
        length += predicted.square().sum().item()
    return total / len(rows), max(along, 0) / (length or 1)
