"""Writes a contest's table: how near each reader comes to each example's embedding."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import torch
from torch.nn import functional

from psc_core import Store, internal, kit
from psc_maps.contests.examples import ContestExamples
from psc_maps.fit.held_out import retrieval_ranks
from psc_maps.readers.problem import NEVER_SCORED

_EXAMPLE_COLUMNS = ("example", "document", "section", "turn", "group")


@dataclass(frozen=True)
class Entry:
    """One reader's part in the contest."""

    method: internal.Method
    predictions: np.ndarray
    """`[examples, width]`, with NaN where it predicts nothing."""


def name_in_table(label: str, store: Store) -> str:
    """Return the column that one of the store's labels has in the table."""
    return internal.renamed_labels(store.labels.names, {"fold"}).get(label, label)


class ContestTable:
    """The table of some examples, whose `targets` are `[examples, width]`."""

    def __init__(
        self, store: Store, examples: ContestExamples, targets: np.ndarray, has_folds: bool
    ) -> None:
        self._folds = examples.folds
        self._has_folds = has_folds
        self._targets = torch.tensor(targets, dtype=torch.float32)
        labels = store.labels.names
        rows = store.rows([*_EXAMPLE_COLUMNS, *labels]).take(examples.indices)
        self._rows = rows.rename_columns({label: name_in_table(label, store) for label in labels})
        variance = self._targets.var(0, correction=0).sum().item()
        self._loss_of_mean = variance or 1.0
        """The mean squared distance to the mean target, which is the unit of the column `loss`."""

    def write(self, path: Path, entries: Mapping[str, Entry], header: kit.Provenance) -> None:
        """Write a row for each reader and each example that it is tested on."""
        pieces = []
        methods = {}
        for name, entry in entries.items():
            is_predicted = ~np.isnan(entry.predictions).any(1)
            for fold in np.unique(self._folds[is_predicted & (self._folds != NEVER_SCORED)]):
                members = np.flatnonzero(is_predicted & (self._folds == fold))
                pieces.append(self._rows_of_fold(name, int(fold), members, entry.predictions))
                methods[name] = entry.method
        table = pa.concat_tables(pieces)
        kit.write_table(path, [table], table.schema, header.model_copy(update={"methods": methods}))

    def _rows_of_fold(
        self, reader: str, fold: int, members: np.ndarray, all_predictions: np.ndarray
    ) -> pa.Table:
        """Return a reader's rows. Only a fold's own targets are ranked, as its fit saw the rest."""
        predictions = torch.tensor(all_predictions[members], dtype=torch.float32)
        targets = self._targets[members]
        losses = (predictions - targets).square().sum(1) / self._loss_of_mean
        predictions = functional.normalize(predictions)
        targets = functional.normalize(targets)
        ranks, candidates = retrieval_ranks(predictions, targets)
        rows = self._rows.take(members)
        count = len(members)
        columns = {
            "map": pa.repeat(reader, count),
            "split": pa.repeat("test", count),
            "fold": pa.repeat(pa.scalar(fold if self._has_folds else None, pa.int32()), count),
            "loss": losses.numpy(),
            "cosine": (predictions * targets).sum(1).numpy(),
            "rank": ranks,
            "candidates": candidates,
        }
        return pa.table(columns | {name: rows[name] for name in rows.column_names})
