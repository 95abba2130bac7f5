"""Fits a network by streaming the store."""

from pathlib import Path

import numpy as np
import torch

from psc_core.kit import Provenance, derive_seed
from psc_maps.data.dataset import Dataset
from psc_maps.devices import has_bfloat16
from psc_maps.fit.resume import run_epochs
from psc_maps.map.checkpoint import History
from psc_maps.map.networks import build_network, loss_of
from psc_maps.stages import Training


def train(
    data: Dataset, training: Training, device: torch.device, resume: Path, wanted: Provenance
) -> tuple[torch.nn.Sequential, History]:
    """The network of the best validation epoch, and each epoch's losses."""
    torch.manual_seed(training.seed)
    network = build_network(training, data.width, data.target_width).to(device)
    optimizer = torch.optim.Adam(
        network.parameters(), weight_decay=training.weight_decay or 0, fused=device.type != "mps"
    )

    def epoch(number: int) -> tuple[float, float]:
        loss = _train_epoch(network, optimizer, data, training, number)
        return loss, _validate(network, data, training)[0]

    history = run_epochs(network, optimizer, epoch, training.epochs, resume, wanted)
    if training.loss != "mse":  # The other losses leave the length of the output open.
        scale = _validate(network, data, training)[1]
        for parameter in network[-1].parameters():
            parameter.data *= scale
    return network.eval(), history


def _train_epoch(
    network: torch.nn.Module,
    optimizer: torch.optim.Optimizer,
    data: Dataset,
    training: Training,
    epoch: int,
) -> float:
    device = next(network.parameters()).device
    mixed = device.type == "cuda" and has_bfloat16(device)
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
