"""Intervals that resample whole groups, since the examples of a group are not independent."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np
from scipy import sparse, special

_REPLICATES = 2000
_MAX_BUNDLES = 4096
"""Beyond this many groups, they are resampled in random bundles. Bundles of independent
groups are independent too, and the cost stops growing."""
_DRAWN_IN_PARTS = 10
"""The resamples are drawn as integers, and all at once they would double the memory."""
_WEIGHTS_AT_ONCE = 2**20
_MOST_WEIGHTS = 10**7
_FEWEST_REPLICATES = 500
"""Metrics that need each example's weight get fewer resamples of many examples, down to this."""
SHARED_TRAINING = 2**0.5
"""How much wider an interval must be if the outputs are cross-validated.

Resampling sees each group as a test case only. But each also trained the fits that the others were
scored by, so a chance likeness of two groups counts twice. That at most doubles the variance.
"""
SHARED_TRAINING_OF_TWO = 1.2
"""The same for the difference of two cross-validated methods.

Two fits share most of their luck, and about this much was measured. Even if the variance did
double, 1.2 * 1.96 / sqrt(2) = 1.66 standard errors would keep a false yes under 5%.
"""


class Bootstrap:
    """One set of resamples of some examples' groups. Results on it can be subtracted."""

    def __init__(self, groups: np.ndarray, seed: int = 0) -> None:
        generator = np.random.default_rng(seed)
        names, self.group_of_example = np.unique(groups, return_inverse=True)
        bundles = min(len(names), _MAX_BUNDLES)
        bundle_of_group = generator.permutation(len(names)) % bundles
        self._bundle_of_example = bundle_of_group[self.group_of_example]
        self._by_group = membership(self.group_of_example, len(names))
        self._by_bundle = membership(bundle_of_group, bundles)
        self._draws = np.empty((_REPLICATES, bundles))
        """`[replicates, bundles]`: how often each resample holds each bundle."""
        shares = np.full(bundles, 1 / bundles)
        for draws in np.array_split(self._draws, _DRAWN_IN_PARTS):
            draws[:] = generator.multinomial(bundles, shares, len(draws))

    def count_groups(self, counted: np.ndarray) -> int:
        """Return how many groups have an example in the mask `counted`."""
        return int(np.count_nonzero(np.bincount(self.group_of_example[counted])))

    def weights(self, examples: np.ndarray) -> Iterator[np.ndarray]:
        """Yield `[examples, some replicates]`: how often each resample holds these examples."""
        replicates = int(np.clip(_MOST_WEIGHTS // len(examples), _FEWEST_REPLICATES, _REPLICATES))
        chunks = min(1 + replicates * len(examples) // _WEIGHTS_AT_ONCE, replicates)
        for draws in np.array_split(self._draws_by_bundle[:, :replicates], chunks, axis=1):
            yield draws[self._bundle_of_example[examples]]

    @cached_property
    def _draws_by_bundle(self) -> np.ndarray:
        return np.ascontiguousarray(self._draws.T, np.float32)

    def means(self, values: np.ndarray, counted: np.ndarray) -> np.ndarray:
        """Return `[1 + replicates]`: the mean of the counted values, then each resample's."""
        sums_and_counts = np.column_stack([np.where(counted, values, 0), counted])
        by_group = self._by_group @ sums_and_counts.astype(float)
        resampled = self._draws @ (self._by_bundle @ by_group)
        totals = np.vstack([by_group.sum(0), resampled])
        with np.errstate(invalid="ignore", divide="ignore"):
            return totals[:, 0] / totals[:, 1]


def membership(owner_of_member: np.ndarray, owners: int) -> sparse.csr_array:
    """Return `[owners, members]`, with a 1 where a member belongs to an owner."""
    members = len(owner_of_member)
    places = (owner_of_member, np.arange(members))
    return sparse.csr_array((np.ones(members), places), shape=(owners, members))


def interval(replicates: np.ndarray, groups: int) -> tuple[float, float] | tuple[None, None]:
    """Return the 95% expanded percentile interval. One group gives none.

    The plain percentiles are too narrow for a few dozen groups. These are moved out as far as
    Student's t is from the normal distribution.
    """
    replicates = replicates[~np.isnan(replicates)]
    if groups < 2 or not len(replicates):
        return None, None
    tail = special.ndtr(np.sqrt(groups / (groups - 1)) * special.stdtrit(groups - 1, 0.025))
    low, high = np.quantile(replicates, [tail, 1 - tail])
    return float(low), float(high)
