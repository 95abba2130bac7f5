"""Ridge's errors on each group when that group is left out, for all groups from one inverse.

Let K be the weighted sum of the blocks' Gram matrices, and W hold the examples' weights. The
precision P is the inverse of K + W⁻¹, less the part that a free bias takes up. The fit that leaves
out the group g then has the errors (P_gg)⁻¹ (PY)_g on it.
"""

from collections.abc import Sequence

import numpy as np
from scipy.linalg import blas, lapack

MAX_TUNING_EXAMPLES = 2000


class TuningSample:
    """The training examples on which all choices are made: all of them, unless they are many."""

    def __init__(self, rows: np.ndarray, weights: np.ndarray, groups: np.ndarray) -> None:
        """`rows` are the training rows, and `weights` and `groups` are of those rows."""
        if len(rows) > MAX_TUNING_EXAMPLES:
            drawn, weights = _priority_sample(weights, MAX_TUNING_EXAMPLES)
            rows, groups = rows[drawn], groups[drawn]
        self.rows = rows
        self.weights = weights / weights.mean()
        self.members = members_by_size(groups)
        """For each size of group, the places in `rows` of its members, `[groups, size]`."""

    def precision(self, gram: np.ndarray) -> np.ndarray:
        """Return P for the summed Gram matrix K, which is overwritten."""
        diagonal = np.diag_indices_from(gram)
        gram[diagonal] += 1 / self.weights
        # The transpose has the order in memory that LAPACK works on without a copy.
        factor, failed = lapack.dpotrf(gram.T, overwrite_a=True)
        if failed:
            raise np.linalg.LinAlgError("The Gram matrix is not positive definite.")
        triangle, _ = lapack.dpotri(factor, overwrite_c=True)
        inverse = np.add(triangle, triangle.T, order="F")
        inverse[diagonal] /= 2
        sums = inverse.sum(0)
        return blas.dger(-1 / sums.sum(), sums, sums, a=inverse, overwrite_a=True).T

    def group_parts(self, precision: np.ndarray) -> list[np.ndarray]:
        """Return each group's P_gg, as `[groups, size, size]` for each size."""
        return [precision[members[:, :, None], members[:, None, :]] for members in self.members]

    def errors(self, group_parts: Sequence[np.ndarray], products: np.ndarray) -> np.ndarray:
        """Return the left-out errors `[rows, outputs]`, given each P_gg and PY."""
        errors = np.empty_like(products)
        for members, parts in zip(self.members, group_parts, strict=True):
            errors[members] = np.linalg.inv(parts) @ products[members]
        return errors

    def errors_under(self, precision: np.ndarray, targets: np.ndarray) -> np.ndarray:
        return self.errors(self.group_parts(precision), precision @ targets)

    def loss(self, errors: np.ndarray) -> float:
        """Return the weighted mean squared error, which for classes is the Brier score."""
        return float(self.weights @ np.einsum("ij,ij->i", errors, errors) / len(errors))


class NarrowUpdate:
    """The left-out errors after a block of few columns joins a fit, at any weight of that block.

    By Woodbury's identity, the block X at the weight γ takes PX (XᵀPX + I/γ)⁻¹ XᵀP from P.
    """  # noqa: RUF002

    def __init__(
        self, sample: TuningSample, precision: np.ndarray, targets: np.ndarray, columns: np.ndarray
    ) -> None:
        self._sample = sample
        images = precision @ columns
        eigenvalues, eigenvectors = np.linalg.eigh(columns.T @ images)
        self._eigenvalues = eigenvalues.clip(min=0)
        self._directions = images @ eigenvectors
        self._group_directions = [self._directions[members] for members in sample.members]
        self._group_parts = sample.group_parts(precision)
        self._products = precision @ targets
        self._components = self._directions.T @ targets

    def errors(self, weight: float) -> np.ndarray:
        gains = 1 / (self._eigenvalues + 1 / weight)
        group_parts = [
            parts - (directions * gains) @ directions.swapaxes(1, 2)
            for parts, directions in zip(self._group_parts, self._group_directions, strict=True)
        ]
        products = self._products - self._directions @ (gains[:, None] * self._components)
        return self._sample.errors(group_parts, products)


def members_by_size(groups: np.ndarray) -> list[np.ndarray]:
    """Return, for each size of group, the places of the members, `[groups, size]`."""
    _, group_of_row, sizes = np.unique(groups, return_inverse=True, return_counts=True)
    by_group = np.argsort(group_of_row, kind="stable")
    size_of_row = sizes[group_of_row[by_group]]
    return [by_group[size_of_row == size].reshape(-1, size) for size in np.unique(sizes)]


def _priority_sample(weights: np.ndarray, size: int) -> tuple[np.ndarray, np.ndarray]:
    """Draw rows, and weigh them to stand for all, after Duffield, Lund and Thorup (2007)."""
    priorities = weights / (1 - np.random.default_rng(0).random(len(weights)))
    order = np.argsort(-priorities)
    drawn = np.sort(order[:size])
    return drawn, np.maximum(weights[drawn], priorities[order[size]])
