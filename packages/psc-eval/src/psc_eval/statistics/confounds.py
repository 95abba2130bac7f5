"""Finds the labels that forecast a target nearly as well by themselves as the activations do."""

import numpy as np
import pandas as pd

from psc_core import internal
from psc_eval.statistics.bootstrap import membership
from psc_eval.statistics.forecast_table import ForecastTable
from psc_eval.statistics.strata import strata_of

_CLOSE = 2 / 3
"""The share of the activations' lead over chance at which a label comes close to them."""
_MOST_CONFOUNDS = 3
_SAME_ORDER = 0.99
"""A numeric label whose rank correlation with the target is higher than this is a copy of it."""
_PRIOR_EXAMPLES = 2
"""How many examples of the overall mean are added to those of each value of a label."""


class LabelsAlone:
    """Forecasts from one label at a time, by the mean truth of each value in the other folds."""

    def __init__(self, table: ForecastTable) -> None:
        self._table = table
        self._folds = table.folds
        if not table.is_cross_validated:
            self._folds = table.groups % internal.FOLDS
        self.metric = table.metric(table.leading, strata_of(table.strata, self._folds))

    def forecast(self, values: np.ndarray) -> np.ndarray:
        """Return a reader's outputs, given the number of each example's value of the label."""
        table = self._table
        if table.is_of_futures:
            return self._means(values, table.shares)
        truth = table.truth[:, None]
        if len(table.classes) > 2:
            one_hot = (truth == np.arange(len(table.classes))).astype(float)
            return self._means(values, one_hot).argmax(1).astype(float)
        return self._means(values, truth)[:, 0]

    def _means(self, values: np.ndarray, targets: np.ndarray) -> np.ndarray:
        """Return `[examples, columns]`: the other folds' mean target at each example's value."""
        table = self._table
        means = np.zeros(targets.shape)
        for fold in np.unique(self._folds):
            is_tested = self._folds == fold
            is_training = table.leading & ~is_tested
            if not is_training.any():
                continue
            members = membership(values[is_training], values.max() + 1)
            sums = members @ targets[is_training] + _PRIOR_EXAMPLES * targets[is_training].mean(0)
            counts = members.sum(1)[:, None] + _PRIOR_EXAMPLES
            means[is_tested] = (sums / counts)[values[is_tested]]
        return means

    def _level(self, values: np.ndarray) -> float:
        return self.metric.value(self.forecast(values))

    def values_of(self, label: str) -> np.ndarray:
        """Number a label's values, reading its numbers as sizes or as ids, whichever tells more."""
        readings = (self._table.values_of(label, as_ids) for as_ids in (False, True))
        return max(readings, key=self._level)

    def close_to(self, level: float, chance: float) -> list[str]:
        """Return the few labels that come closest to a result, of those that come close."""
        table = self._table
        levels = {}
        for label in table.labels:
            if table.examples[label].isna().all() or _is_about_target(table, label):
                continue
            alone = self._level(self.values_of(label))
            comes_close = alone - chance >= _CLOSE * (level - chance)
            if comes_close and not _recodes_target(table, label):
                levels[label] = alone
        return sorted(levels, key=lambda label: -levels[label])[:_MOST_CONFOUNDS]


def _is_about_target(table: ForecastTable, label: str) -> bool:
    """Return whether a label is the target itself, or holds the gold answers that grade it."""
    named = table.target.partition(":")[2] if table.is_graded else table.target
    named = named.strip().lower()
    return label.lower().removeprefix("label_") == named.removeprefix("label_")


def _recodes_target(table: ForecastTable, label: str) -> bool:
    """Return whether a label follows from the target, or either is the other cut into ranges."""
    known = table.examples[table.leading & table.examples[label].notna()]
    truth, values = known["truth"], known[label]
    is_number = pd.api.types.is_numeric_dtype(values)
    if not is_number:
        values = values.astype(str)

    if not table.classes:  # The target is a number.
        if is_number and abs(truth.rank().corr(values.astype(float).rank())) > _SAME_ORDER:
            return True
        return _cuts_up(values, truth)
    if is_number and values.nunique() > 2 and _cuts_up(truth, values.astype(float)):
        return True
    values_of_each_class = values.groupby(truth).nunique()
    return bool(values_of_each_class.max() == 1)


def _cuts_up(classes: pd.Series, numbers: pd.Series) -> bool:
    """Return whether each class has a range of the numbers to itself."""
    ranges = numbers.groupby(classes).agg(["min", "max"]).sort_values("min").to_numpy()
    lowest, highest = ranges.T
    return bool((highest[:-1] < lowest[1:]).all())
