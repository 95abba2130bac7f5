"""Solves ridge exactly, for any number of penalties, from one Gram matrix.

The weights (XᵀX + λI)⁻¹XᵀY are also Xᵀ(XXᵀ + λI)⁻¹Y. The first form, the primal, needs a Gram
matrix of the columns, and the second, the dual, one of the rows. The smaller one is built.
"""

from collections.abc import Iterator
from typing import Protocol

import torch

from psc_core.internal import has_dtype


class Regression(Protocol):
    """Centred inputs X and targets Y of the training split, which are read in blocks."""

    @property
    def rows(self) -> int: ...

    @property
    def width(self) -> int: ...

    @property
    def outputs(self) -> int: ...

    def targets(self) -> torch.Tensor:
        """Return Y, `[rows, outputs]`."""

    def row_blocks(self) -> Iterator[tuple[torch.Tensor, torch.Tensor]]:
        """Yield X and Y, some rows at a time."""

    def column_blocks(self, with_validation: bool) -> Iterator[torch.Tensor]:
        """Yield X, some columns at a time. If asked for, validation rows may follow X's rows."""


def is_dual(rows: int, width: int) -> bool:
    """Return whether the Gram matrix of the rows is the smaller one."""
    return rows <= width


def gram_bytes(rows: int, validation_rows: int, width: int) -> int:
    """Return the peak memory: a Gram matrix and its factor in float64, and its sum in float32."""
    if is_dual(rows, width):
        return 20 * rows**2 + 12 * validation_rows * rows
    return 20 * width**2


def exact_device(device: torch.device) -> torch.device:
    """Return where to solve, which needs float64: on the device if it has that, or on the CPU."""
    return device if has_dtype(torch, device, torch.double) else torch.device("cpu")


def solve_ridge(
    gram: torch.Tensor, right_side: torch.Tensor, penalty: float
) -> torch.Tensor | None:
    """Return the coefficients, or None if the penalty is lost in the Gram matrix's rounding."""
    # The penalty goes on and off in place, since a copy would take as much memory again.
    diagonal = gram.diagonal().clone()
    gram.diagonal().add_(penalty)
    factor, failed = torch.linalg.cholesky_ex(gram)
    gram.diagonal().copy_(diagonal)
    if failed:
        return None
    halfway = torch.linalg.solve_triangular(factor, right_side, upper=False)
    return torch.linalg.solve_triangular(factor.mT, halfway, upper=True)


class GramSolver:
    """Builds the Gram matrix once. `solve` gives a penalty's coefficients, and `weights` its W."""

    def __init__(self, regression: Regression, device: torch.device) -> None:
        self._regression = regression
        self._device = device
        self._exact_device = exact_device(device)
        self.is_dual = is_dual(regression.rows, regression.width)
        if self.is_dual:
            self._multiply_rows()
        else:
            self._multiply_columns()

    def _multiply_columns(self) -> None:
        """Sum XᵀX, and XᵀY as the right side."""
        width = self._regression.width
        self._gram = torch.zeros(width, width, dtype=torch.double, device=self._exact_device)
        self._right_side = self._gram.new_zeros(width, self._regression.outputs)
        for x, y in self._regression.row_blocks():
            x = x.to(self._device)
            self._gram += (x.T @ x).to(self._exact_device)
            self._right_side += (x.T @ y.to(self._device)).to(self._exact_device)

    def _multiply_rows(self) -> None:
        """Sum XXᵀ, with Y as the right side, and the validation rows' products with X's rows."""
        rows = self._regression.rows
        products = None
        for x in self._regression.column_blocks(with_validation=True):
            x = x.to(self._device)
            if products is None:
                products = x.new_zeros(len(x), rows)
            products.addmm_(x, x[:rows].T)
        assert products is not None
        self._gram = self._exact(products[:rows])
        self._validation_products = self._exact(products[rows:])
        self._right_side = self._exact(self._regression.targets())

    def _exact(self, tensor: torch.Tensor) -> torch.Tensor:
        return tensor.to(self._exact_device).double()

    def solve(self, penalty: float) -> torch.Tensor | None:
        """Return the coefficients, or None if the penalty is lost in the Gram matrix's rounding."""
        return solve_ridge(self._gram, self._right_side, penalty)

    def weights(self, coefficients: torch.Tensor) -> torch.Tensor:
        """Return W `[width, outputs]` on the CPU. In the dual form that takes a pass over X."""
        if not self.is_dual:
            return coefficients.cpu()
        blocks = []
        for x in self._regression.column_blocks(with_validation=False):
            block = x.to(self._device).T @ coefficients.to(x.dtype).to(self._device)
            blocks.append(block.cpu())
        return torch.cat(blocks)

    def predict_validation(self, coefficients: torch.Tensor) -> torch.Tensor:
        """Return the validation rows' predictions, which the dual form has without any pass."""
        return self._validation_products @ coefficients
