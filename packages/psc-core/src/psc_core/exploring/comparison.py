"""How the outcomes of two sets of rollouts differ."""

from collections import Counter
from math import hypot, sqrt
from statistics import NormalDist

from pydantic import BaseModel

from psc_core.base.errors import PscError
from psc_core.curves.curve import TAIL
from psc_core.exploring.branch import RolloutSet
from psc_core.exploring.rollouts import drawer_class

_Z = NormalDist().inv_cdf(1 - TAIL)


class Shift(BaseModel):
    """How much more often one set of rollouts has an outcome than another, with a 95% interval."""

    outcome: str
    counts: tuple[int, int]
    """How many rollouts have it, in the first set and in the second."""
    difference: float
    low: float
    high: float


def compare_rollouts(first: RolloutSet, second: RolloutSet) -> list[Shift]:
    """Each outcome's share in the second set minus that in the first, from their own counts alone.

    The interval is Newcombe's, which joins the Wilson intervals of the two shares.
    """
    if first.outcome != second.outcome or not (first.shares and second.shares):
        raise PscError("Only rollouts of one outcome can be compared, and it must have classes.")
    before, after = _count_together(first, second)
    shifts = []
    for outcome in sorted(before + after):
        old, old_low, old_high = _wilson(before[outcome], before.total())
        new, new_low, new_high = _wilson(after[outcome], after.total())
        difference = new - old
        low = difference - hypot(new - new_low, old_high - old)
        high = difference + hypot(new_high - new, old - old_low)
        counts = before[outcome], after[outcome]
        shift = Shift(outcome=outcome, counts=counts, difference=difference, low=low, high=high)
        shifts.append(shift)
    return shifts


def _count_together(first: RolloutSet, second: RolloutSet) -> tuple[Counter[str], Counter[str]]:
    """Count both sets in the same classes, which each branch may have spelt in its own way."""
    spellings = [share.outcome for share in first.shares + second.shares if share.count]
    spellings += [sample.outcome for sample in first.samples + second.samples]
    classes = drawer_class().merge(first.outcome, spellings)
    before = Counter(classes[sample.outcome] for sample in first.samples)
    after = Counter(classes[sample.outcome] for sample in second.samples)
    return before, after


def _wilson(count: int, total: int) -> tuple[float, float, float]:
    """A share, and the ends of its interval."""
    centre = (count + _Z**2 / 2) / (total + _Z**2)
    margin = _Z * sqrt(count * (total - count) / total + _Z**2 / 4) / (total + _Z**2)
    return count / total, centre - margin, centre + margin
