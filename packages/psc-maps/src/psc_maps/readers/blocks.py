"""A block: one matrix of a reader's features, scaled so that its variances add up to one.

So a block's weight in a fit means the same for three columns as for thousands.
"""

from abc import ABC, abstractmethod
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import LinearOperator, aslinearoperator

from psc_core import PscError

MAX_GRAM_EXAMPLES = 6000
"""Up to so many examples, a block keeps the products of all pairs of them."""
_CHUNK_VALUES = 2**22
_VARIANCE_PROBES = 8


class Block(ABC):
    """The features X, `[examples, width]`."""

    def __init__(self, name: str, shape: tuple[int, int]) -> None:
        self.name = name
        self.examples, self.width = shape
        self._gram_by_rows: dict[bytes, np.ndarray] = {}

    @abstractmethod
    def times(self, weights: np.ndarray) -> np.ndarray:
        """Return X times `[width, outputs]`."""

    @abstractmethod
    def transposed_times(self, values: np.ndarray) -> np.ndarray:
        """Return Xᵀ times `[examples, outputs]`."""

    @abstractmethod
    def _multiply_rows(self, rows: np.ndarray) -> np.ndarray: ...

    @cached_property
    def whole_gram(self) -> np.ndarray:
        """XXᵀ, `[examples, examples]`."""
        return self._multiply_rows(np.arange(self.examples))

    def gram(self, rows: np.ndarray) -> np.ndarray:
        """Return XXᵀ for some of the rows. It must not be changed."""
        if self.examples <= MAX_GRAM_EXAMPLES:
            return self.whole_gram.take(rows, axis=0).take(rows, axis=1)
        key = rows.tobytes()
        if key not in self._gram_by_rows:
            self._gram_by_rows[key] = self._multiply_rows(rows)
        return self._gram_by_rows[key]


class DenseBlock(Block):
    """An array, whose columns are standardised."""

    def __init__(self, name: str, matrix: np.ndarray, learnable: np.ndarray) -> None:
        super().__init__(name, (matrix.shape[0], matrix.shape[1]))
        self._values = np.empty(matrix.shape, np.float32)
        self.mean = np.empty(self.width)
        self.scale = np.empty(self.width)
        """X is the given matrix minus `mean`, times `scale`."""
        step = max(1, _CHUNK_VALUES // self.examples)
        for start in range(0, self.width, step):
            columns = slice(start, start + step)
            values = matrix[:, columns].astype(float)
            learnt_values = values[learnable]
            mean = learnt_values.mean(0)
            deviation = learnt_values.std(0)
            # A column that differs only by rounding must not be blown up.
            varies = deviation > 1e-6 * np.abs(mean) + 1e-12
            self.mean[columns] = mean
            self.scale[columns] = np.divide(1, deviation, np.zeros(len(mean)), where=varies)
            self._values[:, columns] = (values - mean) * self.scale[columns]
        share = 1 / np.sqrt(max(int(np.count_nonzero(self.scale)), 1))
        self.scale *= share
        self._values *= share

    def rows(self, rows: np.ndarray) -> np.ndarray:
        return self._values[rows].astype(float)

    def times(self, weights: np.ndarray) -> np.ndarray:
        return self._values @ weights.astype(np.float32)

    def transposed_times(self, values: np.ndarray) -> np.ndarray:
        return self._values.T @ values.astype(np.float32)

    def _multiply_rows(self, rows: np.ndarray) -> np.ndarray:
        values = self.rows(rows)
        return values @ values.T


class SparseBlock(Block):
    """A sparse matrix or an operator, which is scaled as a whole, and centred in each product."""

    def __init__(self, name: str, matrix: LinearOperator, learnable: np.ndarray) -> None:
        super().__init__(name, matrix.shape)
        self._matrix = matrix
        self._mean = matrix.T @ (learnable / learnable.sum())
        # The variance of the product with random weights is that of all the columns together.
        probes = np.random.default_rng(0).standard_normal((self.width, _VARIANCE_PROBES))
        products = (matrix @ probes)[learnable]
        variance = products.var(0).mean()
        varies = variance > 1e-12 * np.square(products).mean()
        self.scale = 1 / np.sqrt(variance) if varies else 0.0

    def times(self, weights: np.ndarray) -> np.ndarray:
        return self.scale * (self._matrix @ weights - self._mean @ weights)

    def transposed_times(self, values: np.ndarray) -> np.ndarray:
        return self.scale * (self._matrix.T @ values - np.outer(self._mean, values.sum(0)))

    def _multiply_rows(self, rows: np.ndarray) -> np.ndarray:
        gram = np.empty((len(rows), len(rows)))
        step = min(64, max(1, _CHUNK_VALUES // max(self.examples, self.width)))
        for start in range(0, len(rows), step):
            chunk = rows[start : start + step]
            selection = np.zeros((self.examples, len(chunk)))
            selection[chunk, np.arange(len(chunk))] = 1
            gram[start : start + step] = self.times(self.transposed_times(selection))[rows].T
        return gram


def block_of(reader: str, name: str, matrix: Any, learnable: np.ndarray) -> Block:
    """Return what a reader gave as a block, with statistics from the `learnable` rows alone."""
    is_matrix = isinstance(matrix, np.ndarray | LinearOperator) or sparse.issparse(matrix)
    shape: tuple[int, ...] = matrix.shape if is_matrix else ()
    if len(shape) != 2 or shape[0] != len(learnable):
        raise PscError(
            f"The reader {reader!r} must give a matrix with a row for each of the "
            f"{len(learnable):,} examples, but gave the shape {shape}."
        )
    row_sums = matrix @ np.ones(shape[1], np.float32)
    if not np.isfinite(row_sums).all():
        raise PscError(f"The features {name} of the reader {reader!r} hold NaN or infinity.")
    if isinstance(matrix, np.ndarray):
        return DenseBlock(name, np.asarray(matrix), learnable)
    return SparseBlock(name, aslinearoperator(matrix), learnable)
