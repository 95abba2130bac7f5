"""Ridge on a matrix of features that is in memory, from a strong penalty to a weak one."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch

from psc_maps.features.normalizer import ColumnMoments
from psc_maps.ridge import RELATIVE_PENALTIES
from psc_maps.ridge.gram import GramSolver

_BLOCK_ROWS = 4096


@dataclass(frozen=True)
class Solution:
    """The fit at one penalty: `features @ weights + bias`, for the features as they were given."""

    penalty: float
    """The penalty, over the features' total variance."""
    weights: np.ndarray
    bias: np.ndarray
    scores: np.ndarray
    """The predictions for the rows outside the training split, `[rows, outputs]`."""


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


def ridge_path(
    features: np.ndarray, targets: np.ndarray, training: np.ndarray
) -> Iterator[Solution]:
    """Yield the solution at each penalty, with the columns standardised.

    `training` marks the rows to fit on, and `targets` holds those rows alone.
    """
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
