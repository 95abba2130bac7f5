"""A linear map from a peer's stream to the studied model's, at every site. It is fitted by ridge.

Rows are read a block at a time, so memory depends only on the two models' sizes.
"""

from collections.abc import Callable, Iterable, Iterator
from math import ceil

import numpy as np

from psc_core.base.terminal import progress
from psc_core.model.request import Floats

MAX_COMPONENTS = 2048
"""The map reads so many of the peer's principal components."""
_POWER_ITERATIONS = 2
_PASSES = _POWER_ITERATIONS + 3
_RELATIVE_PENALTIES = [10 ** (exponent / 2) for exponent in range(3, -7, -1)]
"""In units of the inputs' total variance."""
_BLOCK_ROWS = 512
_BLOCK_COLUMNS = 8192

Read = Callable[[np.ndarray], Floats]
"""Gives `[rows, columns]` for some indices of examples."""


class Translator:
    """Predicts the studied model's activations from the peer's, both flattened."""

    def __init__(
        self, read_peer: Read, read_studied: Read, train: np.ndarray, validation: np.ndarray
    ) -> None:
        self._read_peer = read_peer
        self._read_studied = read_studied
        self._train = train
        with progress("fitting the peer's translation", _PASSES * len(train)) as self._bar:
            self._peer_mean, self._peer_scale = _moments(map(read_peer, _blocks(train)))
            self._mean, self._scale = _moments(map(read_studied, self._one_pass()))
            self._axes, self._variances = self._principal_axes()
            self._products = self._multiply()
        self.penalty, self.explained = self._choose_penalty(validation)
        """`explained` is the share of the variance that it predicts, on validation examples."""

    def predict(self, indices: np.ndarray) -> Floats:
        """Translate examples that the map has not learnt from."""
        return self._predict(self._components(indices), self.penalty) + self._mean

    def predict_held_out(self, indices: np.ndarray, groups: np.ndarray) -> Floats:
        """Translate training examples, each as the map would without those of its group here.

        The map itself remembers some of their true activations. A decoder that learnt from its
        predictions would trust them more than those of the test split deserve.
        """
        components = self._components(indices)
        truth = self._read_studied(indices)
        residuals = truth - self._mean - self._predict(components, self.penalty)
        for group in np.unique(groups):
            rows = groups == group
            own = components[rows].astype(float)
            leverage = own / (self._variances + self.penalty) @ own.T + 1 / len(self._train)
            residuals[rows] = np.linalg.inv(np.eye(len(own)) - leverage) @ residuals[rows]
        return truth - residuals

    def _one_pass(self) -> Iterator[np.ndarray]:
        for block in _blocks(self._train):
            yield block
            self._bar.advance(len(block))

    def _inputs(self, indices: np.ndarray) -> Floats:
        return (self._read_peer(indices) - self._peer_mean) / self._peer_scale

    def _components(self, indices: np.ndarray) -> Floats:
        return self._inputs(indices) @ self._axes

    def _principal_axes(self) -> tuple[Floats, np.ndarray]:
        """Return `[width, components]` by subspace iteration, and each one's sum of squares."""
        width = len(self._peer_mean)
        count = min(MAX_COMPONENTS, width, len(self._train))
        axes = np.random.default_rng(0).standard_normal((width, count), np.float32)
        for _ in range(_POWER_ITERATIONS):
            product = np.zeros_like(axes)
            for inputs in map(self._inputs, self._one_pass()):
                product += inputs.T @ (inputs @ axes)
            axes = np.linalg.qr(product)[0]
        gram = np.zeros((count, count))
        for inputs in map(self._inputs, self._one_pass()):
            components = (inputs @ axes).astype(float)
            gram += components.T @ components
        variances, rotation = np.linalg.eigh(gram)
        return axes @ rotation.astype(np.float32), variances.clip(0)

    def _multiply(self) -> Floats:
        """Return `[components, outputs]`. Components are orthogonal, so ridge only scales it."""
        products = np.zeros((self._axes.shape[1], len(self._mean)), np.float32)
        for block in self._one_pass():
            components = self._components(block)
            targets = self._read_studied(block) - self._mean
            # In one step, the product would take as much memory again as the sum.
            for start in range(0, len(self._mean), _BLOCK_COLUMNS):
                columns = slice(start, start + _BLOCK_COLUMNS)
                products[:, columns] += components.T @ targets[:, columns]
        return products

    def _predict(self, components: Floats, penalty: float) -> Floats:
        shrunk = components / (self._variances + penalty)
        return shrunk.astype(np.float32) @ self._products

    def _choose_penalty(self, validation: np.ndarray) -> tuple[float, float]:
        """Return the best penalty, and the share of the standardised variance that it explains."""
        sample = validation[:: ceil(len(validation) / _BLOCK_ROWS)]
        components = self._components(sample)
        targets = self._read_studied(sample) - self._mean

        def error_of(predicted: Floats | float) -> float:
            return float(np.square((targets - predicted) / self._scale).sum(dtype=float))

        penalties = [relative * len(self._peer_mean) for relative in _RELATIVE_PENALTIES]
        errors = {penalty: error_of(self._predict(components, penalty)) for penalty in penalties}
        best = min(penalties, key=lambda penalty: errors[penalty])
        return best, 1 - errors[best] / (error_of(0) or 1)


def _blocks(indices: np.ndarray) -> list[np.ndarray]:
    return np.split(indices, range(_BLOCK_ROWS, len(indices), _BLOCK_ROWS))


def _moments(blocks: Iterable[Floats]) -> tuple[Floats, Floats]:
    """Return each column's mean and standard deviation, which for a constant column is 1."""
    count = 0
    sums = squares = np.zeros(1)
    for block in blocks:
        count += len(block)
        sums = sums + block.sum(0, dtype=float)
        squares = squares + np.einsum("nd,nd->d", block, block, dtype=float)
    mean = sums / count
    deviation = np.sqrt((squares / count - mean**2).clip(0))
    varies = deviation > 1e-5 * np.abs(mean) + 1e-12
    return mean.astype(np.float32), np.where(varies, deviation, 1).astype(np.float32)
