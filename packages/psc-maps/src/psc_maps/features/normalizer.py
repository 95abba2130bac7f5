"""Standardises the columns of a matrix that is too large to hold at once."""

from dataclasses import dataclass

import torch


@dataclass(frozen=True)
class Normalizer:
    """The mean and the standard deviation of each column, on the training rows."""

    mean: torch.Tensor
    scale: torch.Tensor

    def apply_(self, rows: torch.Tensor, columns: slice = slice(None)) -> torch.Tensor:
        """Standardise `rows` in place, since a batch runs to hundreds of megabytes.

        `columns` says which columns the rows hold, if they do not hold all.
        """
        return rows.sub_(self.mean[columns]).div_(self.scale[columns])

    def undo(self, rows: torch.Tensor) -> torch.Tensor:
        return rows * self.scale + self.mean


class ColumnMoments:
    """Gathers each column's mean and variance, a batch of rows at a time.

    Batches are merged by Chan's formula. Summing squares would lose a small spread around one of
    the huge means that residual streams have.
    """

    def __init__(self, width: int) -> None:
        self._count = 0
        self._mean = torch.zeros(width, dtype=torch.double)
        self._squared_deviations = torch.zeros(width, dtype=torch.double)

    def consume(self, rows: torch.Tensor) -> None:
        """Add a `[rows, width]` batch, which is overwritten on the way."""
        size = len(rows)
        total = self._count + size
        origin = rows[0].clone()
        offset = rows.sub_(origin).mean(0)
        squared_deviations = rows.sub_(offset).square_().sum(0).double()
        shift = origin.double() + offset - self._mean
        self._mean += shift * size / total
        self._squared_deviations += squared_deviations + shift**2 * self._count * size / total
        self._count = total

    def normalizer(self) -> Normalizer:
        deviation = (self._squared_deviations / self._count).sqrt()
        # A constant column, or one that differs only by rounding, is centred but not blown up.
        varies = deviation > 1e-6 * self._mean.abs() + 1e-12
        scale = torch.where(varies, deviation, 1)
        return Normalizer(self._mean.float(), scale.float())


def normalizer_of(rows: torch.Tensor) -> Normalizer:
    """Return the normaliser of rows that are all in memory."""
    moments = ColumnMoments(rows.shape[1])
    moments.consume(rows.clone())
    return moments.normalizer()
