"""Chooses how a map's network is fitted: by exact ridge, by ridge in passes, or by Adam."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TypeVar

import psutil
import torch
from rich.filesize import decimal

from psc_core import PscError
from psc_core.internal import History, Progress, is_out_of_memory
from psc_core.kit import Provenance, note
from psc_maps.features.dataset import Dataset
from psc_maps.fit.adam import fit_with_adam
from psc_maps.fit.epochs import EPOCHS_FORMAT
from psc_maps.fit.ridge import RidgeFit, fit_exact_ridge, history_of, penalties_to_try
from psc_maps.fit.streamed_ridge import STREAMED_RIDGE_FORMAT, fit_streamed_ridge
from psc_maps.old_formats import began_with_old_context
from psc_maps.ridge.gram import gram_bytes
from psc_maps.settings import FitMap, Training

T = TypeVar("T")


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
    if training.kind == "ridge":
        ridge = on_device_or_cpu(
            lambda device: _fit_ridge(dataset, settings, training.penalty, device, provenance),
            device,
        )
        return FittedNetwork(ridge.network(), history_of(ridge.losses), training)
    saved = Progress(settings.resume_file, provenance, EPOCHS_FORMAT)
    if began_with_old_context(saved.header):
        settings.resume_file.unlink()
        saved = Progress(settings.resume_file, provenance, EPOCHS_FORMAT)
    with _explaining_out_of_memory(device):
        network, history = fit_with_adam(dataset, training, device, saved)
    return FittedNetwork(network, history, training)


def on_device_or_cpu(fit_ridge: Callable[[torch.device], T], device: torch.device) -> T:
    """Fit ridge on the device, or on the CPU if it runs out of memory. It has no batch to halve."""
    if device.type != "cpu":
        try:
            return fit_ridge(device)
        except RuntimeError as error:
            if not is_out_of_memory(error):
                raise
        note(f"Ridge ran out of memory on {device}. Going on on the CPU.")
    cpu = torch.device("cpu")
    with _explaining_out_of_memory(cpu):
        return fit_ridge(cpu)


@contextmanager
def _explaining_out_of_memory(device: torch.device) -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        if not is_out_of_memory(error):
            raise
        raise PscError(
            f"The fit ran out of memory on {device}.\n"
            "Try a lower --memory or --batch-size, fewer --layers, or --device cpu."
        ) from error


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
    if needed_bytes <= allowed_bytes(settings.memory, device) and not began_in_passes:
        return fit_exact_ridge(dataset, penalties, device)
    note(
        f"A Gram matrix would take {decimal(needed_bytes)}. Solving ridge in passes over the store."
    )
    saved = Progress(settings.resume_file, provenance, STREAMED_RIDGE_FORMAT)
    return fit_streamed_ridge(dataset, penalties, device, saved)


def allowed_bytes(gigabytes: float | None, device: torch.device) -> int:
    """Return how much memory ridge may take."""
    if gigabytes:
        return int(gigabytes * 1e9)
    if device.type == "cuda":
        _, total_bytes = torch.cuda.mem_get_info(device)
        return total_bytes // 2
    return psutil.virtual_memory().total // 2
