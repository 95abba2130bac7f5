"""Ridge on a matrix of features that is in memory, from a strong penalty to a weak one."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
import torch
from scipy import sparse
from scipy.sparse.linalg import LinearOperator, aslinearoperator

from psc_maps.features.normalizer import ColumnMoments
from psc_maps.ridge import RELATIVE_PENALTIES
from psc_maps.ridge.conjugate_gradients import conjugate_gradient_steps
from psc_maps.ridge.gram import GramSolver

Features: TypeAlias = np.ndarray | sparse.sparray | sparse.spmatrix | LinearOperator
_BLOCK_ROWS = 4096
_MAX_STEPS = 200
_TOLERANCE = 1e-4
"""Conjugate gradients stop once the residual is this much shorter than XᵀY."""


@dataclass(frozen=True)
class Solution:
    """The fit at one penalty: `features @ weights + bias`, for the features as they were given."""

    penalty: float
    """The penalty, over the features' total variance."""
    weights: np.ndarray
    bias: np.ndarray
    scores: np.ndarray
    """The predictions for the rows outside the training split, `[rows, outputs]`."""


def ridge_path(features: Features, targets: np.ndarray, training: np.ndarray) -> Iterator[Solution]:
    """Yield the solution at each penalty.

    `training` marks the rows to fit on, and `targets` holds those rows alone. The columns of an
    array are standardised. Those of a sparse matrix or an operator are only centred.
    """
    if isinstance(features, np.ndarray):
        return _dense_path(features, targets, training)
    return _sparse_path(aslinearoperator(features), targets, training)


class _DenseRegression:
    """The standardised training rows of an array, copied a few thousand at a time."""

    def __init__(self, features: np.ndarray, targets: np.ndarray, training: np.ndarray) -> None:
        self.rows, self.outputs = targets.shape
        self.width = features.shape[1]
        self._features = features
        self._targets = torch.from_numpy(targets)
        self._training = training
        moments = ColumnMoments(self.width)
        for block in self._copies(training):
            moments.consume(block)
        self.normalizer = moments.normalizer()

    def _copies(self, mask: np.ndarray) -> Iterator[torch.Tensor]:
        indices = np.flatnonzero(mask)
        for start in range(0, len(indices), _BLOCK_ROWS):
            yield torch.from_numpy(self._features[indices[start : start + _BLOCK_ROWS]]).float()

    def standardized(self, mask: np.ndarray) -> Iterator[torch.Tensor]:
        return map(self.normalizer.apply_, self._copies(mask))

    def targets(self) -> torch.Tensor:
        return self._targets

    def row_blocks(self) -> Iterator[tuple[torch.Tensor, torch.Tensor]]:
        target_blocks = self._targets.float().split(_BLOCK_ROWS)
        return zip(self.standardized(self._training), target_blocks, strict=True)

    def column_blocks(self, with_validation: bool) -> Iterator[torch.Tensor]:
        """Yield all columns at once. Other rows are scored from the weights, so none follow."""
        yield torch.cat(list(self.standardized(self._training))).double()


def _dense_path(
    features: np.ndarray, targets: np.ndarray, training: np.ndarray
) -> Iterator[Solution]:
    target_mean = targets.mean(0)
    regression = _DenseRegression(features, targets - target_mean, training)
    solver = GramSolver(regression, torch.device("cpu"))
    solved = {}
    for penalty in RELATIVE_PENALTIES:
        coefficients = solver.solve(penalty * regression.width)
        if coefficients is not None:
            solved[penalty] = coefficients

    # The penalties stand side by side, so that one pass over the rows serves them all.
    all_weights = solver.weights(torch.cat(list(solved.values()), dim=1))
    all_scores = torch.cat([x.double() @ all_weights for x in regression.standardized(~training)])
    outputs = regression.outputs
    normalizer = regression.normalizer
    for number, penalty in enumerate(solved):
        columns = slice(number * outputs, (number + 1) * outputs)
        weights = all_weights[:, columns] / normalizer.scale[:, None]
        bias = target_mean - (normalizer.mean.double() @ weights).numpy()
        scores = all_scores[:, columns].numpy() + target_mean
        yield Solution(penalty, weights.numpy(), bias, scores)


class _CentredOperator:
    """Products with X, the centred training rows of a matrix. X itself would not be sparse."""

    def __init__(self, matrix: LinearOperator, training: np.ndarray) -> None:
        self._matrix = matrix
        self._training = training

    def times(self, vector: np.ndarray) -> np.ndarray:
        values = (self._matrix @ vector)[self._training]
        return values - values.mean()

    def transposed_times(self, centred_values: np.ndarray) -> torch.Tensor:
        padded = np.zeros(len(self._training))
        padded[self._training] = centred_values
        return torch.tensor(self._matrix.T @ padded)

    def gram_times(self, vector: torch.Tensor) -> torch.Tensor:
        return self.transposed_times(self.times(vector.numpy()))

    def total_variance(self) -> float:
        """Estimate the sum of the columns' variances, which a vector of random signs picks up."""
        probes = np.random.default_rng(0).choice([-1.0, 1.0], (4, self._matrix.shape[1]))
        return float(np.mean([self.times(signs).var() for signs in probes]))


def _sparse_path(
    matrix: LinearOperator, targets: np.ndarray, training: np.ndarray
) -> Iterator[Solution]:
    operator = _CentredOperator(matrix, training)
    variance = operator.total_variance() or 1.0
    target_mean = targets.mean(0)
    right_sides = [operator.transposed_times(column) for column in (targets - target_mean).T]
    # Each penalty starts from the solution of the one before.
    columns = [torch.zeros_like(right_side) for right_side in right_sides]
    for penalty in RELATIVE_PENALTIES:
        for column, right_side in zip(columns, right_sides, strict=True):
            _refine(column, operator, right_side, penalty * variance)
        weights = np.column_stack([column.numpy() for column in columns])
        scores = np.column_stack([matrix @ column.numpy() for column in columns])
        offset = scores[training].mean(0)
        held_out_scores = scores[~training] - offset + target_mean
        yield Solution(penalty, weights, target_mean - offset, held_out_scores)


def _refine(
    weights: torch.Tensor, operator: _CentredOperator, right_side: torch.Tensor, penalty: float
) -> None:
    """Move one output's `weights` to the solution at this penalty, in place."""
    residual = right_side - (operator.gram_times(weights) + penalty * weights)
    short_enough = _TOLERANCE * right_side.norm()
    steps = conjugate_gradient_steps(operator.gram_times, penalty, weights, residual)
    for _ in range(_MAX_STEPS):
        if residual.norm() <= short_enough:
            return
        next(steps)
