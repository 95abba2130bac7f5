"""Chooses how a map's network is fitted: by exact ridge, by ridge in passes, or by Adam."""

from dataclasses import dataclass

import psutil
import torch
from rich.filesize import decimal

from psc_core import PscError
from psc_core.internal import History, Progress, is_out_of_memory
from psc_core.kit import Provenance, note
from psc_maps.features.dataset import Dataset
from psc_maps.fit.adam import fit_with_adam
from psc_maps.fit.epochs import EPOCHS_FORMAT
from psc_maps.fit.ridge import RidgeFit, fit_exact_ridge, penalties_to_try
from psc_maps.fit.streamed_ridge import STREAMED_RIDGE_FORMAT, fit_streamed_ridge
from psc_maps.old_formats import began_with_old_context
from psc_maps.ridge.gram import gram_bytes
from psc_maps.settings import FitMap, Training


@dataclass(frozen=True)
class FittedNetwork:
    network: torch.nn.Sequential
    history: History
    training: Training
    """The settings, with the choices made that the user left open."""


def fit_network(
    dataset: Dataset, settings: FitMap, device: torch.device, provenance: Provenance
) -> FittedNetwork:
    """Fit a map's network. An unfinished fit with this `provenance` goes on as it began."""
    # `Progress` takes its format from the file of an unfinished fit, if there is one.
    unfinished_format = Progress(settings.resume_file, provenance, format="").header.format
    training = settings.training or Training()
    training = training.resolved(may_use_ridge=unfinished_format != EPOCHS_FORMAT)
    try:
        if training.kind == "ridge":
            ridge = _fit_ridge(dataset, settings, training.penalty, device, provenance)
            return FittedNetwork(ridge.network(), ridge.history(), training)
        saved = Progress(settings.resume_file, provenance, EPOCHS_FORMAT)
        if began_with_old_context(saved.header):
            settings.resume_file.unlink()
            saved = Progress(settings.resume_file, provenance, EPOCHS_FORMAT)
        network, history = fit_with_adam(dataset, training, device, saved)
        return FittedNetwork(network, history, training)
    except RuntimeError as error:
        if not is_out_of_memory(error):
            raise
        if training.kind != "ridge" or device.type == "cpu":
            raise PscError(
                f"The fit ran out of memory on {device}.\n"
                "Try a lower --memory or --batch-size, fewer --layers, or --device cpu."
            ) from error
    note(f"Ridge ran out of memory on {device}. Going on on the CPU.")  # It has no batch to halve.
    return fit_network(dataset, settings, torch.device("cpu"), provenance)


def _fit_ridge(
    dataset: Dataset,
    settings: FitMap,
    penalty: float | None,
    device: torch.device,
    provenance: Provenance,
) -> RidgeFit:
    penalties = penalties_to_try(dataset, penalty)
    splits = dataset.splits
    needed_bytes = gram_bytes(len(splits["train"]), len(splits["validation"]), dataset.width)
    began_in_passes = settings.resume_file.exists()
    if needed_bytes <= _allowed_bytes(settings.memory, device) and not began_in_passes:
        return fit_exact_ridge(dataset, penalties, device)
    note(
        f"A Gram matrix would take {decimal(needed_bytes)}. Solving ridge in passes over the store."
    )
    saved = Progress(settings.resume_file, provenance, STREAMED_RIDGE_FORMAT)
    return fit_streamed_ridge(dataset, penalties, device, saved)


def _allowed_bytes(gigabytes: float | None, device: torch.device) -> int:
    if gigabytes:
        return int(gigabytes * 1e9)
    if device.type == "cuda":
        _, total_bytes = torch.cuda.mem_get_info(device)
        return total_bytes // 2
    return psutil.virtual_memory().total // 2
