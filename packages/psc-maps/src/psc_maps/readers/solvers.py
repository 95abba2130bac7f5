"""Fits weighted blocks jointly: exactly from their Gram matrices, or by conjugate gradients.

Both minimise the weighted squared error plus, for each block, its squared coefficients over its
weight. The bias is free. An example whose weight is zero is predicted, but not learnt from.
"""

from collections.abc import Iterator, Sequence

import numpy as np
import torch
from scipy.linalg import cho_solve, cholesky, lapack

from psc_core import internal
from psc_maps.readers.blocks import MAX_GRAM_EXAMPLES
from psc_maps.readers.leave_out import members_by_size
from psc_maps.readers.search import Term
from psc_maps.ridge.conjugate_gradients import conjugate_gradient_steps

_MAX_STEPS = 300
_TOLERANCE = 1e-4
"""Conjugate gradients stop once the residual is this much shorter than XᵀY."""
_LEFT_OUT_TOLERANCE = 1e-3
"""Left-out scores only choose a pooling and a threshold, so they need less precision."""


class DualSystem:
    """The factor of K + W⁻¹ on the examples that have a weight. See `leave_out` for the terms."""

    def __init__(self, gram: np.ndarray, weights: np.ndarray) -> None:
        self.weights = weights.copy()
        self.rows = np.flatnonzero(weights)
        system = gram.take(self.rows, axis=0).take(self.rows, axis=1)
        system[np.diag_indices_from(system)] += 1 / weights[self.rows]
        self._factor = cholesky(system.T, lower=True, overwrite_a=True, check_finite=False)
        self._of_ones = self._divided(np.ones((len(self.rows), 1)))

    def _divided(self, values: np.ndarray) -> np.ndarray:
        return cho_solve((self._factor, True), values, check_finite=False)

    def solve(self, targets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return PY at the `rows`, and the bias."""
        of_targets = self._divided(targets[self.rows])
        bias = of_targets.sum(0) / self._of_ones.sum()
        return of_targets - self._of_ones * bias, bias

    def left_out_errors(self, targets: np.ndarray, groups: np.ndarray) -> np.ndarray:
        """Return the errors at the `rows`, each of the fit without its group."""
        products, _ = self.solve(targets)
        errors = np.empty_like(products)
        for members, inverses in self._invert_group_parts(groups):
            errors[members] = inverses @ products[members]
        return errors

    def _invert_group_parts(self, groups: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yield the members of the groups of each size, with the inverse of each one's P_gg."""
        # The factor's inverse gives these parts for half the work of the system's inverse.
        root, _ = lapack.dtrtri(self._factor, lower=True)
        for members in members_by_size(groups[self.rows]):
            parts = np.stack([root[:, group].T @ root[:, group] for group in members])
            sums = self._of_ones[members]
            parts -= sums @ sums.swapaxes(1, 2) / self._of_ones.sum()
            yield members, np.linalg.inv(parts)


class ExactSolver:
    """Solves the dual form, for which it holds the products of all pairs of examples."""

    def __init__(self, terms: Sequence[Term], targets: np.ndarray) -> None:
        self._terms = terms
        self._targets = targets
        self._gram = np.zeros((len(targets), len(targets)))
        for term in terms:
            self._gram += term.weight * term.block.whole_gram
        self._dual = np.zeros_like(targets)
        self._system: DualSystem | None = None

    def _system_for(self, weights: np.ndarray) -> DualSystem:
        if self._system is None or not np.array_equal(weights, self._system.weights):
            self._system = None  # Two at once would double the memory.
            self._system = DualSystem(self._gram, weights)
        return self._system

    def fit(self, weights: np.ndarray) -> np.ndarray:
        """Return the predictions for all the examples, `[examples, outputs]`."""
        system = self._system_for(weights)
        self._dual = np.zeros_like(self._targets)
        self._dual[system.rows], bias = system.solve(self._targets)
        return self._gram @ self._dual + bias

    def left_out(self, weights: np.ndarray, groups: np.ndarray) -> np.ndarray:
        """Predict each example that has a weight by the fit without its group. The rest are NaN."""
        system = self._system_for(weights)
        predictions = np.full(self._targets.shape, np.nan)
        errors = system.left_out_errors(self._targets, groups)
        predictions[system.rows] = self._targets[system.rows] - errors
        return predictions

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
        return self._fit_columns(weights[:, None], _TOLERANCE)

    def left_out(self, weights: np.ndarray, groups: np.ndarray) -> np.ndarray:
        """Predict each example that has a weight by a fit without its group. The rest are NaN.

        The groups are dealt into folds, whose fits are the columns of one solution. So the targets
        must have one output.
        """
        rows = np.flatnonzero(weights)
        _, folds = np.unique(internal.folds_of_examples(groups[rows]), return_inverse=True)
        inner_weights = np.tile(weights[:, None], folds.max() + 1)
        inner_weights[rows, folds] = 0
        # Fewer examples give ridge's scores less spread, and so too low a threshold for the fit on
        # all. Under a strong penalty, the root of the ratio gives their noise the same size.
        inner_weights *= np.sqrt(weights.sum() / inner_weights.sum(0))
        solver = IterativeSolver(self._terms, np.tile(self._targets, folds.max() + 1))
        predictions = np.full(self._targets.shape, np.nan)
        predictions[rows, 0] = solver._fit_columns(inner_weights, _LEFT_OUT_TOLERANCE)[rows, folds]
        return predictions

    def _fit_columns(self, weights: np.ndarray, tolerance: float) -> np.ndarray:
        """Fit with `[examples, outputs]` weights, or with `[examples, 1]` for all the outputs."""
        shares = weights / weights.sum(0)

        def mean(values: np.ndarray) -> np.ndarray:
            return np.einsum("ij,ij->j", shares, values)

        def correlate(values: np.ndarray) -> torch.Tensor:
            return self._transposed_times(weights * (values - mean(values)))

        def gram_times(solution: torch.Tensor) -> torch.Tensor:
            return correlate(self._times(solution))

        right_side = correlate(self._targets)
        residual = right_side - gram_times(self._solution) - self._solution
        steps = conjugate_gradient_steps(gram_times, 1.0, self._solution, residual)
        for _ in range(_MAX_STEPS):
            if residual.norm() <= tolerance * right_side.norm():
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
