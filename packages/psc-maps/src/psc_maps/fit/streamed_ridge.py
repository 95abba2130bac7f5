"""Fits a map by ridge where the Gram matrix would not fit, with a pass over the store for a step.

Each penalty starts from the solution of the one before. Memory goes by the width, and not by the
number of rows.
"""

from functools import partial
from itertools import count

import torch

from psc_core import PscError
from psc_core.internal import Progress
from psc_core.kit import note
from psc_maps.features.dataset import Dataset
from psc_maps.fit.ridge import PATIENCE, RidgeFit
from psc_maps.map.tensors import as_arrays, as_tensors
from psc_maps.ridge.conjugate_gradients import NystromPreconditioner, conjugate_gradient_steps

STREAMED_RIDGE_FORMAT = "ridge in progress"
_PRECONDITIONER_RANK = 1024
_MAX_PASSES = 200
_TOLERANCE = 2e-5
"""A solution stands once a step gains less than this, in the units of the loss."""


def fit_streamed_ridge(
    dataset: Dataset, penalties: list[float], device: torch.device, saved: Progress
) -> RidgeFit:
    """Try the penalties in turn. The state is saved after each, and a later call resumes there."""
    losses = {row["penalty"]: row["validation_loss"] for row in saved.history}
    if saved.tensors:
        note(f"Resuming after {len(losses)} penalties.")
        tensors = as_tensors(saved.tensors)
        best_weights, start = tensors["best"], tensors["weights"]
    else:
        best_weights = start = torch.zeros(dataset.width, dataset.target_width)

    equations = _StreamedEquations(dataset, start.to(device, copy=True))
    for penalty in penalties[len(losses) :]:
        earlier_losses = list(losses.values())
        if earlier_losses and min(earlier_losses) not in earlier_losses[-PATIENCE:]:
            break  # None of the latest penalties has matched the best.
        passes = equations.solve(penalty)
        loss = equations.validation_loss()
        losses[penalty] = loss
        note(f"Penalty {penalty:.3g}: validation {loss:.4f}, after {passes} passes")
        if all(loss < earlier for earlier in earlier_losses):
            best_weights.copy_(equations.weights)
        saved.history.append({"penalty": penalty, "validation_loss": loss})
        saved.save(as_arrays({"best": best_weights, "weights": equations.weights.cpu()}))
    return RidgeFit(best_weights, losses)


class _StreamedEquations:
    """The ridge equations of a store, and the `weights` that solve them at the latest penalty."""

    def __init__(self, dataset: Dataset, weights: torch.Tensor) -> None:
        self.weights = weights
        self._dataset = dataset
        self._device = weights.device
        self._rows = len(dataset.splits["train"])
        rank = min(_PRECONDITIONER_RANK, dataset.width, self._rows)
        self._preconditioner = NystromPreconditioner(
            partial(self._gram_times, "sketching"), dataset.width, rank, self._device
        )
        self._residual = torch.zeros_like(weights)
        """Xᵀ(Y - XW). The penalty's term is in it only during `solve`."""
        for x, y in dataset.read_split("ridge", "train"):
            x, y = x.to(self._device), y.to(self._device)
            self._residual.addmm_(x.T, y - x @ weights)

    def solve(self, penalty: float) -> int:
        """Move `weights` to the solution at this penalty, and return how many passes it took."""
        pass_numbers = count(1)

        def gram_times(matrix: torch.Tensor) -> torch.Tensor:
            return self._gram_times(f"ridge, pass {next(pass_numbers)}", matrix)

        precondition = partial(self._preconditioner.apply, penalty=penalty)
        self._residual.sub_(self.weights, alpha=penalty)
        steps = conjugate_gradient_steps(
            gram_times, penalty, self.weights, self._residual, precondition
        )
        for passes in range(1, _MAX_PASSES + 1):
            gains = next(steps)
            if gains.mean().item() < _TOLERANCE * self._rows:
                self._residual.add_(self.weights, alpha=penalty)
                return passes
        raise PscError(
            f"Ridge did not converge in {_MAX_PASSES} passes at the penalty {penalty:g}.\n"
            "Use a larger --penalty, a larger --memory, or --kind linear."
        )

    def validation_loss(self) -> float:
        batch_sums = []
        for x, y in self._dataset.read_split("validating", "validation"):
            errors = y.to(self._device) - x.to(self._device) @ self.weights
            batch_sums.append(errors.square().mean(1).sum().item())
        return sum(batch_sums) / len(self._dataset.splits["validation"])

    def _gram_times(self, label: str, matrix: torch.Tensor) -> torch.Tensor:
        product = torch.zeros_like(matrix)
        for x, _ in self._dataset.read_split(label, "train"):
            x = x.to(self._device)
            product.addmm_(x.T, x @ matrix)
        return product
