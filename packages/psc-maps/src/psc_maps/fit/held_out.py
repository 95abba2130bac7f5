"""How well a map does on each held-out example, measured without decoding any text."""

import math

import numpy as np
import pyarrow as pa
import torch
from torch.nn import functional

from psc_core import PscError, internal, kit
from psc_core.internal import folds_of_examples
from psc_maps.features.dataset import Dataset
from psc_maps.features.sampling import subsample_evenly
from psc_maps.map.fold_maps import FoldMaps
from psc_maps.map.header import MapHeader
from psc_maps.map.networks import predict
from psc_maps.map.roles import describe_map
from psc_maps.settings import FitMap

_MAX_CANDIDATES = 1000
_TRAIN_LOSS_EXAMPLES = 4096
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


def held_out_losses(
    network: torch.nn.Module, dataset: Dataset, fold_maps: FoldMaps | None
) -> pa.Table:
    """Return a row for each held-out example, with its labels, fold, loss, cosine and rank.

    With fold maps that is every example, and else those of validation and test.
    """
    if not fold_maps:
        splits = [dataset.splits["validation"], dataset.splits["test"]]
        return pa.concat_tables(
            _losses(network, dataset, indices, None) for indices in splits if len(indices)
        )
    # Examples are ranked within their fold, since a map leans towards the references it has learnt.
    groups = dataset.store.rows(["group"])["group"].to_pylist()
    fold_of_example = folds_of_examples(groups, fold_maps.folds.count)
    tables = []
    for fold in range(fold_maps.folds.count):
        ridge_map = fold_maps.ridge_map(fold)
        view = dataset.with_normalizers(ridge_map.inputs, ridge_map.targets)
        indices = np.flatnonzero(fold_of_example == fold)
        tables.append(_losses(ridge_map.network, view, indices, fold))
    return pa.concat_tables(tables)


def _losses(
    network: torch.nn.Module, dataset: Dataset, indices: np.ndarray, fold: int | None
) -> pa.Table:
    predictions, targets = predictions_and_targets(network, dataset, indices)
    losses = (predictions - targets).square().mean(1)
    predictions = functional.normalize(predictions)
    targets = functional.normalize(targets)
    ranks, candidates = retrieval_ranks(predictions, targets)
    store = dataset.store
    examples = store.rows([*_EXAMPLE_COLUMNS, *store.labels.names]).take(indices)
    names = [*_EXAMPLE_COLUMNS, *internal.without_label_fold(store.labels.names)]
    columns = dict(zip(names, examples.columns, strict=True))
    columns["fold"] = pa.array([fold] * len(indices), pa.int32())
    columns["loss"] = losses.numpy()
    columns["cosine"] = (predictions * targets).sum(1).numpy()
    columns["rank"] = ranks
    columns["candidates"] = candidates
    return pa.table(columns)


def retrieval_ranks(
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


def train_loss(network: torch.nn.Module, dataset: Dataset) -> float:
    sample = subsample_evenly(dataset.splits["train"], _TRAIN_LOSS_EXAMPLES)
    predictions, targets = predictions_and_targets(network, dataset, sample)
    return functional.mse_loss(predictions, targets).item()


def has_losses(settings: FitMap) -> bool:
    """Return whether the table of losses is whole, and has the map's present name."""
    try:
        return internal.read_parquet(settings.losses_file)["map"][0].as_py() == settings.label
    except (PscError, KeyError):
        return False


def write_losses(losses: pa.Table, settings: FitMap, header: MapHeader, leaks: int) -> None:
    table = losses.add_column(0, "map", pa.repeat(settings.label, len(losses)))
    recorded = header.settings | header.recipe | {"folds": header.folds, "leaked": leaks}
    recorded["model"] = {"name": header.model.name, "revision": header.model.revision}
    methods = {settings.label: describe_map(header.inputs.reads)}
    provenance = kit.Provenance(format="losses", settings=recorded, methods=methods)
    kit.write_table(settings.losses_file, [table], table.schema, provenance)
