"""Fits ridge on several overlapping sets of a store's examples, as a cross-validation needs.

The fits share the scale of each input column, so that one Gram matrix of the rows serves them all.
The means, the targets' scales, the penalty and the weights come from each fit's own examples.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch

from psc_core.internal import History
from psc_core.kit import progress
from psc_maps.features.dataset import Dataset
from psc_maps.features.normalizer import Normalizer, normalizer_of
from psc_maps.fit.ridge import MIN_BLOCK_ROWS, PenaltySearch, history_of, singular_error
from psc_maps.map.networks import linear_network
from psc_maps.map.ridge_map import RidgeMap
from psc_maps.ridge.gram import exact_device, gram_bytes, is_dual, solve_ridge


@dataclass(frozen=True)
class TrainingRows:
    """The examples of one fit, by their indices in the store, in order."""

    all: np.ndarray
    """The map learns from these, once its penalty is chosen."""
    tuning: np.ndarray
    """Each penalty is fitted on these."""
    validation: np.ndarray
    """Each penalty is scored on these, which are of other groups."""


class FittedRidge(NamedTuple):
    map: RidgeMap
    history: History


def fold_ridge_bytes(rows: int, width: int) -> int:
    """Return the peak memory, which in the dual form holds the products of all rows too."""
    shared_products = 4 * rows**2 if is_dual(rows, width) else 0
    return gram_bytes(rows, 0, width) + shared_products


def fit_ridges(
    dataset: Dataset, fits: Sequence[TrainingRows], penalties: list[float], device: torch.device
) -> list[FittedRidge]:
    """Return a map for each of the `fits`, whose examples are all in the dataset's `train`."""
    form = _DualForm if is_dual(len(dataset.splits["train"]), dataset.width) else _PrimalForm
    products = form(dataset, device)
    solutions, histories = [], []
    with progress("folds", len(fits)) as bar:
        for rows in fits:
            search = _search_penalties(products, dataset, rows, penalties)
            histories.append(history_of(search.losses))
            solutions.append(_solve(products, dataset, rows.all, search.best))
            bar.advance(1)

    shared = dataset.input_normalizer
    fitted = []
    for number, (weights, mean) in enumerate(products.weights_and_means(solutions)):
        inputs = Normalizer(shared.undo(mean), shared.scale)
        ridge_map = RidgeMap(linear_network(weights), inputs, solutions[number].targets)
        fitted.append(FittedRidge(ridge_map, histories[number]))
    return fitted


class _Equations(NamedTuple):
    """Ridge on some rows, with the inputs centred on those rows."""

    gram: torch.Tensor
    right_side: torch.Tensor
    held_out: torch.Tensor
    """Times a solution's coefficients, this gives the predictions for some other rows."""


class _Solution(NamedTuple):
    rows: np.ndarray
    coefficients: torch.Tensor
    targets: Normalizer


class _DualForm:
    """The products of all rows with each other, from which each fit takes a slice."""

    def __init__(self, dataset: Dataset, device: torch.device) -> None:
        self._dataset = dataset
        self._device = device
        self._rows = dataset.splits["train"]
        products = torch.zeros(len(self._rows), len(self._rows), device=device)
        for x in dataset.read_columns("ridge", self._rows):
            x = x.to(device)
            products.addmm_(x, x.T)
        self._products = products.to(exact_device(device))

    def equations(self, rows: np.ndarray, y: torch.Tensor, held_out: np.ndarray) -> _Equations:
        gram = self._slice(rows, rows)
        across = self._slice(held_out, rows)
        # With m as the rows' mean, (a - m)·(b - m) = a·b - m·b - (a·m - m·m).
        products_with_mean = gram.mean(0)
        for products in (gram, across):
            products -= products_with_mean
            products -= products.mean(1, keepdim=True)
        return _Equations(gram, y.to(gram), across)

    def weights_and_means(
        self, solutions: list[_Solution]
    ) -> Iterator[tuple[torch.Tensor, torch.Tensor]]:
        """Yield each solution's weights and the mean of its inputs, from one pass for all."""
        width, outputs = self._dataset.width, self._dataset.target_width
        weights = [torch.empty(width, outputs) for _ in solutions]
        means = [torch.empty(width) for _ in solutions]
        start = 0
        for block in self._dataset.read_columns("weights", self._rows):
            block = block.to(self._device)
            columns = slice(start, start + block.shape[1])
            for number, solution in enumerate(solutions):
                x = block[self._places(solution.rows)]
                mean = x.mean(0)
                weights[number][columns] = x.sub_(mean).T @ solution.coefficients.to(x)
                means[number][columns] = mean
            start = columns.stop
        return zip(weights, means, strict=True)

    def _places(self, rows: np.ndarray) -> torch.Tensor:
        return torch.from_numpy(np.searchsorted(self._rows, rows))

    def _slice(self, rows: np.ndarray, columns: np.ndarray) -> torch.Tensor:
        return self._products[self._places(rows)[:, None], self._places(columns)].double()


