"""Folds: the parts into which cross-validation cuts the groups. No store records them."""

from collections.abc import Collection, Iterable

import numpy as np

from psc_core.io.digests import digest

FOLDS = 5


def folds_of_groups(groups: Iterable[str], folds: int = FOLDS) -> dict[str, int]:
    """Return each group's fold. The groups are dealt out in turn, in the order of their hashes.

    So the folds are of equal size, depend on no label, and are the same for every method.
    """
    in_order = sorted(set(groups), key=lambda group: digest("fold", group))
    return {group: place % folds for place, group in enumerate(in_order)}


def folds_of_examples(groups: Collection[str], folds: int = FOLDS) -> np.ndarray:
    """Return the fold of each example, given the group of each."""
    fold_of_group = folds_of_groups(groups, folds)
    return np.array([fold_of_group[group] for group in groups], np.int64)
