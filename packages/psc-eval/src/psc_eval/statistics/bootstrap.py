"""Intervals that resample whole documents, since the paragraphs of one are not independent."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse, special

_REPLICATES = 2000
_MAX_BUNDLES = 4096
"""Beyond this many documents, they are resampled in random bundles. Bundles of independent
documents are independent too, and the cost stops growing."""


@dataclass(frozen=True)
class Estimates:
    """Of the mean of each column."""

    n: np.ndarray
    documents: np.ndarray
    mean: np.ndarray
    replicates: np.ndarray
    """`[replicates, columns]`"""

    def interval(self, column: int) -> tuple[float | None, float | None]:
        return interval(self.replicates[:, column], self.documents[column])


class Bootstrap:
    """One set of resamples, used for every column, so that estimates can be combined."""

    def __init__(self, documents: np.ndarray, seed: int = 0) -> None:
        generator = np.random.default_rng(seed)
        names, index = np.unique(documents, return_inverse=True)
        bundles = min(len(names), _MAX_BUNDLES)
        self._by_document = _membership(index, len(names))
        self._by_bundle = _membership(generator.permutation(len(names)) % bundles, bundles)
        self._weights = generator.multinomial(bundles, [1 / bundles] * bundles, _REPLICATES).astype(
            float
        )

    def means(self, values: np.ndarray) -> Estimates:
        """`values` is `[examples, columns]`, with NaN where an example does not count."""
        present = ~np.isnan(values)
        sums = self._by_document @ np.where(present, values, 0)
        counts = self._by_document @ present.astype(float)
        with np.errstate(invalid="ignore", divide="ignore"):
            return Estimates(
                n=present.sum(0),
                documents=(counts > 0).sum(0),
                mean=sums.sum(0) / counts.sum(0),
                replicates=(self._weights @ (self._by_bundle @ sums))
                / (self._weights @ (self._by_bundle @ counts)),
            )


def _membership(index: np.ndarray, rows: int) -> sparse.csr_array:
    places = (index, np.arange(len(index)))
    return sparse.csr_array((np.ones(len(index)), places), shape=(rows, len(index)))


def interval(replicates: np.ndarray, documents: int) -> tuple[float | None, float | None]:
    """The 95% expanded percentile interval. One document gives none.

    The plain percentiles are too narrow for a few dozen documents. These are moved out as far as
    Student's t is from the normal distribution.
    """
    if documents < 2:
        return None, None
    tail = special.ndtr(
        np.sqrt(documents / (documents - 1)) * special.stdtrit(documents - 1, 0.025)
    )
    low, high = np.quantile(replicates[~np.isnan(replicates)], [tail, 1 - tail])
    return float(low), float(high)
