"""Judges a reader by whole responses or conversations, each scored by its highest forecast."""

import math
from dataclasses import dataclass

import numpy as np

from psc_core import internal

_ROUNDING = 1e-9


@dataclass(frozen=True)
class Separation:
    """How well some scores tell the positive spans from the negative ones."""

    auroc: float
    influences: np.ndarray
    """How far each group moves the AUROC, after DeLong et al. (1988)."""

    def clearly_exceeds(self, other: "Separation") -> bool:
        """Return whether this AUROC leads by more than the standard error of the difference."""
        error = np.linalg.norm(self.influences - other.influences)
        return bool(self.auroc - other.auroc > error + _ROUNDING)


class Spans:
    """The spans of some boundaries. One is positive if any of its boundaries is."""

    def __init__(self, spans: np.ndarray, groups: np.ndarray, truths: np.ndarray) -> None:
        """Each argument has an entry for each boundary."""
        _, first_rows, self._span_of_row, self._sizes = np.unique(
            spans, return_index=True, return_inverse=True, return_counts=True
        )
        _, self._groups = np.unique(groups[first_rows], return_inverse=True)
        self._is_positive = self._maxima(truths) == 1

    @property
    def has_both_classes(self) -> bool:
        return bool(self._is_positive.any() and not self._is_positive.all())

    def _maxima(self, values: np.ndarray) -> np.ndarray:
        maxima = np.full(len(self._sizes), -np.inf)
        np.maximum.at(maxima, self._span_of_row, values)
        return maxima

    def separation(self, forecasts: np.ndarray) -> Separation:
        """Measure the spans' scores, given the forecast at each boundary."""
        scores = self._maxima(forecasts)
        positives = scores[self._is_positive]
        negatives = scores[~self._is_positive]
        wins_of_positives = _shares_below(positives, negatives)
        losses_of_negatives = 1 - _shares_below(negatives, positives)
        auroc = float(wins_of_positives.mean())
        influences = np.empty(len(scores))
        influences[self._is_positive] = (wins_of_positives - auroc) / len(positives)
        influences[~self._is_positive] = (losses_of_negatives - auroc) / len(negatives)
        return Separation(auroc, np.bincount(self._groups, influences))

    def alarm(self, forecasts: np.ndarray, false_alarms: float) -> internal.Alarm | None:
        """Return the lowest threshold that keeps new negatives to the rate, if there are any.

        The `forecasts` must come from fits that have not seen their groups. A new group may outdo
        all of these, so one more group of negatives is counted as false alarms.
        """
        is_negative = ~self._is_positive
        scores = np.sort(self._maxima(forecasts)[is_negative])
        if not len(scores):
            return None
        group_sizes = np.bincount(self._groups[is_negative])
        # This is the size of the group that a random negative is in.
        new_group = float(group_sizes @ group_sizes / len(scores))
        with_new_group = len(scores) + new_group
        allowed = math.floor(false_alarms * with_new_group - new_group + _ROUNDING)
        return internal.Alarm(
            threshold=scores[-1 - max(allowed, 0)],
            false_alarms=false_alarms if allowed >= 0 else new_group / with_new_group,
            negatives=len(scores),
            boundaries=self._sizes[is_negative].mean(),
        )


def _shares_below(values: np.ndarray, others: np.ndarray) -> np.ndarray:
    """Return the share of the `others` that lie below each value. A tie counts as half."""
    ordered = np.sort(others)
    below = np.searchsorted(ordered, values, "left") + np.searchsorted(ordered, values, "right")
    return below / (2 * len(others))
