"""Ridge regression on one matrix of features, from a strong penalty to a weak one."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from scipy.sparse.linalg import LinearOperator, aslinearoperator, cg

from psc_maps.data.features import fit_normalizers
from psc_maps.fit.ridge import PENALTIES, solve

_CHUNK = 4096
_ITERATIONS, _TOLERANCE = 200, 1e-4


@dataclass(frozen=True)
class Solution:
    penalty: float
    """Over the features' total variance."""
    weights: np.ndarray
    bias: np.ndarray
    """Both for the features as the reader gave them."""
    scores: np.ndarray
    """`[rows, outputs]`, for the rows that are not of the training split."""


def ridge_path(features: Any, targets: np.ndarray, training: np.ndarray) -> Iterator[Solution]:
    """`targets` are `[training rows, outputs]`. No other row's is known here."""
    mean = targets.mean(0)
    path = _dense if isinstance(features, np.ndarray) else _iterative
    for penalty, weights, offset, scores in path(features, targets - mean, training):
        yield Solution(penalty, weights, mean - offset, scores + mean)


def _dense(features: np.ndarray, targets: np.ndarray, training: np.ndarray) -> Iterator[tuple]:
    """From one Gram matrix, as a map's ridge is. It copies a few thousand rows at a time."""

    def pieces(rows: np.ndarray) -> Iterator[torch.Tensor]:
        for some in np.split(np.flatnonzero(rows), range(_CHUNK, rows.sum(), _CHUNK)):
            yield torch.from_numpy(features[some]).float()

    [normalizer] = fit_normalizers([piece] for piece in pieces(training))
    right, width = torch.from_numpy(targets), features.shape[1]
    if dual := len(targets) < width:
        rows = normalizer.apply_(torch.cat(list(pieces(training)))).double()
        gram = rows @ rows.T
    else:
        gram, moments = torch.zeros(width, width, dtype=torch.double), []
        for x, y in zip(map(normalizer.apply_, pieces(training)), right.split(_CHUNK), strict=True):
            gram += x.T @ x
            moments.append(x.T @ y.float())
        right = torch.stack(moments).double().sum(0)
    solved = {one: solve(gram, one * width, right) for one in PENALTIES}
    found = {p: rows.T @ one if dual else one for p, one in solved.items() if one is not None}
    every = torch.cat(list(found.values()), 1)
    scores = torch.cat([normalizer.apply_(x).double() @ every for x in pieces(~training)])
    for (penalty, weights), own in zip(found.items(), scores.chunk(len(found), 1), strict=True):
        raw = weights / normalizer.scale[:, None]
        yield penalty, raw.numpy(), (normalizer.mean.double() @ raw).numpy(), own.numpy()


def _iterative(features: Any, targets: np.ndarray, training: np.ndarray) -> Iterator[tuple]:
    """By scipy's conjugate gradients, each penalty starting from the solution of the last."""
    matrix, width = aslinearoperator(features), features.shape[1]

    def centred(weights: np.ndarray) -> np.ndarray:
        values = (matrix @ weights)[training]
        return values - values.mean()

    def back(values: np.ndarray) -> np.ndarray:
        spread = np.zeros(len(training))
        spread[training] = values
        return matrix.T @ spread

    # A random vector of signs picks up the variance of every column.
    signs = np.random.default_rng(0).choice([-1.0, 1.0], (4, width))
    variance = np.mean([centred(one).var() for one in signs]) or 1.0
    moments, columns = list(map(back, targets.T)), [np.zeros(width)] * targets.shape[1]
    for penalty in PENALTIES:
        system = LinearOperator(
            (width, width), lambda w, p=penalty * variance: back(centred(w)) + p * w, dtype=float
        )
        columns = [
            cg(system, moment, start, rtol=_TOLERANCE, maxiter=_ITERATIONS)[0]
            for moment, start in zip(moments, columns, strict=True)
        ]
        scores = np.column_stack([matrix @ column for column in columns])
        offset = scores[training].mean(0)
        yield penalty, np.column_stack(columns), offset, scores[~training] - offset
