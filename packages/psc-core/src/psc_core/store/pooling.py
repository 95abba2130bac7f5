"""Pools the logits of a response's boundaries so far into one forecast at each boundary."""

from dataclasses import dataclass
from typing import Literal, Self

import numpy as np
from pydantic import BaseModel, ConfigDict

PoolingName = Literal["last", "mean", "moving_average", "attention"]
_MAX_RELEVANCE = 50
"""Beyond this, the square of an attention weight could leave the range of a float."""


@dataclass(frozen=True)
class RunningMean:
    """At each boundary, a weighted mean of the logits of its response so far."""

    means: np.ndarray
    counts: np.ndarray
    """How many boundaries of equal weight each mean is worth: (Σw)² / Σw²."""

    @classmethod
    def of(cls, logits: np.ndarray, weights: np.ndarray, places: np.ndarray, decay: float) -> Self:
        """Average the `logits`. With each later boundary, their `weights` shrink by `decay`."""
        totals = _running_sums(weights, places, decay)
        means = _running_sums(weights * logits, places, decay) / totals
        return cls(means, totals**2 / _running_sums(weights**2, places, decay**2))

    def evidence(self, base: float, correlation: float) -> np.ndarray:
        """Return the logits that the means amount to, if the boundaries' errors are so correlated.

        A plain mean is at its noisiest at the first boundaries, which would then rule a response's
        maximum. So its distance from the `base` grows with the number of independent boundaries.
        """
        independent = self.counts / (1 + correlation * (self.counts - 1))
        return base + (self.means - base) * independent


class Pooling(BaseModel):
    """How a forecast draws on the earlier boundaries of a response. It never changes the first."""

    model_config = ConfigDict(frozen=True)

    name: PoolingName = "last"
    base: float = 0.0
    """The logit of the base rate, which stands for no evidence."""
    correlation: float = 1.0
    """How much a response's boundaries repeat each other. At 1 they are only averaged."""
    decay: float = 1.0
    """The share of its weight that a boundary keeps with each later one, in a moving average."""

    def apply(
        self, logits: np.ndarray, places: np.ndarray, relevance: np.ndarray | None = None
    ) -> np.ndarray:
        """Return the pooled logits of some responses' boundaries, which stand in their order.

        Each array is `[boundaries]`. `places` counts each response's boundaries from 0, and
        attention weighs them by the softmax of their `relevance`.
        """
        if self.name == "last":
            return logits
        pooled = self.mean(logits, places, relevance).evidence(self.base, self.correlation)
        pooled = np.where(places == 0, logits, pooled)  # Rounding must not break their ties.
        if self.name == "moving_average":
            return _running_maxima(pooled, places)
        return pooled

    def mean(
        self, logits: np.ndarray, places: np.ndarray, relevance: np.ndarray | None = None
    ) -> RunningMean:
        weights = np.ones(len(logits))
        if self.name == "attention":
            assert relevance is not None
            weights = np.exp(relevance.clip(-_MAX_RELEVANCE, _MAX_RELEVANCE))
        return RunningMean.of(logits, weights, places, self.decay)


def _running_sums(values: np.ndarray, places: np.ndarray, decay: float) -> np.ndarray:
    """Return each response's decayed sums so far. Each pass doubles how far back they reach."""
    sums = values.astype(float)
    reach = 1
    while reach <= places.max(initial=0):
        sums[reach:] += np.where(places[reach:] >= reach, decay**reach * sums[:-reach], 0)
        reach *= 2
    return sums


def _running_maxima(values: np.ndarray, places: np.ndarray) -> np.ndarray:
    maxima = values.copy()
    reach = 1
    while reach <= places.max(initial=0):
        earlier = np.where(places[reach:] >= reach, maxima[:-reach], -np.inf)
        maxima[reach:] = np.maximum(maxima[reach:], earlier)
        reach *= 2
    return maxima
