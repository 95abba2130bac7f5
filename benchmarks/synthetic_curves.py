"""Outcome curves whose truth is known, and adaptive draws from any source of rollouts."""

from collections.abc import Callable
from functools import partial

import numpy as np

from psc_core.internal import MOST_DRAWS, next_draws

LENGTH = 40
POSITIONS = np.arange(LENGTH)


def _two_outcomes(probability: np.ndarray) -> np.ndarray:
    return np.column_stack([probability, 1 - probability])


def flat(rng: np.random.Generator) -> np.ndarray:
    return np.tile(rng.dirichlet(np.ones(3)), (LENGTH, 1))


def flat_and_sparse(rng: np.random.Generator) -> np.ndarray:
    return np.tile(rng.dirichlet(np.full(10, 0.2)), (10, 1))


def steps(rng: np.random.Generator) -> np.ndarray:
    levels = rng.dirichlet(np.ones(3), LENGTH + 1)
    return levels[np.cumsum(rng.random(LENGTH) < 0.08)]


def small_step(rng: np.random.Generator) -> np.ndarray:
    return _two_outcomes(rng.uniform(0.1, 0.65) + 0.25 * (rng.integers(5, 35) <= POSITIONS))


def drift(rng: np.random.Generator) -> np.ndarray:
    return _two_outcomes(np.linspace(rng.random(), rng.random(), LENGTH))


def zigzag(rng: np.random.Generator) -> np.ndarray:
    height = rng.uniform(0.2, 0.6)
    return _two_outcomes(rng.uniform(0.05, 0.95 - height) + height * (POSITIONS % 2))


def spikes(rng: np.random.Generator) -> np.ndarray:
    height = rng.uniform(0.25, 0.7)
    is_spike = np.isin(POSITIONS, rng.integers(0, LENGTH, 2))
    return _two_outcomes(rng.uniform(0.05, 0.95 - height) + height * is_spike)


def short(outcomes: int, rng: np.random.Generator) -> np.ndarray:
    """Return a martingale of 5 to 15 boundaries, in which two steps in five jump or settle."""
    rows = [rng.dirichlet(np.full(outcomes, 2 / outcomes))]
    for chance in rng.random(rng.integers(4, 15)):
        if chance < 0.6 or rows[-1].max() == 1:
            rows.append(rows[-1])
        elif chance < 0.92:
            rows.append(rng.dirichlet(4 * rows[-1] + 1e-3))
        else:
            rows.append(rng.multinomial(1, rows[-1]).astype(float))
    return np.array(rows)


def long_tail(rng: np.random.Generator) -> np.ndarray:
    """Return a short martingale whose first outcome is split among 60 stray answers."""
    leading = short(3, rng)
    return np.column_stack([leading[:, 1:], np.outer(leading[:, 0], rng.dirichlet(np.ones(60)))])


SHAPES: dict[str, Callable[[np.random.Generator], np.ndarray]] = {
    "flat": flat,
    "flat, 10 outcomes": flat_and_sparse,
    "steps": steps,
    "one step of 0.25": small_step,
    "drift": drift,
    "zigzag": zigzag,
    "spikes": spikes,
    "short, 2 outcomes": partial(short, 2),
    "short, 6 outcomes": partial(short, 6),
    "short, 20 outcomes": partial(short, 20),
    "short, 62 outcomes": long_tail,
}


def draw_adaptively(
    counts_at: Callable[[np.ndarray], np.ndarray],
    boundaries: int,
    precision: float,
    most: int = MOST_DRAWS,
) -> tuple[np.ndarray, int]:
    """Return the final counts and the number of rounds, given the counts of any first draws."""
    draws = np.zeros(boundaries, dtype=int)
    rounds = 0
    while (more := next_draws(counts_at(draws), precision, most)).any():
        draws += more
        rounds += 1
    return counts_at(draws), rounds


def first_counts(rollouts: np.ndarray, outcomes: int, draws: np.ndarray | int) -> np.ndarray:
    """Count the outcomes of the first draws of each row of `[boundaries, samples]`."""
    is_drawn = np.arange(rollouts.shape[1]) < np.reshape(draws, (-1, 1))
    return ((rollouts[..., None] == np.arange(outcomes)) & is_drawn[..., None]).sum(axis=1)


def sample_rollouts(truth: np.ndarray, samples: int, rng: np.random.Generator) -> np.ndarray:
    """Draw outcomes `[boundaries, samples]` from probabilities `[boundaries, outcomes]`."""
    return np.array([rng.choice(len(row), samples, p=row) for row in truth])


def at_jumps(truth: np.ndarray) -> np.ndarray:
    """Mark the probabilities on both sides of a change of more than 0.2."""
    is_jump = np.abs(np.diff(truth, axis=0)) > 0.2
    return np.pad(is_jump, ((0, 1), (0, 0))) | np.pad(is_jump, ((1, 0), (0, 0)))
