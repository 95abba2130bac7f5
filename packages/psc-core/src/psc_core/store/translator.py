"""A linear map from a peer's stream to the studied model's, at every site.

Ridge predicts what it can. What it leaves of the peer's activations goes over the word bridge, with
one weight for each pair of a peer's site and a studied one.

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
"""Gives `[rows, sites, d_model]` for some indices of examples."""


class Translator:
    """Predicts the studied model's activations from the peer's."""

    def __init__(
        self,
        read_peer: Read,
        read_studied: Read,
        bridge: Floats,
        train: np.ndarray,
        validation: np.ndarray,
    ) -> None:
        self._bridge = bridge
        self._read_peer = read_peer
        self._read_studied = read_studied
        self._train = train
        with progress("fitting the peer's translation", _PASSES * len(train)) as self._bar:
            self._peer_mean, self._peer_scale = _moments(map(read_peer, _blocks(train)))
            self._mean, self._scale = _moments(map(self._targets, self._one_pass()))
            self._axes, self._variances = self._principal_axes()
            self._products = self._multiply()
        sample = validation[:: ceil(len(validation) / _BLOCK_ROWS)]
        self._sites = read_studied(sample[:1]).shape[1]
        self.penalty = self._choose_penalty(sample)
        self._bridge_weights = self._weigh_bridge(sample)
        self.explained = self._share_explained(sample)
        """`explained` is the share of the variance that it predicts, on validation examples."""

    def predict(self, indices: np.ndarray) -> Floats:
        """Translate examples that the map has not learnt from."""
        predicted = self._ridge(self._components(indices), self.penalty)
        return self._with_bridge(predicted, indices)

    def predict_held_out(self, indices: np.ndarray, groups: np.ndarray) -> Floats:
        """Translate training examples, each as the map would without those of its group here.

        The map itself remembers some of their true activations. A decoder that learnt from its
        predictions would trust them more than those of the test split deserve.
        """
        components = self._components(indices)
        truth = self._targets(indices)
        residuals = truth - self._ridge(components, self.penalty)
        for group in np.unique(groups):
            rows = groups == group
            own = components[rows].astype(float)
            leverage = own / (self._variances + self.penalty) @ own.T + 1 / len(self._train)
            correction = np.linalg.inv(np.eye(len(own)) - leverage)
            residuals[rows] = np.tensordot(correction, residuals[rows], 1)
        return self._with_bridge(truth - residuals, indices)

    def _with_bridge(self, predicted: Floats, indices: np.ndarray) -> Floats:
        """Add to ridge's prediction of the stream what it misses of the bridged activations."""
        missed = self._bridged(indices) - predicted[:, self._sites :]
        return predicted[:, : self._sites] + self._bridge_weights @ missed

    def _bridged(self, indices: np.ndarray) -> Floats:
        return self._standardized(indices) @ self._bridge

    def _targets(self, indices: np.ndarray) -> Floats:
        """Return what ridge predicts: the studied sites, and after them the peer's, bridged."""
        return np.concatenate([self._read_studied(indices), self._bridged(indices)], axis=1)

    def _one_pass(self) -> Iterator[np.ndarray]:
        for block in _blocks(self._train):
            yield block
            self._bar.advance(len(block))

    def _standardized(self, indices: np.ndarray) -> Floats:
        return (self._read_peer(indices) - self._peer_mean) / self._peer_scale

    def _inputs(self, indices: np.ndarray) -> Floats:
        return self._standardized(indices).reshape(len(indices), -1)

    def _components(self, indices: np.ndarray) -> Floats:
        return self._inputs(indices) @ self._axes

    def _principal_axes(self) -> tuple[Floats, np.ndarray]:
        """Return `[width, components]` by subspace iteration, and each one's sum of squares."""
        width = self._peer_mean.size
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
        products = np.zeros((self._axes.shape[1], self._mean.size), np.float32)
        for block in self._one_pass():
            components = self._components(block)
            targets = (self._targets(block) - self._mean).reshape(len(block), -1)
            # In one step, the product would take as much memory again as the sum.
            for start in range(0, self._mean.size, _BLOCK_COLUMNS):
                columns = slice(start, start + _BLOCK_COLUMNS)
                products[:, columns] += components.T @ targets[:, columns]
        return products

    def _ridge(self, components: Floats, penalty: float) -> Floats:
        shrunk = (components / (self._variances + penalty)).astype(np.float32)
        return (shrunk @ self._products).reshape(-1, *self._mean.shape) + self._mean

    def _choose_penalty(self, sample: np.ndarray) -> float:
        components = self._components(sample)
        truth = self._read_studied(sample)
        penalties = [relative * self._peer_mean.size for relative in _RELATIVE_PENALTIES]
        return min(
            penalties, key=lambda penalty: self._error(self._ridge(components, penalty), truth)
        )

    def _weigh_bridge(self, sample: np.ndarray) -> Floats:
        """Return `[studied sites, peer's sites]`, by least squares on what ridge misses of both."""
        missed = self._targets(sample) - self._ridge(self._components(sample), self.penalty)
        by_site = missed.transpose(1, 0, 2).reshape(missed.shape[1], -1).astype(float)
        studied, bridged = by_site[: self._sites], by_site[self._sites :]
        weights = np.linalg.lstsq(bridged @ bridged.T, bridged @ studied.T, rcond=1e-6)[0]
        return weights.T.astype(np.float32)

    def _share_explained(self, sample: np.ndarray) -> float:
        truth = self._read_studied(sample)
        of_mean = self._error(self._mean[None], truth)
        return 1 - self._error(self.predict(sample), truth) / (of_mean or 1)

    def _error(self, predicted: Floats, truth: Floats) -> float:
        """Return the squared error at the studied sites, with each column standardised."""
        errors = (predicted[:, : self._sites] - truth) / self._scale[: self._sites]
        return float(np.square(errors).sum(dtype=float))


def _blocks(indices: np.ndarray) -> list[np.ndarray]:
    return np.split(indices, range(_BLOCK_ROWS, len(indices), _BLOCK_ROWS))


def _moments(blocks: Iterable[Floats]) -> tuple[Floats, Floats]:
    """Return each column's mean and standard deviation, which for a constant column is 1."""
    count = 0
    sums = squares = np.zeros(1)
    for block in blocks:
        count += len(block)
        sums = sums + block.sum(0, dtype=float)
        squares = squares + np.einsum("nsd,nsd->sd", block, block, dtype=float)
    mean = sums / count
    deviation = np.sqrt((squares / count - mean**2).clip(0))
    varies = deviation > 1e-5 * np.abs(mean) + 1e-12
    return mean.astype(np.float32), np.where(varies, deviation, 1).astype(np.float32)
