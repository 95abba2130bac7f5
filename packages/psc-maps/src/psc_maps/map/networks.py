"""The maps' networks, and the losses that train them."""

import torch
from torch import nn
from torch.nn import functional

from psc_core.kit import in_halves
from psc_maps.settings import Training

_CONTRASTIVE_TEMPERATURE = 0.07


def build_network(training: Training, inputs: int, outputs: int) -> nn.Sequential:
    if training.kind != "mlp":
        return nn.Sequential(nn.Linear(inputs, outputs))
    return nn.Sequential(
        nn.Linear(inputs, training.hidden),
        nn.GELU(),
        nn.Dropout(training.dropout),
        nn.Linear(training.hidden, training.hidden),
        nn.GELU(),
        nn.Dropout(training.dropout),
        nn.Linear(training.hidden, outputs),
    )


def linear_network(weights: torch.Tensor) -> nn.Sequential:
    """Return the network that multiplies by `[inputs, outputs]` weights."""
    inputs, outputs = weights.shape
    layer = nn.Linear(inputs, outputs, device="meta")
    state = {"weight": weights.T.float().contiguous(), "bias": torch.zeros(outputs)}
    layer.load_state_dict(state, assign=True)
    return nn.Sequential(layer)


def predict(network: nn.Module, inputs: torch.Tensor) -> torch.Tensor:
    """Run the network on its own device. The inputs and the result are on the CPU."""
    device = next(network.parameters()).device

    def run(rows: torch.Tensor) -> list[torch.Tensor]:
        return [network(rows.to(device)).cpu()]

    return torch.cat(in_halves(run, inputs))


def batch_loss(name: str, predicted: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
    """Return the mean loss of a batch of normalised `[rows, width]` vectors."""
    if name == "mse":
        return functional.mse_loss(predicted, targets)
    predicted = functional.normalize(predicted)
    targets = functional.normalize(targets)
    if name == "cosine":
        return 1 - (predicted * targets).sum(1).mean()
    # InfoNCE: each row has to pick its own target out of the batch's.
    logits = predicted @ targets.T / _CONTRASTIVE_TEMPERATURE
    return functional.cross_entropy(logits, torch.arange(len(logits), device=logits.device))
