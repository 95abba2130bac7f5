"""How well a map does on each held-out example, measured without decoding any text."""

import numpy as np
import pyarrow as pa
import torch
from torch.nn import functional

from psc_maps.data.dataset import Dataset
from psc_maps.map.networks import predict

_CANDIDATES = 1000


@torch.no_grad()
def predictions(
    network: torch.nn.Module, data: Dataset, rows: np.ndarray
) -> tuple[torch.Tensor, torch.Tensor]:
    """The normalised predictions and targets of some rows."""
    pairs = [(predict(network, x), y) for x, y in data.batches("testing", data.pieces(rows))]
    return torch.cat([one for one, _ in pairs]), torch.cat([one for _, one in pairs])


def held_out_losses(network: torch.nn.Module, data: Dataset, split: str) -> pa.Table:
    """A row for each example. `rank` is 1 if, of `candidates` references, its own is nearest."""
    rows = data.splits[split]
    predicted, targets = predictions(network, data, rows)
    loss = (predicted - targets).square().mean(1)
    predicted, targets = functional.normalize(predicted), functional.normalize(targets)
    rank, candidates = np.zeros((2, len(rows)), np.int32)
    order = np.random.default_rng(0).permutation(len(rows))
    for pool in np.array_split(order, -(-len(rows) // _CANDIDATES)):
        similarity = predicted[pool] @ targets[pool].T
        # A copy of the right paragraph is no rival. Any other tie counts against the map.
        rival = targets[pool] @ targets[pool].T < 1 - 1e-5
        rank[pool] = 1 + ((similarity >= similarity.diagonal()[:, None]) & rival).sum(1)
        candidates[pool] = len(pool)
    columns = ["example", "document", "split", "section", "turn", "group", *data.store.labels.names]
    table = data.store.rows(columns).take(rows)
    measures = {
        "loss": loss.numpy(),
        "cosine": (predicted * targets).sum(1).numpy(),
        "rank": rank,
        "candidates": candidates,
    }
    return pa.table({name: table[name] for name in table.column_names} | measures)
