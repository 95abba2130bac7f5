"""Intervals that resample whole groups, since the examples of one are not independent."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy import sparse, special

_REPLICATES = 2000
_MAX_BUNDLES = 4096
"""Beyond this many groups, they are resampled in random bundles. Bundles of independent
groups are independent too, and the cost stops growing."""


@dataclass(frozen=True)
class Estimates:
    """Of the mean of each column."""

    n: np.ndarray
    groups: np.ndarray
    mean: np.ndarray
    replicates: np.ndarray
    """`[replicates, columns]`"""

    def interval(self, column: int) -> tuple[float | None, float | None]:
        return interval(self.replicates[:, column], self.groups[column])


class Bootstrap:
    """One set of resamples, used for every column, so that estimates can be combined."""

    def __init__(self, groups: np.ndarray, seed: int = 0) -> None:
        generator = np.random.default_rng(seed)
        names, index = np.unique(groups, return_inverse=True)
        bundles = min(len(names), _MAX_BUNDLES)
        self._by_group = _membership(index, len(names))
        self._by_bundle = _membership(generator.permutation(len(names)) % bundles, bundles)
        self._weights = generator.multinomial(bundles, [1 / bundles] * bundles, _REPLICATES).astype(
            float
        )

    def weights(self) -> Iterator[np.ndarray]:
        """`[some replicates, examples]`: how often each resample holds each example."""
        members = self._by_bundle @ self._by_group
        for some in np.array_split(self._weights, 1 + _REPLICATES * members.shape[1] // 2**22):
            yield some @ members

    def means(self, values: np.ndarray) -> Estimates:
        """`values` is `[examples, columns]`, with NaN where an example does not count."""
        present = ~np.isnan(values)
        sums = self._by_group @ np.where(present, values, 0)
        counts = self._by_group @ present.astype(float)
        with np.errstate(invalid="ignore", divide="ignore"):
            return Estimates(
                n=present.sum(0),
                groups=(counts > 0).sum(0),
                mean=sums.sum(0) / counts.sum(0),
                replicates=(self._weights @ (self._by_bundle @ sums))
                / (self._weights @ (self._by_bundle @ counts)),
            )


def _membership(index: np.ndarray, rows: int) -> sparse.csr_array:
    places = (index, np.arange(len(index)))
    return sparse.csr_array((np.ones(len(index)), places), shape=(rows, len(index)))


def interval(replicates: np.ndarray, groups: int) -> tuple[float | None, float | None]:
    """The 95% expanded percentile interval. One group gives none.

    The plain percentiles are too narrow for a few dozen groups. These are moved out as far as
    Student's t is from the normal distribution.
    """
    if groups < 2:
        return None, None
    tail = special.ndtr(np.sqrt(groups / (groups - 1)) * special.stdtrit(groups - 1, 0.025))
    low, high = np.quantile(replicates[~np.isnan(replicates)], [tail, 1 - tail])
    return float(low), float(high)
