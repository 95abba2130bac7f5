"""What each unit did to the outcomes' probabilities, and which of these effects are real."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import erfc

import numpy as np
from numpy.typing import ArrayLike

from .counts import as_counts, check_outcome
from .curve import outcome_curve

FALSE_DISCOVERY_RATE = 0.05


@dataclass(frozen=True)
class UnitEffects:
    """The effects of one response's units. Each array is `[steps, outcomes]`."""

    effect: np.ndarray
    """The probability after the unit, less that before it."""
    low: np.ndarray
    """The lower ends of the effects' 95% intervals."""
    high: np.ndarray
    """The upper ends."""
    _p_value: np.ndarray


def unit_effects(counts: ArrayLike, final: int | None = None) -> UnitEffects:
    """Estimate the change in each outcome's probability from each boundary to the next.

    Row i is the effect of the unit that starts at boundary i. The last unit has no boundary after
    it, so it gets a row only if `final` gives the column of the response's real outcome.
    """
    table = as_counts(counts)
    if final is not None:
        check_outcome(final, table.shape[1])
        table = np.vstack([table, np.eye(table.shape[1])[final] * 1000])
    effect = np.diff(outcome_curve(table).probability, axis=0)
    draws = table.sum(axis=1, keepdims=True) + 2
    variance = (table + 1) * (draws - table - 1) / draws**3
    error = np.sqrt(variance[1:] + variance[:-1])
    p_value = np.vectorize(erfc, otypes=[float])(np.abs(effect) / error / np.sqrt(2))
    low = np.maximum(effect - 1.96 * error, -1)
    return UnitEffects(effect, low, np.minimum(effect + 1.96 * error, 1), p_value)


def significant_effects(responses: Sequence[UnitEffects]) -> list[np.ndarray]:
    """Flag effects over a whole run, with 5% of false discoveries: `[steps, outcomes]` each."""
    if not responses:
        return []
    p_values = np.sort(np.concatenate([effects._p_value.ravel() for effects in responses]))
    passes = p_values * len(p_values) <= FALSE_DISCOVERY_RATE * np.arange(1, len(p_values) + 1)
    threshold = p_values[passes].max(initial=-1)
    return [effects._p_value <= threshold for effects in responses]
