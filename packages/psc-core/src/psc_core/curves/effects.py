"""What each unit did to the outcomes' probabilities, and which of these effects are real."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from psc_core.curves.counts import as_counts
from psc_core.curves.curve import TAIL, OutcomeCurve, cautious_posterior, curve_of
from psc_core.curves.grid import Grid, normalized
from psc_core.curves.smoother import Beliefs, smooth

FALSE_DISCOVERY_RATE = 0.05
_SAFETY = 2
"""How many times more often than the model expects a flag may be false. No prior fits every run."""
_MOST_DOUBT = 0.15
"""The chance of being false above which no effect is flagged, however sure the others are."""
_MOST_CHANGES = 0.5
"""The highest prior probability of a change that a run can lead to."""
_BISECTIONS = 13
_EM_STEPS = 100


@dataclass(frozen=True)
class UnitEffects:
    """The effects of one response's units. Each array is `[steps, outcomes]`."""

    effect: np.ndarray
    """The curve's probability after the unit, less that before it."""
    low: np.ndarray
    """The lower ends of the effects' 95% intervals."""
    high: np.ndarray
    """The upper ends."""
    evidence: np.ndarray
    """The Bayes factor for a change against none."""
    curve: OutcomeCurve
    """The curve whose steps they are, which has one more row."""


def unit_effects(counts: ArrayLike) -> UnitEffects:
    """Estimate the change in each outcome's probability from each boundary to the next.

    Row i is the effect of the unit that starts at boundary i. The last unit has no boundary after
    it, and so no row.
    """
    table = as_counts(counts)
    if table.size == 0:
        empty = table[1:]
        return UnitEffects(empty, empty, empty, empty, OutcomeCurve(table, table, table))
    beliefs = smooth(table)
    curve = curve_of(table, beliefs)
    effect = np.diff(curve.probability, axis=0)

    # Pooling across a step would shrink its change, so each side is estimated from that side alone.
    before = cautious_posterior(beliefs, beliefs.from_earlier)[:-1]
    after = cautious_posterior(beliefs, beliefs.from_later)[1:]
    low = np.minimum(_quantile_of_change(beliefs.grid, before, after, TAIL), effect)
    high = np.maximum(_quantile_of_change(beliefs.grid, before, after, 1 - TAIL), effect)
    # An outcome that never occurred has no effects to test.
    evidence = np.where(table.any(axis=0), _bayes_factors(beliefs), np.nan)
    return UnitEffects(effect, low, high, evidence, curve)


def significant_effects(responses: Sequence[UnitEffects]) -> list[np.ndarray]:
    """Flag effects over a whole run, with 5% of false discoveries: `[steps, outcomes]` each.

    The prior odds of a change are estimated from the run itself, so they fall towards zero where
    nothing changes. A flagged effect's interval always excludes zero.
    """
    if not responses:
        return []
    evidence = np.concatenate([effects.evidence.ravel() for effects in responses])
    excludes_zero = np.concatenate(
        [((effects.low > 0) | (effects.high < 0)).ravel() for effects in responses]
    )
    is_tested = ~np.isnan(evidence)
    share = _share_of_changes(evidence[is_tested])
    odds = evidence * share / (1 - share)

    significant = np.zeros(len(evidence), dtype=bool)
    candidates = is_tested & excludes_zero
    significant[candidates] = _discoveries(1 / (1 + odds[candidates]))

    ends = np.cumsum([effects.effect.size for effects in responses])
    return [
        flags.reshape(effects.effect.shape)
        for flags, effects in zip(np.split(significant, ends[:-1]), responses, strict=True)
    ]


def _quantile_of_change(
    grid: Grid, before: np.ndarray, after: np.ndarray, level: float
) -> np.ndarray:
    """Return a quantile of the difference of independent beliefs `[..., points]`, by bisection."""
    change = np.zeros(before.shape[:-1])
    for halving in range(1, _BISECTIONS + 1):
        below = (before * grid.mass_below(after, grid.points + change[..., None])).sum(axis=-1)
        change += np.where(below < level, 1, -1) / 2**halving
    # The end of the last bracket that lies outwards, so that rounding never excludes zero.
    return change + np.sign(level - 0.5) / 2**_BISECTIONS


def _bayes_factors(beliefs: Beliefs) -> np.ndarray:
    """Return how much likelier the counts are if a step leads to an unrelated probability.

    A side's belief over the prior is the likelihood of its counts. That of two independent
    probabilities is set against that of one shared probability.
    """
    before = normalized(beliefs.from_earlier * beliefs.likelihood)[:-1] / beliefs.prior
    after = normalized(beliefs.from_later * beliefs.likelihood)[1:] / beliefs.prior
    # The prior of many outcomes expects exact zeros, and would take a rare answer that turns up
    # twice for a change. That of two outcomes does not.
    prior = beliefs.grid.sparse_prior(2)
    return (before @ prior) * (after @ prior) / ((before * after) @ prior + 1e-100)


def _share_of_changes(bayes_factors: np.ndarray) -> float:
    """Estimate the share of steps that change a probability, by expectation-maximisation."""
    share = 0.1
    for _ in range(_EM_STEPS):
        changed = share * bayes_factors / (share * bayes_factors + 1 - share)
        # Two more steps without a change keep a tiny run from being sure.
        share = min(float(changed.sum()) / (len(changed) + 2), _MOST_CHANGES)
    return share


def _discoveries(doubts: np.ndarray) -> np.ndarray:
    """Flag the surest effects, as many as keep their mean chance of being false low enough."""
    ordered = np.sort(doubts)
    false_rate = ordered.cumsum() / np.arange(1, len(ordered) + 1)
    refused = ordered[(_SAFETY * false_rate > FALSE_DISCOVERY_RATE) | (ordered > _MOST_DOUBT)]
    return doubts < refused.min(initial=1)
