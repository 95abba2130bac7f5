"""Ridge for a store whose Gram matrix does not fit: conjugate gradients, a pass for each step.

The equations are (XᵀX + λI)W = XᵀY. A stream has a few huge directions, which would take the
method hundreds of steps. So one pass sketches them, and they are divided out: the Nyström
preconditioner of Frangella, Tropp and Udell (2023). Each penalty starts from the solution of the
one before. Memory goes by the width, and not by the number of rows.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import torch

from psc_core import PscError
from psc_core.kit import Progress, Provenance, note
from psc_maps.data.dataset import Dataset
from psc_maps.map.checkpoint import as_arrays, as_tensors

FORMAT = "ridge in progress"
_RANK, _MOST_STEPS, _PATIENCE = 1024, 200, 2
_TOLERANCE = 2e-5
"""A solution stands once a step gains less than this, in the units of the loss."""


@dataclass(frozen=True)
class _Equations:
    data: Dataset
    device: torch.device

    def rows(self, split: str, label: str) -> Iterator[tuple[torch.Tensor, torch.Tensor]]:
        for x, y in self.data.batches(label, self.data.pieces(self.data.splits[split])):
            yield x.to(self.device), y.to(self.device)

    def gram_times(self, right: torch.Tensor, label: str) -> torch.Tensor:
        product = torch.zeros_like(right)
        for x, _ in self.rows("train", label):
            product.addmm_(x.T, x @ right)
        return product

    def residual(self, weights: torch.Tensor) -> torch.Tensor:
        """Without the penalty."""
        found = torch.zeros_like(weights)
        for x, y in self.rows("train", "ridge"):
            found.addmm_(x.T, y - x @ weights)
        return found

    def validation_loss(self, weights: torch.Tensor) -> float:
        errors = (y - x @ weights for x, y in self.rows("validation", "validating"))
        total = sum(error.square().mean(1).sum().item() for error in errors)
        return total / len(self.data.splits["validation"])


class _Preconditioner:
    """The largest eigenvalues of XᵀX, and their vectors."""

    def __init__(self, equations: _Equations) -> None:
        data, device = equations.data, equations.device
        shape = data.width, min(_RANK, data.width, len(data.splits["train"]))
        sketch = torch.randn(shape, generator=torch.Generator().manual_seed(0))
        image = equations.gram_times(sketch.to(device), "sketching").cpu()
        core = (sketch.T @ image).double()
        del sketch
        basis, triangle = torch.linalg.qr(image)
        del image
        inverse = torch.linalg.pinv((core + core.T) / 2, rtol=1e-6, hermitian=True)
        values, vectors = torch.linalg.eigh(triangle.double() @ inverse @ triangle.double().T)
        self.values = values.clamp(min=0).float().to(device)[:, None]
        self.basis = (basis @ vectors.float()).to(device)

    def __call__(self, residual: torch.Tensor, penalty: float) -> torch.Tensor:
        # The floor keeps it positive definite, although the basis is only nearly orthonormal.
        kept = ((self.values[0] + penalty) / (self.values + penalty)).clamp(min=1e-5)
        return torch.addmm(residual, self.basis, (kept - 1) * (self.basis.T @ residual))


def stream_ridge(
    data: Dataset, penalties: list[float], device: torch.device, resume: Path, wanted: Provenance
) -> tuple[torch.Tensor, dict[float, float]]:
    """The best weights, and each penalty's validation loss. `resume` is written after each."""
    state = Progress(resume, wanted, FORMAT)
    if kept := as_tensors(state.tensors):
        note(f"Resuming after {len(state.history)} penalties.")
    losses = {row["penalty"]: row["validation_loss"] for row in state.history}
    best = kept.pop("best", torch.zeros(data.width, data.target_width))
    weights = kept.pop("weights", best).to(device, copy=True)
    equations = _Equations(data, device)
    precondition, residual = _Preconditioner(equations), equations.residual(weights)
    for penalty in penalties[len(losses) :]:
        tried = list(losses.values())
        if tried and min(tried) not in tried[-_PATIENCE:]:
            break
        steps = _solve(equations, precondition, penalty, weights, residual)
        losses[penalty] = loss = equations.validation_loss(weights)
        note(f"Penalty {penalty:.3g}: validation {loss:.4f}, after {steps} passes")
        if all(loss < earlier for earlier in tried):
            best.copy_(weights)
        state.history.append({"penalty": penalty, "validation_loss": loss})
        state.save(as_arrays({"best": best, "weights": weights.cpu()}))
    return best, losses


def _solve(
    equations: _Equations,
    precondition: _Preconditioner,
    penalty: float,
    weights: torch.Tensor,
    residual: torch.Tensor,
) -> int:
    """Moves `weights` to the solution, and their `residual` with them. Returns the passes taken."""
    residual.sub_(weights, alpha=penalty)
    direction = precondition(residual, penalty)
    size = _dots(residual, direction)
    enough = _TOLERANCE * len(equations.data.splits["train"])
    for step in range(1, _MOST_STEPS + 1):
        image = equations.gram_times(direction, f"ridge, pass {step}").add_(
            direction, alpha=penalty
        )
        length = (size / _dots(direction, image)).nan_to_num(0, 0, 0)
        weights.addcmul_(direction, length)
        residual.addcmul_(image, length, value=-1)
        del image
        if (length * size).mean().item() < enough:
            residual.add_(weights, alpha=penalty)
            return step
        scaled, before = precondition(residual, penalty), size
        size = _dots(residual, scaled)
        direction = scaled.addcmul_(direction, (size / before).nan_to_num(0, 0, 0))
    raise PscError(
        f"Ridge did not converge in {_MOST_STEPS} passes at the penalty {penalty:g}.\n"
        "Use a larger --penalty, a larger --memory, or --kind linear."
    )


def _dots(one: torch.Tensor, other: torch.Tensor) -> torch.Tensor:
    """Of each column, since each dimension of the target is a problem of its own."""
    return torch.linalg.vecdot(one, other, dim=0)
