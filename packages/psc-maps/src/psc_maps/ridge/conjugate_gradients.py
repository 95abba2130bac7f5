"""Solves ridge by conjugate gradients, which need only products with XᵀX and never the matrix."""

from collections.abc import Callable, Iterator

import torch

Operator = Callable[[torch.Tensor], torch.Tensor]


def conjugate_gradient_steps(
    gram_times: Operator,
    penalty: float,
    weights: torch.Tensor,
    residual: torch.Tensor,
    precondition: Operator = torch.clone,
) -> Iterator[torch.Tensor]:
    """Move `weights` towards the solution, one step for each item, for as long as the caller asks.

    `residual` is XᵀY - (XᵀX + λI)W. It and `weights` are `[width, outputs]`, and both change in
    place. Each output is a problem of its own, and an item says how far its objective has fallen.
    """
    direction = precondition(residual)
    residual_size = _column_dots(residual, direction)
    while True:
        image = gram_times(direction).add_(direction, alpha=penalty)
        step_length = _ratio(residual_size, _column_dots(direction, image))
        weights.addcmul_(direction, step_length)
        residual.addcmul_(image, step_length, value=-1)
        del image  # It is as large as the weights.
        yield step_length * residual_size

        preconditioned = precondition(residual)
        previous_size = residual_size
        residual_size = _column_dots(residual, preconditioned)
        direction = preconditioned.addcmul_(direction, _ratio(residual_size, previous_size))


def _column_dots(left: torch.Tensor, right: torch.Tensor) -> torch.Tensor:
    return torch.linalg.vecdot(left, right, dim=0)


def _ratio(numerator: torch.Tensor, denominator: torch.Tensor) -> torch.Tensor:
    """Divide, with 0 for an output that is solved already."""
    return (numerator / denominator).nan_to_num(0, 0, 0)


class NystromPreconditioner:
    """Divides out the largest eigenvalues of XᵀX, after Frangella, Tropp and Udell (2023).

    A residual stream has a few huge directions, which would take the method hundreds of steps.
    One product with a random matrix finds them.
    """

    def __init__(self, gram_times: Operator, width: int, rank: int, device: torch.device) -> None:
        sketch = torch.randn((width, rank), generator=torch.Generator().manual_seed(0))
        image = gram_times(sketch.to(device)).cpu()
        core = (sketch.T @ image).double()
        del sketch
        basis, triangle = torch.linalg.qr(image)
        del image
        inverse = torch.linalg.pinv((core + core.T) / 2, rtol=1e-6, hermitian=True)
        values, vectors = torch.linalg.eigh(triangle.double() @ inverse @ triangle.double().T)
        self._eigenvalues = values.clamp(min=0).float().to(device)[:, None]
        self._eigenvectors = (basis @ vectors.float()).to(device)

    def apply(self, residual: torch.Tensor, penalty: float) -> torch.Tensor:
        smallest = self._eigenvalues[0]
        # The floor keeps it positive definite, although the vectors are only nearly orthonormal.
        factors = ((smallest + penalty) / (self._eigenvalues + penalty)).clamp(min=1e-5)
        components = self._eigenvectors.T @ residual
        return torch.addmm(residual, self._eigenvectors, (factors - 1) * components)
