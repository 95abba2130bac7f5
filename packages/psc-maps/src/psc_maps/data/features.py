"""A map's input rows, and their normalisation."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
import torch

from psc_core.kit import Floats


def build_features(
    blocks: Sequence[tuple[str, str | None]],
    sites: Sequence[str],
    activations: Floats | None,
    context: Floats | None,
) -> torch.Tensor:
    """`[examples, width]` from `[examples, sites, d_model]` and `[examples, n, embedding]`."""
    columns = []
    if activations is not None:
        at = dict(zip(sites, activations.swapaxes(0, 1), strict=True))
        columns += [(at[site], at[before] if before else 0) for site, before in blocks]
    if context is not None:
        columns.append((context.reshape(len(context), -1), 0))
    edges = np.cumsum([0, *(later.shape[1] for later, _ in columns)])
    features = np.empty((len(columns[0][0]), edges[-1]), np.float32)
    for (later, earlier), start, end in zip(columns, edges, edges[1:], strict=False):
        np.subtract(later, earlier, out=features[:, start:end])
    return torch.from_numpy(features)


@dataclass(frozen=True)
class Normalizer:
    mean: torch.Tensor
    scale: torch.Tensor

    def apply_(self, rows: torch.Tensor, columns: slice = slice(None)) -> torch.Tensor:
        """In place, since a batch of inputs runs to hundreds of megabytes."""
        return rows.sub_(self.mean[columns]).div_(self.scale[columns])

    def undo(self, rows: torch.Tensor) -> torch.Tensor:
        return rows * self.scale + self.mean


def fit_normalizers(batches: Iterable[Sequence[torch.Tensor]]) -> list[Normalizer]:
    """The mean and standard deviation of each column of each tensor, in one pass.

    Batches are merged by Chan's formula. Summing squares would lose a small spread around one of
    the huge means that residual streams have.
    """
    count = 0
    moments: dict[int, torch.Tensor] = {}
    for batch in batches:
        size = len(batch[0])
        for index, rows in enumerate(batch):
            origin = rows[0].clone()
            offset = rows.sub_(origin).mean(0)
            squares = rows.sub_(offset).square_().sum(0).double()
            mean, spread = moments.setdefault(
                index, torch.zeros(2, len(origin), dtype=torch.double)
            )
            shift = origin.double() + offset - mean
            mean += shift * size / (count + size)
            spread += squares + shift**2 * count * size / (count + size)
        count += size
    normalizers = []
    for mean, spread in moments.values():
        deviation = (spread / count).sqrt()
        # A constant column, or one that differs only by rounding, is centred but not blown up.
        scale = torch.where(deviation > 1e-6 * mean.abs() + 1e-12, deviation, 1)
        normalizers.append(Normalizer(mean.float(), scale.float()))
    return normalizers
