"""Fits a network by streaming the store."""

from contextlib import nullcontext
from pathlib import Path

import numpy as np
import torch

from psc_core.kit import Progress, Provenance, derive_seed, has_bfloat16, is_out_of_memory, note
from psc_maps.data.dataset import Dataset
from psc_maps.fit.resume import ADAM, run_epochs
from psc_maps.map.checkpoint import History
from psc_maps.map.networks import build_network, loss_of, predict
from psc_maps.settings import Training


def train(
    data: Dataset, training: Training, device: torch.device, resume: Path, wanted: Provenance
) -> tuple[torch.nn.Sequential, History]:
    """The network of the best validation epoch, and each epoch's losses."""
    torch.manual_seed(training.seed)
    network = build_network(training, data.width, data.target_width).to(device)
    optimizer = torch.optim.Adam(
        network.parameters(),
        weight_decay=training.weight_decay or 0,
        fused=device.type in ("cpu", "cuda"),
    )

    def epoch(number: int) -> tuple[float, float]:
        loss = _train_epoch(network, optimizer, data, training, number)
        return loss, _validate(network, data, training)[0]

    state = Progress(resume, wanted, ADAM)
    # In format 1 the context had other vectors, so such a fit cannot go on.
    if state.header.version == 1 and state.header.settings["reads"] != "activations":
        resume.unlink()
        state = Progress(resume, wanted, ADAM)
    history = run_epochs(network, optimizer, epoch, training.epochs, state)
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
    mixed = device.type == "cuda" and has_bfloat16(torch, device)
    seed = derive_seed(training.seed, epoch)  # So that a resumed run sees the same batches.
    torch.manual_seed(seed)
    optimizer.param_groups[0]["lr"] = training.learning_rate * training.decay**epoch
    pieces = data.shuffled(training.batch_size, np.random.default_rng(seed))
    total, parts = torch.zeros((), device=device), 1
    network.train()
    for x, y in data.batches(f"epoch {epoch + 1}", pieces):
        while True:
            try:
                optimizer.zero_grad()
                total += _backward(network, training, x, y, parts, mixed)
                break
            except RuntimeError as error:
                # The contrastive loss is of a whole batch, so no part of one gives its gradient.
                if not is_out_of_memory(error) or parts >= len(x) or training.loss == "contrastive":
                    raise
            parts *= 2
            note(f"Out of memory. Going on with each batch in {parts} parts.")
        optimizer.step()
    return total.item() / len(data.splits["train"])


def _backward(
    network: torch.nn.Module,
    training: Training,
    x: torch.Tensor,
    y: torch.Tensor,
    parts: int,
    mixed: bool,
) -> torch.Tensor:
    """Adds the gradient of the batch's mean loss, and returns its summed loss."""
    device, losses = next(network.parameters()).device, []
    for inputs, targets in zip(x.chunk(parts), y.chunk(parts), strict=True):
        with torch.autocast("cuda", torch.bfloat16) if mixed else nullcontext():
            predicted = network(inputs.to(device))
        loss = loss_of(training.loss, predicted.float(), targets.to(device))
        (loss * (len(inputs) / len(x))).backward()
        losses.append(loss.detach() * len(inputs))
    return torch.stack(losses).sum()


@torch.no_grad()
def _validate(network: torch.nn.Module, data: Dataset, training: Training) -> tuple[float, float]:
    """The validation loss, and the factor on the output that would minimise its squared error."""
    network.eval()
    rows = data.splits["validation"]
    total = along = length = 0.0
    for x, y in data.batches("validating", data.pieces(rows, at_least=training.batch_size)):
        predicted = predict(network, x)
        total += loss_of(training.loss, predicted, y).item() * len(x)
        along += (predicted * y).sum().item()
        length += predicted.square().sum().item()
    return total / len(rows), max(along, 0) / (length or 1)