class _PrimalForm:
    """The products of the columns with each other, which each fit sums over its own rows."""

    def __init__(self, dataset: Dataset, device: torch.device) -> None:
        self._dataset = dataset
        self._device = device

    def equations(self, rows: np.ndarray, y: torch.Tensor, held_out: np.ndarray) -> _Equations:
        width = self._dataset.width
        gram = torch.zeros(width, width, dtype=torch.double, device=exact_device(self._device))
        right_side = gram.new_zeros(width, y.shape[1])
        total = gram.new_zeros(width)
        start = 0
        for x in self._read(rows):
            x = x.to(self._device)
            gram += (x.T @ x).to(gram.device)
            right_side += (x.T @ y[start : start + len(x)].to(x)).to(gram.device)
            total += x.sum(0).to(gram.device)
            start += len(x)
        mean = total / len(rows)
        gram.addr_(mean, total, alpha=-1)  # XᵀY needs no such term, since Y is centred.
        held_out_inputs = torch.cat([torch.zeros(0, width), *self._read(held_out)])
        return _Equations(gram, right_side, held_out_inputs.to(gram) - mean)

    def weights_and_means(
        self, solutions: list[_Solution]
    ) -> Iterator[tuple[torch.Tensor, torch.Tensor]]:
        for solution in solutions:
            total = torch.stack([x.sum(0) for x in self._read(solution.rows)]).sum(0)
            yield solution.coefficients, total / len(solution.rows)

    def _read(self, rows: np.ndarray) -> Iterator[torch.Tensor]:
        for x, _ in self._dataset.read("ridge", self._dataset.in_order(rows, MIN_BLOCK_ROWS)):
            yield x


def _search_penalties(
    products: _DualForm | _PrimalForm, dataset: Dataset, rows: TrainingRows, penalties: list[float]
) -> PenaltySearch:
    y = dataset.raw_targets(rows.tuning)
    targets = normalizer_of(y)
    equations = products.equations(rows.tuning, targets.apply_(y), rows.validation)
    expected = targets.apply_(dataset.raw_targets(rows.validation)).to(equations.gram)
    search = PenaltySearch()
    for penalty in penalties:
        coefficients = solve_ridge(equations.gram, equations.right_side, penalty)
        if coefficients is None:
            break
        search.add(penalty, (equations.held_out @ coefficients - expected).square().mean().item())
        if search.is_over:
            break
    return search


def _solve(
    products: _DualForm | _PrimalForm, dataset: Dataset, rows: np.ndarray, penalty: float
) -> _Solution:
    y = dataset.raw_targets(rows)
    targets = normalizer_of(y)
    equations = products.equations(rows, targets.apply_(y), held_out=rows[:0])
    coefficients = solve_ridge(equations.gram, equations.right_side, penalty)
    if coefficients is None:
        raise singular_error()
    return _Solution(rows, coefficients.float().cpu(), targets)
