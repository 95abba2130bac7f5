"""Ridge regression in closed form, with the penalty chosen on the validation split.

For centred inputs X `[n, d]` and targets Y, the weights are (XᵀX + λI)⁻¹XᵀY, which is also
Xᵀ(XXᵀ + λI)⁻¹Y. The primal form needs a d-by-d Gram matrix and the dual an n-by-n one. Either is
built once, and every penalty is then solved from it.
"""

from collections.abc import Callable
from functools import partial

import numpy as np
import torch

from psc_core import PscError
from psc_core.kit import has_dtype
from psc_maps.data.dataset import Dataset
from psc_maps.map.checkpoint import History

PENALTIES = [10 ** (exponent / 2) for exponent in range(6, -9, -1)]
"""In units of the input's width, from strong to weak."""
_PATIENCE = 2
Solver = Callable[[Dataset, list[float], torch.device], tuple[torch.Tensor, dict[float, float]]]


def gram_bytes(data: Dataset) -> int:
    """Peak memory: the Gram matrix and its factor in float64, and a float32 sum on the way."""
    train, validation = len(data.splits["train"]), len(data.splits["validation"])
    side = min(train, data.width)
    return 20 * side**2 + (12 * validation * train if side == train else 0)


def fit_ridge(
    data: Dataset, penalty: float | None, device: torch.device, streamed: Solver | None
) -> tuple[torch.nn.Linear, History]:
    """The map, and the validation loss at each penalty that was tried.

    `streamed` solves in place of a Gram matrix.
    """
    penalties = [penalty] if penalty else [factor * data.width for factor in PENALTIES]
    form = _primal if data.width < len(data.splits["train"]) else _dual
    # The products are float32 on the device. The solution needs float64, and so may need the CPU.
    exact = device if has_dtype(torch, device, torch.double) else torch.device("cpu")
    weights, losses = (streamed or partial(form, exact=exact))(data, penalties, device)
    layer = torch.nn.Linear(data.width, data.target_width)
    layer.load_state_dict({"weight": weights.T, "bias": torch.zeros(data.target_width)})
    return layer, [{"penalty": p, "validation_loss": loss} for p, loss in losses.items()]


def solve(gram: torch.Tensor, penalty: float, right: torch.Tensor) -> torch.Tensor | None:
    """(gram + penalty I)⁻¹ right. None if the penalty is below the Gram matrix's rounding."""
    diagonal = gram.diagonal().clone()
    gram.diagonal().add_(penalty)
    factor, failed = torch.linalg.cholesky_ex(gram)
    gram.diagonal().copy_(diagonal)
    if failed:
        return None
    half = torch.linalg.solve_triangular(factor, right, upper=False)
    return torch.linalg.solve_triangular(factor.mT, half, upper=True)


def _best(losses: dict[float, float]) -> float:
    if not losses:
        raise PscError("Ridge is singular at this --penalty. Use a larger one, or leave it out.")
    return min(losses, key=losses.__getitem__)


def _primal(
    data: Dataset, penalties: list[float], device: torch.device, exact: torch.device
) -> tuple[torch.Tensor, dict[float, float]]:
    gram = torch.zeros(data.width, data.width, dtype=torch.double, device=exact)
    moment = gram.new_zeros(data.width, data.target_width)
    for x, y in data.batches("ridge", data.pieces(data.splits["train"], at_least=2048)):
        x = x.to(device)
        gram += (x.T @ x).to(exact)
        moment += (x.T @ y.to(device)).to(exact)
    solved = ((penalty, solve(gram, penalty, moment)) for penalty in penalties)
    weights = {penalty: found.float().to(device) for penalty, found in solved if found is not None}
    losses = dict.fromkeys(weights, 0.0)
    validation = data.splits["validation"]
    for x, y in data.batches("choosing the penalty", data.pieces(validation)):
        for penalty, candidate in weights.items():
            error = x.to(device) @ candidate - y.to(device)
            losses[penalty] += error.square().mean(1).sum().item() / len(validation)
    return weights[_best(losses)].cpu(), losses


def _dual(
    data: Dataset, penalties: list[float], device: torch.device, exact: torch.device
) -> tuple[torch.Tensor, dict[float, float]]:
    train, validation = data.splits["train"], data.splits["validation"]
    both, n = np.concatenate([train, validation]), len(train)
    # The validation rows have not been read yet, and one NaN would spoil every loss unseen.
    held_out = [y for _, y in data.batches("checking", data.pieces(validation))]
    expected = torch.cat(held_out).to(exact)
    targets = data.targets.apply_(data.raw_targets(train)).to(exact).double()
    sums = torch.zeros(len(both), n, device=device)
    for x in data.columns("ridge", both):
        x = x.to(device)
        sums.addmm_(x, x[:n].T)
    gram, cross = sums[:n].to(exact).double(), sums[n:].to(exact).double()
    del sums
    losses: dict[float, float] = {}
    for tried, penalty in enumerate(penalties):
        solution = solve(gram, penalty, targets)
        if solution is None:
            break
        losses[penalty] = (cross @ solution - expected).square().mean().item()
        if _best(losses) == penalty:
            coefficients, best = solution.float().to(device), tried
        elif tried - best >= _PATIENCE:
            break
    _best(losses)
    blocks = [(x.to(device).T @ coefficients).cpu() for x in data.columns("weights", train)]
    return torch.cat(blocks), losses
