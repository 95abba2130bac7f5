"""Learns all that a map holds, on the store's single split or in folds."""

from dataclasses import dataclass

import numpy as np
import torch

from psc_core import Autoencoder
from psc_core.internal import History
from psc_core.kit import Provenance
from psc_maps.features.dataset import Dataset
from psc_maps.features.sampling import subsample_evenly
from psc_maps.fit.cross_validation import CrossValidation
from psc_maps.fit.fold_ridge import fit_ridges
from psc_maps.fit.network import fit_network, on_device_or_cpu
from psc_maps.fit.ridge import penalties_to_try
from psc_maps.map.fold_maps import FoldMaps, fingerprint_columns
from psc_maps.map.tensors import Tensors
from psc_maps.settings import FitMap, Training


@dataclass(frozen=True)
class Learnt:
    network: torch.nn.Sequential
    dataset: Dataset
    """It has the network's normalisers, and its training examples as the split `train`."""
    history: History
    training: Training
    """The settings, with the choices made that the user left open."""
    autoencoder_state: Tensors
    fold_maps: FoldMaps | None = None


def learn_on_single_split(
    dataset: Dataset,
    autoencoder: Autoencoder,
    settings: FitMap,
    device: torch.device,
    provenance: Provenance,
) -> Learnt:
    fit = fit_network(dataset, settings, device, provenance)
    state = _fit_autoencoder(autoencoder, dataset, dataset.splits["train"])
    return Learnt(fit.network, dataset, fit.history, fit.training, state)


def learn_in_folds(
    dataset: Dataset,
    autoencoder: Autoencoder,
    settings: FitMap,
    device: torch.device,
    plan: CrossValidation,
) -> Learnt:
    """Fit a map on everything and one for each fold. The dataset's `train` is `plan.learnt`."""
    training = (settings.training or Training()).resolved(may_use_ridge=True)
    penalties = penalties_to_try(dataset, training.penalty)
    fits = [plan.everything, *plan.by_fold]
    on_everything, *of_folds = on_device_or_cpu(
        lambda device: fit_ridges(dataset, fits, penalties, device), device
    )
    whole = on_everything.map
    dataset = dataset.with_normalizers(whole.inputs, whole.targets, train=plan.everything.all)

    learnt = plan.learnt
    columns = fingerprint_columns(dataset.width)
    batches = dataset.read("fingerprints", dataset.in_order(learnt))
    fold_maps = FoldMaps.of(
        plan.folds,
        [fit.map for fit in of_folds],
        [_fit_autoencoder(autoencoder, dataset, rows.all) for rows in plan.by_fold],
        torch.cat([inputs[:, columns] for inputs, _ in batches]),
        torch.from_numpy(plan.fold_of_example[learnt]),
    )
    # A vector does not show which example it is of, so `Map.autoencoder` cannot go by its fold.
    # It keeps to the training split, and can never look a test paragraph up.
    splits = dataset.store.rows(["split"])["split"].to_numpy()
    remembered = plan.everything.all[splits[plan.everything.all] == "train"]
    state = _fit_autoencoder(autoencoder, dataset, remembered)
    return Learnt(whole.network, dataset, on_everything.history, training, state, fold_maps)


def _fit_autoencoder(autoencoder: Autoencoder, dataset: Dataset, indices: np.ndarray) -> Tensors:
    """Return what the autoencoder wants to keep of these examples' paragraphs."""
    if not autoencoder.memory:
        return {}
    indices = subsample_evenly(indices, autoencoder.memory)
    texts = dataset.store.rows(["reference"])["reference"].take(indices).to_pylist()
    state = autoencoder.fit(texts, dataset.raw_targets(indices).numpy())
    return {name: torch.tensor(array) for name, array in state.items()}
