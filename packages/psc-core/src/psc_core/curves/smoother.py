"""A hidden Markov model that pools one outcome's counts over a response's boundaries.

The hidden state is a level and a regime. From one boundary to the next the level drifts or jumps,
and the outcome's probability lies at the level or strays from it, as at a spike. The regime says
how far and how often. The posterior averages over the regimes, so a flat response is pooled widely
and a restless one hardly at all. A regime seldom changes, but it can, since a long response may be
restless only in part.

Each outcome has its own chain, against all the others together. The likelihood does not depend on
how the numbers of draws were chosen, so all of this also holds for adaptive draws.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from psc_core.curves.grid import Grid, diffusion, normalized


class Regime(NamedTuple):
    """How restless a stretch of a response is. Sizes are standard deviations near one half."""

    weight: float
    """The regime's prior probability."""
    drift: float
    """The size of the level's ordinary step."""
    jump_rate: float
    """The share of steps at which the level jumps."""
    scatter: float = 0.0
    """How far a boundary's probability strays from the level, with no lasting effect."""
    scatter_rate: float = 1.0
    """The share of boundaries that stray."""


REGIMES = (
    Regime(0.10, drift=0.0, jump_rate=0.005),
    Regime(0.10, drift=0.0, jump_rate=0.08),
    Regime(0.15, drift=0.015, jump_rate=0.02, scatter=0.015),
    Regime(0.20, drift=0.03, jump_rate=0.03, scatter=0.02),
    Regime(0.10, drift=0.06, jump_rate=0.05),
    Regime(0.12, drift=0.02, jump_rate=0.3),
    Regime(0.04, drift=0.15, jump_rate=0.2),
    Regime(0.03, drift=0.0, jump_rate=1.0),
    Regime(0.06, drift=0.01, jump_rate=0.02, scatter=0.3, scatter_rate=0.08),
    Regime(0.06, drift=0.01, jump_rate=0.02, scatter=0.1),
    Regime(0.04, drift=0.01, jump_rate=0.02, scatter=0.22),
)
SWITCH_RATE = 0.005
"""The share of steps at which the regime is drawn anew."""
NEAR_JUMPS, SETTLING_JUMPS, FRESH_JUMPS = 0.4, 0.2, 0.4
"""The shares of jumps that move by about `NEAR_SPREAD`, that go to 0 or 1, and that go anywhere."""
NEAR_SPREAD = 0.2
_MOST_STATES = 1_000_000
"""The most numbers that a forward pass keeps, which bounds the memory of long responses."""


@dataclass(frozen=True)
class Beliefs:
    """What the counts say of each probability. Arrays are `[boundaries, outcomes, points]`."""

    grid: Grid
    prior: np.ndarray
    """The belief before any draw, `[points]`."""
    likelihood: np.ndarray
    """The likelihood of the boundary's own counts."""
    from_earlier: np.ndarray
    """The belief from the earlier boundaries alone."""
    from_later: np.ndarray
    """The belief from the later boundaries alone."""
    from_others: np.ndarray
    """The belief from all the other boundaries."""

    def posterior(self) -> np.ndarray:
        """Return the belief from all the counts."""
        return normalized(self.from_others * self.likelihood)


def smooth(table: np.ndarray) -> Beliefs:
    """Pool counts `[boundaries, outcomes]`, in a time that is linear in both."""
    draws = table.sum(axis=1, keepdims=True)
    grid = Grid.for_draws(draws.max(initial=0))
    prior = grid.sparse_prior(int(table.any(axis=0).sum()))
    likelihood = grid.likelihood(table, draws)
    transitions = _transitions(grid, prior)
    scatter = _scatter(grid)
    messages = np.empty((3, *likelihood.shape))
    width = max(1, _MOST_STATES // (max(len(table), 1) * len(REGIMES) * grid.size))
    for first in range(0, table.shape[1], width):
        block = slice(first, first + width)
        messages[:, :, block] = _forward_backward(likelihood[:, block], prior, transitions, scatter)
    return Beliefs(grid, prior, likelihood, *normalized(messages))


def _transitions(grid: Grid, prior: np.ndarray) -> np.ndarray:
    """Return the chances of a step in each regime, `[regimes, from, to]`."""
    jump = NEAR_JUMPS * diffusion(grid, NEAR_SPREAD) + FRESH_JUMPS * prior
    # A martingale that settles goes to 1 with the probability that it had.
    jump[:, -1] += SETTLING_JUMPS * grid.points
    jump[:, 0] += SETTLING_JUMPS * (1 - grid.points)
    return np.stack(
        [
            (1 - regime.jump_rate) * diffusion(grid, regime.drift) + regime.jump_rate * jump
            for regime in REGIMES
        ]
    )


def _scatter(grid: Grid) -> np.ndarray:
    """Return the chances of a boundary's probability, `[regimes, level, probability]`."""
    return np.stack(
        [
            (1 - regime.scatter_rate) * np.eye(grid.size)
            + regime.scatter_rate * diffusion(grid, regime.scatter)
            for regime in REGIMES
        ]
    )


def _forward_backward(
    likelihood: np.ndarray, prior: np.ndarray, transitions: np.ndarray, scatter: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the beliefs from the earlier, the later and all other boundaries, unscaled."""
    boundaries, outcomes, points = likelihood.shape
    weights = np.array([regime.weight for regime in REGIMES])
    switches = (1 - SWITCH_RATE) * np.eye(len(REGIMES)) + SWITCH_RATE * weights
    shape = (len(REGIMES), outcomes, points)
    level_likelihood = likelihood[:, None] @ scatter.transpose(0, 2, 1)

    forward = np.empty((boundaries, *shape))
    start = weights[:, None, None] * prior
    state = start
    for boundary in range(boundaries):
        forward[boundary] = state
        state = _rescaled(state * level_likelihood[boundary]) @ transitions
        state = (switches.T @ state.reshape(len(REGIMES), -1)).reshape(shape)

    backward = np.empty_like(forward)
    reverse_transitions = transitions.transpose(0, 2, 1).copy()
    state = np.ones(shape)
    for boundary in reversed(range(boundaries)):
        backward[boundary] = state
        state = _rescaled(state * level_likelihood[boundary])
        state = (switches @ state.reshape(len(REGIMES), -1)).reshape(shape) @ reverse_transitions

    from_earlier = forward @ scatter
    from_later = (start * backward) @ scatter
    from_others = (forward * backward) @ scatter
    return from_earlier.sum(axis=1), from_later.sum(axis=1), from_others.sum(axis=1)


def _rescaled(state: np.ndarray) -> np.ndarray:
    """Scale each outcome's part of `[regimes, outcomes, points]` to sum to 1."""
    return state / state.sum(axis=(0, 2), keepdims=True)
