"""How well a map does on each held-out example, measured without decoding any text."""

import math

import numpy as np
import pyarrow as pa
import torch
from torch.nn import functional

from psc_maps.features.dataset import Dataset
from psc_maps.map.networks import predict

_MAX_CANDIDATES = 1000
_EXAMPLE_COLUMNS = ("example", "document", "split", "section", "turn", "group")


@torch.no_grad()
def predictions_and_targets(
    network: torch.nn.Module, dataset: Dataset, indices: np.ndarray
) -> tuple[torch.Tensor, torch.Tensor]:
    """Return the network's predictions for some examples, and their targets, both normalised."""
    predictions, targets = [], []
    for x, y in dataset.read("testing", dataset.in_order(indices)):
        predictions.append(predict(network, x))
        targets.append(y)
    return torch.cat(predictions), torch.cat(targets)


def held_out_losses(network: torch.nn.Module, dataset: Dataset, split: str) -> pa.Table:
    """Return a row for each example of a split, with its labels, loss, cosine and rank."""
    indices = dataset.splits[split]
    predictions, targets = predictions_and_targets(network, dataset, indices)
    losses = (predictions - targets).square().mean(1)
    predictions = functional.normalize(predictions)
    targets = functional.normalize(targets)
    ranks, candidates = _retrieval_ranks(predictions, targets)
    store = dataset.store
    examples = store.rows([*_EXAMPLE_COLUMNS, *store.labels.names]).take(indices)
    columns = {name: examples[name] for name in examples.column_names}
    columns["loss"] = losses.numpy()
    columns["cosine"] = (predictions * targets).sum(1).numpy()
    columns["rank"] = ranks
    columns["candidates"] = candidates
    return pa.table(columns)


def _retrieval_ranks(
    predictions: torch.Tensor, targets: torch.Tensor
) -> tuple[np.ndarray, np.ndarray]:
    """Return where each prediction ranks its own target in a random pool, and the pool's size.

    Both are given as unit vectors. A rank of 1 means that the right target is the nearest.
    """
    examples = len(targets)
    ranks = np.zeros(examples, np.int32)
    pool_sizes = np.zeros(examples, np.int32)
    order = np.random.default_rng(0).permutation(examples)
    for pool in np.array_split(order, math.ceil(examples / _MAX_CANDIDATES)):
        similarity = predictions[pool] @ targets[pool].T
        # A copy of the right paragraph is no rival. Any other tie counts against the map.
        is_rival = targets[pool] @ targets[pool].T < 1 - 1e-5
        is_as_near = similarity >= similarity.diagonal()[:, None]
        ranks[pool] = 1 + (is_as_near & is_rival).sum(1)
        pool_sizes[pool] = len(pool)
    return ranks, pool_sizes
