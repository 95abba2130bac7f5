"""Reads a folder of `psc resample` as the counts of each class at a store's boundaries."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from psc_core import Futures, PscError, Store, internal
from psc_maps.forecasts.futures.classes import OutcomeClasses, choose_classes

_MIN_FIRST_ROLLOUTS = 2
"""It takes two rollouts to tell their noise."""


@dataclass(frozen=True)
class Distributions:
    """The plain rollouts at some boundaries, counted as `[examples, classes]`."""

    classes: OutcomeClasses
    counts: np.ndarray
    first_counts: np.ndarray
    """The counts of only the first few rollouts, which every boundary got whatever they showed."""

    def limited_to(self, is_kept: np.ndarray) -> "Distributions":
        return replace(self, counts=self.counts[is_kept], first_counts=self.first_counts[is_kept])


def shares_of(counts: np.ndarray) -> np.ndarray:
    """Return counts as a problem's targets, in which the first of two classes has no column."""
    shares = counts / counts.sum(1, keepdims=True)
    return shares[:, 1:] if counts.shape[1] == 2 else shares


def require_forecastable(futures: Futures, store: Store, target: str | None) -> None:
    """Refuse rollouts of another store, of another outcome than `target`, or of the next unit."""
    if futures.provenance.settings["store"] != store.origin:
        raise PscError(
            f"The rollouts in {futures.path} are not of {store.path}. Give the store that "
            "`psc resample` was given."
        )
    if target not in (None, futures.outcome):
        raise PscError(
            f"The rollouts in {futures.path} have the outcome {futures.outcome!r}, and not "
            f"{target!r}. With --futures, leave --target out."
        )
    if futures.outcome == internal.NEXT_UNIT:
        raise PscError(
            f"The rollouts in {futures.path} are texts of the next unit, which have no classes to "
            "forecast. They are for `psc eval --futures`. Resample with another --outcome."
        )


def read_boundaries(futures: Futures) -> pd.DataFrame:
    """Return the resampled boundaries by their `example`, in the store's order."""
    columns = ["example", "document", "group", "written", "remaining", "actual"]
    return internal.read_parquet(futures.boundaries_file, columns).to_pandas().set_index("example")


def read_rollouts(futures: Futures) -> pd.DataFrame:
    """Return the plain rollouts in the order of drawing, each with the columns of its boundary."""
    columns = ["example", "condition", "sample", "outcome"]
    rollouts = internal.read_parquet(futures.rollouts_file, columns).to_pandas()
    plain = rollouts[rollouts["condition"] == "plain"].sort_values("sample", kind="stable")
    return plain.join(read_boundaries(futures), on="example", how="inner").reset_index(drop=True)


def count_classes(futures: Futures, examples: pd.Index, positive: str | None) -> Distributions:
    """Count the rollouts at each of a store's `examples`. One that has none gets zeros."""
    rollouts = read_rollouts(futures)
    if rollouts.empty:
        raise PscError(f"{futures.path} holds no plain rollouts. Run `psc resample` again.")
    rows = examples.get_indexer(pd.Index(rollouts["example"]))
    if (rows < 0).any():
        absent = rollouts["example"][rows < 0].iloc[0]
        raise PscError(f"{futures.path} has rollouts of {absent!r}, which the store lacks.")
    classes = choose_classes(futures.outcome, rollouts, positive)
    columns = classes.indices_of(rollouts)

    by_example = rollouts.groupby("example")
    first_rollouts = max(_MIN_FIRST_ROLLOUTS, by_example.size().min())
    is_first = by_example.cumcount().to_numpy() < first_rollouts
    counts = np.zeros((len(examples), len(classes.names)), np.int32)
    first_counts = np.zeros_like(counts)
    np.add.at(counts, (rows, columns), 1)
    np.add.at(first_counts, (rows[is_first], columns[is_first]), 1)
    return Distributions(classes, counts, first_counts)
