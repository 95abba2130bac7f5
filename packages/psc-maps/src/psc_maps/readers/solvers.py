"""Fits weighted blocks jointly: exactly from their Gram matrices, or by conjugate gradients.

Both minimise the weighted squared error plus, for each block, its squared coefficients over its
weight. The bias is free. An example whose weight is zero is predicted, but not learnt from.
"""

from collections.abc import Sequence

import numpy as np
import torch
from scipy.linalg import cho_factor, cho_solve

from psc_maps.readers.blocks import MAX_GRAM_EXAMPLES
from psc_maps.readers.search import Term
from psc_maps.ridge.conjugate_gradients import conjugate_gradient_steps

_MAX_STEPS = 300
_TOLERANCE = 1e-4
"""Conjugate gradients stop once the residual is this much shorter than XᵀY."""


class ExactSolver:
    """Solves the dual form, for which it holds the products of all pairs of examples."""

    def __init__(self, terms: Sequence[Term], targets: np.ndarray) -> None:
        self._terms = terms
        self._targets = targets
        self._gram = np.zeros((len(targets), len(targets)))
        for term in terms:
            self._gram += term.weight * term.block.whole_gram
        self._dual = np.zeros_like(targets)

    def fit(self, weights: np.ndarray) -> np.ndarray:
        """Return the predictions for all the examples, `[examples, outputs]`."""
        rows = np.flatnonzero(weights)
        system = self._gram.take(rows, axis=0).take(rows, axis=1)
        system[np.diag_indices_from(system)] += 1 / weights[rows]
        factor = cho_factor(system.T, overwrite_a=True, check_finite=False)
        of_targets = cho_solve(factor, self._targets[rows], check_finite=False)
        of_ones = cho_solve(factor, np.ones((len(rows), 1)), check_finite=False)
        bias = of_targets.sum(0) / of_ones.sum()
        self._dual = np.zeros_like(self._targets)
        self._dual[rows] = of_targets - of_ones * bias
        return self._gram @ self._dual + bias

    def coefficients(self) -> list[np.ndarray]:
        """Return the last fit's `[width, outputs]` for each block."""
        return [term.weight * term.block.transposed_times(self._dual) for term in self._terms]


class IterativeSolver:
    """Solves by conjugate gradients. Each fit starts from the solution of the one before."""

    def __init__(self, terms: Sequence[Term], targets: np.ndarray) -> None:
        self._terms = terms
        self._targets = targets
        self._ends = np.cumsum([term.block.width for term in terms])
        # Each block is scaled by the root of its weight, which leaves one penalty of 1 for all.
        self._solution = torch.zeros(self._ends[-1], targets.shape[1], dtype=torch.double)

    def fit(self, weights: np.ndarray) -> np.ndarray:
        """Return the predictions for all the examples, `[examples, outputs]`."""

        def mean(values: np.ndarray) -> np.ndarray:
            return weights @ values / weights.sum()

        def correlate(values: np.ndarray) -> torch.Tensor:
            return self._transposed_times(weights[:, None] * (values - mean(values)))

        def gram_times(solution: torch.Tensor) -> torch.Tensor:
            return correlate(self._times(solution))

        right_side = correlate(self._targets)
        residual = right_side - gram_times(self._solution) - self._solution
        steps = conjugate_gradient_steps(gram_times, 1.0, self._solution, residual)
        for _ in range(_MAX_STEPS):
            if residual.norm() <= _TOLERANCE * right_side.norm():
                break
            next(steps)
        predictions = self._times(self._solution)
        return predictions + mean(self._targets - predictions)

    def coefficients(self) -> list[np.ndarray]:
        """Return the last fit's `[width, outputs]` for each block."""
        return self._by_block(self._solution)

    def _by_block(self, solution: torch.Tensor) -> list[np.ndarray]:
        parts = np.split(solution.numpy(), self._ends[:-1])
        return [term.weight**0.5 * part for term, part in zip(self._terms, parts, strict=True)]

    def _times(self, solution: torch.Tensor) -> np.ndarray:
        predictions = np.zeros_like(self._targets)
        for term, coefficients in zip(self._terms, self._by_block(solution), strict=True):
            predictions += term.block.times(coefficients)
        return predictions

    def _transposed_times(self, values: np.ndarray) -> torch.Tensor:
        parts = [term.weight**0.5 * term.block.transposed_times(values) for term in self._terms]
        return torch.from_numpy(np.concatenate(parts, dtype=float))


Solver = ExactSolver | IterativeSolver


def solver_for(terms: Sequence[Term], targets: np.ndarray) -> Solver:
    if len(targets) <= MAX_GRAM_EXAMPLES:
        return ExactSolver(terms, targets)
    return IterativeSolver(terms, targets)
