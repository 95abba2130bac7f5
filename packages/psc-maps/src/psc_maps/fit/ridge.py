"""Fits a map by ridge from a Gram matrix, with the penalty that is best on validation."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch

from psc_core import PscError
from psc_core.internal import History
from psc_maps.features.dataset import Dataset, InputsAndTargets
from psc_maps.map.networks import linear_network
from psc_maps.ridge import RELATIVE_PENALTIES
from psc_maps.ridge.gram import GramSolver

PATIENCE = 2
"""A search that pays for each penalty ends after this many have failed to beat the best."""
MIN_BLOCK_ROWS = 2048


@dataclass(frozen=True)
class RidgeFit:
    """The `[width, outputs]` weights at the best penalty, and each penalty's validation loss."""

    weights: torch.Tensor
    losses: dict[float, float]

    def network(self) -> torch.nn.Sequential:
        return linear_network(self.weights)


class PenaltySearch:
    """The validation loss of each penalty that has been tried, in the order of trying."""

    def __init__(self) -> None:
        self.losses: dict[float, float] = {}

    def add(self, penalty: float, loss: float) -> None:
        self.losses[penalty] = loss

    @property
    def best(self) -> float:
        if not self.losses:
            raise singular_error()
        return min(self.losses, key=lambda penalty: self.losses[penalty])

    @property
    def is_over(self) -> bool:
        return self.best not in list(self.losses)[-PATIENCE:]


def history_of(losses: dict[float, float]) -> History:
    return [{"penalty": penalty, "validation_loss": loss} for penalty, loss in losses.items()]


def penalties_to_try(dataset: Dataset, given: float | None) -> list[float]:
    if given:
        return [given]
    return [relative * dataset.width for relative in RELATIVE_PENALTIES]


def fit_exact_ridge(dataset: Dataset, penalties: list[float], device: torch.device) -> RidgeFit:
    solver = GramSolver(_StoreRegression(dataset), device)
    if solver.is_dual:
        return _try_in_turn(solver, dataset, penalties)
    return _try_all_at_once(solver, dataset, penalties, device)


class _StoreRegression:
    """A dataset's training split, as the solver reads it."""

    def __init__(self, dataset: Dataset) -> None:
        self._dataset = dataset
        self._train = dataset.splits["train"]
        self.rows = len(self._train)
        self.width = dataset.width
        self.outputs = dataset.target_width

    def targets(self) -> torch.Tensor:
        return self._dataset.target_normalizer.apply_(self._dataset.raw_targets(self._train))

    def row_blocks(self) -> Iterator[InputsAndTargets]:
        return self._dataset.read_split("ridge", "train", MIN_BLOCK_ROWS)

    def column_blocks(self, with_validation: bool) -> Iterator[torch.Tensor]:
        if not with_validation:
            return self._dataset.read_columns("weights", self._train)
        indices = np.concatenate([self._train, self._dataset.splits["validation"]])
        return self._dataset.read_columns("ridge", indices)


def _try_all_at_once(
    solver: GramSolver, dataset: Dataset, penalties: list[float], device: torch.device
) -> RidgeFit:
    """Score every penalty in one pass over the validation split, as the primal form needs one."""
    candidates = {}
    for penalty in penalties:
        coefficients = solver.solve(penalty)
        if coefficients is not None:
            candidates[penalty] = solver.weights(coefficients).float().to(device)
    if not candidates:
        raise singular_error()

    losses = dict.fromkeys(candidates, 0.0)
    examples = len(dataset.splits["validation"])
    for x, y in dataset.read_split("choosing the penalty", "validation"):
        x, y = x.to(device), y.to(device)
        for penalty, weights in candidates.items():
            losses[penalty] += (x @ weights - y).square().mean(1).sum().item() / examples
    best_penalty = min(losses, key=lambda penalty: losses[penalty])
    return RidgeFit(candidates[best_penalty].cpu(), losses)


def _try_in_turn(solver: GramSolver, dataset: Dataset, penalties: list[float]) -> RidgeFit:
    """Score each penalty as it is solved, which the dual form can, and stop when none gains."""
    # Reading whole rows also checks them. One NaN would spoil every loss unseen.
    targets = torch.cat([y for _, y in dataset.read_split("checking", "validation")])
    search = PenaltySearch()
    best_coefficients = None
    for penalty in penalties:
        coefficients = solver.solve(penalty)
        if coefficients is None:
            break
        predictions = solver.predict_validation(coefficients)
        search.add(penalty, (predictions - targets.to(predictions.device)).square().mean().item())
        if search.best == penalty:
            best_coefficients = coefficients.float()
        if search.is_over:
            break
    if best_coefficients is None:
        raise singular_error()
    return RidgeFit(solver.weights(best_coefficients), search.losses)


def singular_error() -> PscError:
    return PscError("Ridge is singular at this --penalty. Use a larger one, or leave it out.")
