"""The grid of probabilities on which beliefs are held, and how a probability moves on it.

A belief is a vector of masses over the grid's points. The points are evenly spaced in the angle
arcsin(sqrt(p)), in which a share of n draws has the same standard error everywhere, 1 / (2 sqrt n).
They are therefore densest near 0 and 1, where most probabilities lie.
"""

from dataclasses import dataclass
from functools import cache

import numpy as np

FEWEST_POINTS = 48
MOST_POINTS = 384
_HALVINGS = 20


@dataclass(frozen=True)
class Grid:
    """Probabilities from 0 to 1, each of which stands for the cell around it."""

    size: int

    @classmethod
    def for_draws(cls, draws: float) -> "Grid":
        """Return a grid whose points are about a standard error of so many draws apart, or less."""
        multiple = max(1, int(np.ceil(np.pi * np.sqrt(draws) / FEWEST_POINTS)))
        return cls(min(multiple * FEWEST_POINTS, MOST_POINTS))

    @property
    def points(self) -> np.ndarray:
        """The probabilities, `[points]`."""
        return self._probability_at(np.arange(self.size))

    @property
    def edges(self) -> np.ndarray:
        """The ends of their cells, `[points + 1]`."""
        return self._probability_at(np.arange(self.size + 1) - 0.5)

    def _probability_at(self, position: np.ndarray) -> np.ndarray:
        return np.sin(np.clip(position / (self.size - 1), 0, 1) * np.pi / 2) ** 2

    def likelihood(self, hits: np.ndarray, draws: np.ndarray) -> np.ndarray:
        """Return the binomial likelihood of each point, `[..., points]`, scaled to peak at 1."""
        # The outer cells also hold probabilities just inside 0 and 1, so no count rules them out.
        margin = self.edges[1] / 10
        points = np.clip(self.points, margin, 1 - margin)
        log = hits[..., None] * np.log(points) + (draws - hits)[..., None] * np.log1p(-points)
        # The floor keeps products clear of subnormal numbers, which are very slow.
        return np.exp(np.maximum(log - log.max(axis=-1, keepdims=True), -200))

    def sparse_prior(self, outcomes: int) -> np.ndarray:
        """Return the belief about one of so many outcomes before any draw, `[points]`.

        It is Beta(a, 1 - a) with a = 1 / outcomes, a margin of the Dirichlet distribution of total
        weight 1, in which a few outcomes hold most of the probability.
        """
        share = 1 / max(outcomes, 2)
        edges = self.edges
        middles = (edges[1:] + edges[:-1]) / 2
        # The density is infinite at both ends, so the factor that diverges is integrated exactly.
        near_zero = np.diff(edges**share) / share * (1 - middles) ** -share
        near_one = -np.diff((1 - edges) ** (1 - share)) / (1 - share) * middles ** (share - 1)
        return normalized(np.where(middles < 0.5, near_zero, near_one))

    def moments(self, belief: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the means and the variances of beliefs `[..., points]`."""
        mean = belief @ self.points
        return mean, np.maximum(belief @ self.points**2 - mean**2, 0)

    def quantile(self, belief: np.ndarray, level: float) -> np.ndarray:
        """Return a quantile of beliefs `[..., points]`, with each mass spread over its cell."""
        filled = np.clip((level - belief.cumsum(axis=-1) + belief) / (belief + 1e-300), 0, 1)
        return self._probability_at(filled.sum(axis=-1) - 0.5)

    def mass_below(self, belief: np.ndarray, limits: np.ndarray) -> np.ndarray:
        """Return the masses of beliefs `[..., points]` at or below limits `[..., limits]`."""
        position = np.arcsin(np.sqrt(np.clip(limits, 0, 1))) * 2 / np.pi * (self.size - 1) + 0.5
        cell = position.astype(np.intp)
        to_cell_end = np.take_along_axis(belief.cumsum(axis=-1), cell, axis=-1)
        mass = to_cell_end - (cell + 1 - position) * np.take_along_axis(belief, cell, axis=-1)
        return np.where(limits < 0, 0, np.where(limits >= 1, 1, mass))


@cache
def diffusion(grid: Grid, spread: float) -> np.ndarray:
    """Return the chances `[from, to]` of a random walk that moves the angle by about `spread`.

    Along a sampled response an outcome's probability is a martingale. So is this walk, the
    Wright-Fisher diffusion: its variance is 4 p (1 - p) spread^2, and it stays at 0 and at 1.
    """
    points = grid.points
    inner = np.arange(1, grid.size - 1)
    gap_below = points[inner] - points[inner - 1]
    gap_above = points[inner + 1] - points[inner]
    variance = 4 * points[inner] * (1 - points[inner]) * spread**2 / 2**_HALVINGS
    # One tiny step goes to a neighbouring point, with that variance and a mean of zero.
    step = np.zeros((grid.size, grid.size))
    step[inner, inner - 1] = variance / (gap_below * (gap_below + gap_above))
    step[inner, inner + 1] = variance / (gap_above * (gap_below + gap_above))
    step += np.diag(1 - step.sum(axis=1))
    for _ in range(_HALVINGS):
        step = step @ step
        step[step < 1e-50] = 0
    return step


def normalized(masses: np.ndarray) -> np.ndarray:
    """Scale masses to sum to 1 along their last axis."""
    return masses / masses.sum(axis=-1, keepdims=True)
