"""Ridge on rows that come a block at a time, from a strong penalty to a weak one."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np
import torch

from psc_core.internal import Spool
from psc_maps.features.normalizer import ColumnMoments
from psc_maps.ridge import RELATIVE_PENALTIES
from psc_maps.ridge.gram import GramSolver

Block = tuple[np.ndarray, np.ndarray]
"""Some rows' features `[rows, width]`, and their targets `[rows, outputs]`."""


@dataclass(frozen=True)
class Solution:
    """The fit at one penalty: `features @ weights + bias`, for the features as they were given."""

    penalty: float
    """The penalty, over the features' total variance."""
    weights: np.ndarray
    bias: np.ndarray
    validation_error: float
    """The mean squared error on the validation rows."""


class _SpooledRegression:
    """The standardised training rows, which are kept on disk."""

    def __init__(self, blocks: Iterable[Block]) -> None:
        self._blocks = Spool[Block]()
        self.rows = 0
        for features, targets in blocks:
            self._blocks.append((features, targets))
            self.rows += len(features)
        self.width, self.outputs = (matrix.shape[1] for matrix in self._blocks[0])
        moments = ColumnMoments(self.width)
        self.target_mean = torch.zeros(self.outputs, dtype=torch.double)
        for features, targets in self._blocks:
            moments.consume(torch.from_numpy(features).float())
            self.target_mean += torch.from_numpy(targets).double().sum(0) / self.rows
        self.normalizer = moments.normalizer()

    def standardized(self, blocks: Iterable[Block]) -> Iterator[tuple[torch.Tensor, torch.Tensor]]:
        """Yield each block's standardised features and centred targets."""
        for features, targets in blocks:
            x = self.normalizer.apply_(torch.tensor(features, dtype=torch.float))
            yield x, (torch.from_numpy(targets) - self.target_mean).float()

    def row_blocks(self) -> Iterator[tuple[torch.Tensor, torch.Tensor]]:
        return self.standardized(self._blocks)

    # Only the dual form asks for these two, and it has no more rows than columns.

    def targets(self) -> torch.Tensor:
        return torch.cat([y for _, y in self.row_blocks()])

    def column_blocks(self, with_validation: bool) -> Iterator[torch.Tensor]:
        """Yield all columns at once. Other rows are scored from the weights, so none follow."""
        yield torch.cat([x for x, _ in self.row_blocks()]).double()


def ridge_path(train: Iterable[Block], validation: Iterable[Block]) -> Iterator[Solution]:
    """Yield the solution at each penalty, with the columns standardised.

    Each of the blocks is asked for once. Memory depends on the width, however many rows there are.
    """
    regression = _SpooledRegression(train)
    solver = GramSolver(regression, torch.device("cpu"))
    solved = {}
    for penalty in RELATIVE_PENALTIES:
        coefficients = solver.solve(penalty * regression.width)
        if coefficients is not None:
            solved[penalty] = coefficients

    # The penalties stand side by side, so that one pass over the rows serves them all.
    all_weights = solver.weights(torch.cat(list(solved.values()), dim=1))
    errors = torch.zeros(len(solved), dtype=torch.double)
    validation_rows = 0
    for x, y in regression.standardized(validation):
        scores = (x.double() @ all_weights).unflatten(1, (len(solved), -1))
        errors += (scores - y[:, None]).square().mean(2).sum(0)
        validation_rows += len(x)

    normalizer = regression.normalizer
    by_penalty = all_weights.split(regression.outputs, dim=1)
    for penalty, of_standardized, error in zip(solved, by_penalty, errors, strict=True):
        weights = of_standardized / normalizer.scale[:, None]
        bias = regression.target_mean - normalizer.mean.double() @ weights
        yield Solution(penalty, weights.numpy(), bias.numpy(), error.item() / validation_rows)
