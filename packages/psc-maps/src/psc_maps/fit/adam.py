"""Fits a linear map or an MLP with Adam, on batches that are streamed from the store."""

from contextlib import nullcontext
from functools import partial
from typing import NamedTuple

import numpy as np
import torch

from psc_core.internal import History, Progress, halve_until_it_fits, has_bfloat16
from psc_core.kit import derive_seed
from psc_maps.features.dataset import Dataset
from psc_maps.fit.epochs import EpochLosses, run_epochs
from psc_maps.map.networks import batch_loss, build_network, predict
from psc_maps.settings import Training


class _Validation(NamedTuple):
    loss: float
    best_scale: float
    """The factor on the network's output that would give the least squared error."""


def fit_with_adam(
    dataset: Dataset, training: Training, device: torch.device, saved: Progress
) -> tuple[torch.nn.Sequential, History]:
    """Return the network of the best validation epoch, and each epoch's losses."""
    torch.manual_seed(training.seed)
    network = build_network(training, dataset.width, dataset.target_width).to(device)
    optimizer = torch.optim.Adam(
        network.parameters(),
        weight_decay=training.weight_decay or 0,
        fused=device.type in ("cpu", "cuda"),
    )

    def run_epoch(epoch: int) -> EpochLosses:
        train_loss = _train_epoch(network, optimizer, dataset, training, epoch)
        return EpochLosses(train_loss, _validate(network, dataset, training).loss)

    history = run_epochs(network, optimizer, run_epoch, training.epochs, saved)
    if training.loss != "mse":  # The other losses leave the length of the output open.
        scale = _validate(network, dataset, training).best_scale
        for parameter in network[-1].parameters():
            parameter.data *= scale
    return network.eval(), history


def _train_epoch(
    network: torch.nn.Module,
    optimizer: torch.optim.Optimizer,
    dataset: Dataset,
    training: Training,
    epoch: int,
) -> float:
    """Make one pass over the training split, and return its mean loss."""
    seed = derive_seed(training.seed, epoch)  # So that a resumed run sees the same batches.
    torch.manual_seed(seed)
    optimizer.param_groups[0]["lr"] = training.learning_rate * training.decay**epoch
    batches = dataset.shuffled(training.batch_size, np.random.default_rng(seed))
    total_loss = torch.zeros((), device=next(network.parameters()).device)
    max_part_rows = len(dataset.splits["train"])
    network.train()
    for inputs, targets in dataset.read(f"epoch {epoch + 1}", batches):
        backward = partial(_backward, network, training.loss, inputs, targets)
        if training.loss == "contrastive":
            # That loss is of a whole batch, so no part of one gives its gradient.
            total_loss += backward(len(inputs))
        else:
            loss, part_rows = halve_until_it_fits(backward, min(max_part_rows, len(inputs)))
            total_loss += loss
            if part_rows < len(inputs):
                max_part_rows = part_rows
        optimizer.step()
    return total_loss.item() / len(dataset.splits["train"])


def _backward(
    network: torch.nn.Module,
    loss_name: str,
    inputs: torch.Tensor,
    targets: torch.Tensor,
    part_rows: int,
) -> torch.Tensor:
    """Find the gradient of the batch's mean loss, a part at a time, and return its summed loss."""
    network.zero_grad()
    device = next(network.parameters()).device
    mixed_precision = device.type == "cuda" and has_bfloat16(torch, device)
    summed_losses = []
    for x, y in zip(inputs.split(part_rows), targets.split(part_rows), strict=True):
        with torch.autocast("cuda", torch.bfloat16) if mixed_precision else nullcontext():
            predicted = network(x.to(device))
        loss = batch_loss(loss_name, predicted.float(), y.to(device))
        share_of_batch = len(x) / len(inputs)
        (loss * share_of_batch).backward()
        summed_losses.append(loss.detach() * len(x))
    return torch.stack(summed_losses).sum()


@torch.no_grad()
def _validate(network: torch.nn.Module, dataset: Dataset, training: Training) -> _Validation:
    network.eval()
    total_loss = 0.0
    dot_product = 0.0
    squared_length = 0.0
    for inputs, targets in dataset.read_split("validating", "validation", training.batch_size):
        predicted = predict(network, inputs)
        total_loss += batch_loss(training.loss, predicted, targets).item() * len(inputs)
        dot_product += (predicted * targets).sum().item()
        squared_length += predicted.square().sum().item()
    return _Validation(
        loss=total_loss / len(dataset.splits["validation"]),
        best_scale=max(dot_product, 0) / (squared_length or 1),
    )
