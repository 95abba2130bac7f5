"""Fits every reader of a forecast, and the two that psc derives: `both` and `against`."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial

import numpy as np

from psc_core import ModelSpec, PscError, Reader, Store, kit
from psc_maps.forecasts.examples import StoreExamples
from psc_maps.forecasts.question import Question
from psc_maps.forecasts.settings import FitForecast
from psc_maps.forecasts.tuning import Fit, Trial, Tuner
from psc_maps.ridge.path import Solution

_SOURCES = {"activations", "context"}
_DERIVED_READERS = ("both", "against")


@dataclass(frozen=True)
class FittedReader:
    reads: str
    """What the reader was given, as the column `reads` has it."""
    variant: str
    """The name of the features that validation chose."""
    solution: Solution
    """The calibrated fit, whose scores for classes are logits."""


def fit_readers(
    settings: FitForecast, question: Question, readers: Mapping[str, Reader]
) -> tuple[dict[str, FittedReader], list[Trial]]:
    """Return each reader's best fit by its name, and all that was tried on validation."""
    for name, reader in readers.items():
        _require_valid(name, reader)
    splits, truths = question.splits, question.truths
    tuner = Tuner(
        splits, truths[splits == "train"], truths[splits == "validation"], len(question.classes)
    )
    device = ModelSpec.of(settings.model).device

    def tune(
        name: str, reader: Reader, store: Store, indices: np.ndarray, layers: str | None
    ) -> Fit:
        examples = StoreExamples(store, indices, splits == "train", reader.reads, layers, device)
        matrices = len(examples.sites) if "activations" in reader.reads else 1
        with kit.progress(f"fitting {name}", matrices) as bar:
            return tuner.fit(name, reader.features(examples), partial(bar.advance, 1))

    fits, reads = {}, {}
    for name, reader in readers.items():
        fits[name] = tune(name, reader, question.store, question.indices, settings.layers)
        reads[name] = "+".join(sorted(reader.reads))
    if question.peer:
        peer = question.peer
        fits["against"] = tune("against", readers["activations"], peer.store, peer.indices, None)
        reads["against"] = "other activations"
    text_readers = [name for name in readers if reads[name] == "context"]
    best_text_reader = min(text_readers, key=lambda name: fits[name].loss)
    fits["both"] = tuner.mix(fits["activations"], fits[best_text_reader], best_text_reader)
    reads["both"] = "activations+context"

    fitted = {
        name: FittedReader(reads[name], fit.variant, tuner.calibrated(fit))
        for name, fit in fits.items()
    }
    return fitted, tuner.trials


def _require_valid(name: str, reader: Reader) -> None:
    if name in _DERIVED_READERS or not reader.reads or not set(reader.reads) <= _SOURCES:
        raise PscError(
            f"The reader {name!r} must read activations, context or both, and cannot be "
            "called both or against."
        )
