"""Decides whether a map is cross-validated, and which examples each of its fits learns from."""

from dataclasses import dataclass

import numpy as np
import torch
from rich.filesize import decimal

from psc_core import Folds, PscError, Store, internal, kit
from psc_maps.features.sampling import draw_by_id, subsample_evenly
from psc_maps.fit.fold_ridge import TrainingRows, fold_ridge_bytes
from psc_maps.fit.network import allowed_bytes
from psc_maps.settings import FitMap, Inputs, Training

_MAX_VALIDATION_ROWS = 4096
"""The choice of a penalty gains nothing from more."""


@dataclass(frozen=True)
class CrossValidation:
    """The fits of a cross-validated map. Examples are known by their index in the store."""

    folds: Folds
    fold_of_example: np.ndarray
    everything: TrainingRows
    by_fold: list[TrainingRows]

    @property
    def learnt(self) -> np.ndarray:
        """The examples that any fit learns from. That is all, unless there is a limit."""
        return np.unique(np.concatenate([rows.all for rows in (self.everything, *self.by_fold)]))


class _NoFoldsError(PscError):
    """The store cannot give the folds."""


def plan_cross_validation(
    store: Store, settings: FitMap, inputs: Inputs, device: torch.device
) -> CrossValidation | None:
    """Return the fits to make, or None for the store's single split."""
    training = settings.training or Training()
    if settings.folds == 1 or not training.is_plain_ridge:
        return None
    if settings.folds:
        plan = _divide(store, settings.folds, training.limit)
        activation_width = len(inputs.blocks(store.model.layers)) * store.model.d_model
        _require_memory(plan, activation_width, allowed_bytes(settings.memory, device))
        return plan

    # Nothing here may go by the inputs, or a map and its control could be fitted differently.
    began_on_single_split = settings.resume_file.exists()
    if began_on_single_split or not internal.affords_folds(store, training.limit):
        return None
    try:
        plan = _divide(store, internal.FOLDS, training.limit)
        widest_gram = len(plan.learnt)
        _require_memory(plan, widest_gram, allowed_bytes(settings.memory, device))
    except _NoFoldsError as error:
        kit.note(f"The map has a single split. {kit.first_line(error)}")
        return None
    return plan


def _divide(store: Store, count: int, limit: int | None) -> CrossValidation:
    table = store.rows(["example", "group"]).to_pydict()
    ids, groups = table["example"], np.array(table["group"], object)
    if len(set(groups)) < count:
        raise _NoFoldsError(
            f"{count} folds need as many groups, and {store.path} has {len(set(groups))}.\n"
            "Use fewer --folds, or capture responses to more prompts."
        )
    fold_of_example = internal.folds_of_examples(groups, count)
    outside_folds = [np.flatnonzero(fold_of_example != fold) for fold in range(count)]
    fewest = min(map(len, outside_folds))
    if limit and limit > fewest:
        raise _NoFoldsError(
            f"--limit is {limit:,}, but one of the {count} folds leaves only {fewest:,} training "
            "examples.\nLower it, capture more, or use --folds 1."
        )
    everything = _with_validation(draw_by_id(np.arange(len(ids)), ids, limit), groups)
    by_fold = [_with_validation(draw_by_id(rows, ids, limit), groups) for rows in outside_folds]
    return CrossValidation(Folds.of(store, count), fold_of_example, everything, by_fold)


def _with_validation(rows: np.ndarray, groups: np.ndarray) -> TrainingRows:
    """Set a fifth of these rows' groups aside, on which the penalty is chosen."""
    is_validation = internal.folds_of_examples(groups[rows]) == 0
    tuning = rows[~is_validation]
    if len(tuning) < 2:
        raise _NoFoldsError(
            "The folds leave too few examples to choose a penalty on.\n"
            "Capture responses to more prompts, raise any --limit, or use --folds 1."
        )
    return TrainingRows(rows, tuning, subsample_evenly(rows[is_validation], _MAX_VALIDATION_ROWS))


def _require_memory(plan: CrossValidation, width: int, allowed: int) -> None:
    needed = fold_ridge_bytes(len(plan.learnt), width)
    if needed > allowed:
        raise _NoFoldsError(
            f"Folds need a Gram matrix of {decimal(needed)}, and ridge may take {decimal(allowed)}."
            "\nUse a larger --memory, a --limit, or --folds 1."
        )
