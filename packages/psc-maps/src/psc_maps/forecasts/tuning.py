"""Chooses each reader's features and penalty on validation, and turns its scores into forecasts.

Nothing here is given a label of the test split.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.optimize import minimize_scalar
from scipy.special import log_softmax
from scipy.stats import spearmanr
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score

from psc_core import PscError, kit
from psc_maps.fit.ridge_path import Solution, ridge_path

_PATIENCE, _LEAST_SLOPE = 3, 0.01
_SHARES = np.linspace(0, 1, 21)


@dataclass(frozen=True)
class Fit:
    variant: str
    """The name of the features, such as a site."""
    solution: Solution
    loss: float


class Tuner:
    def __init__(
        self, splits: np.ndarray, train: np.ndarray, validation: np.ndarray, classes: int
    ) -> None:
        """`train` and `validation` are those splits' truths. A number has no `classes`."""
        self._training, self._classes, self._truths = splits == "train", classes, validation
        self._validation = splits[~self._training] == "validation"
        self._targets, self._expected = (
            np.eye(classes)[one.astype(int)] if classes > 2 else one[:, None]
            for one in (train, validation)
        )
        self.trials: list[kit.Row] = []
        """For each reader and each of its features, the best that any penalty did."""

    def fit(
        self, reader: str, features: Iterable[tuple[str, Any]], advance: Callable[[], None]
    ) -> Fit:
        best = None
        for variant, matrix in features:
            found = self._fit(reader, variant, matrix)
            del matrix  # Before the next one is read.
            self._record(reader, found)
            advance()
            best = best if best and best.loss <= found.loss else found
        if best is None:
            raise PscError(f"The reader {reader!r} gave no features.")
        return best

    def _fit(self, reader: str, variant: str, matrix: Any) -> Fit:
        shape: tuple[int, ...] = getattr(matrix, "shape", ())
        if len(shape) != 2 or shape[0] != len(self._training):
            raise PscError(
                f"The reader {reader!r} must give a matrix with a row for each of the "
                f"{len(self._training):,} examples, but gave the shape {shape}."
            )
        if not np.isfinite(matrix @ np.ones(shape[1], np.float32)).all():
            raise PscError(f"The features {variant} of the reader {reader!r} hold NaN or infinity.")
        fits: list[Fit] = []
        for solution in ridge_path(matrix, self._targets, self._training):
            fits.append(Fit(variant, solution, self._loss(solution.scores)))
            fits = fits[np.argmin([one.loss for one in fits]) :]
            if len(fits) > _PATIENCE and fits[-1].loss > 1.01 * fits[0].loss:
                break
        return fits[0]

    def mix(self, activations: Fit, text: Fit, name: str) -> Fit:
        """`both`: the weighted mean of two readers' scores that is best on validation."""
        ours, theirs = activations.solution.scores, text.solution.scores
        share = min(_SHARES, key=lambda share: self._loss(share * ours + (1 - share) * theirs))
        scores = share * ours + (1 - share) * theirs
        variant = f"{share:.0%} {activations.variant}, {1 - share:.0%} {name}"
        found = Fit(variant, replace(activations.solution, scores=scores), self._loss(scores))
        self._record("both", found)
        self.trials[-1]["penalty"] = None
        return found

    def _loss(self, scores: np.ndarray) -> float:
        """The squared error, which for classes is the Brier score."""
        return float(np.square(scores[self._validation] - self._expected).sum(1).mean())

    def _record(self, reader: str, fit: Fit) -> None:
        scores = fit.solution.scores[self._validation]
        if self._classes > 2:
            metric, value = "accuracy", np.mean(scores.argmax(1) == self._truths)
        elif self._classes:
            metric, value = "auroc", roc_auc_score(self._truths, scores[:, 0])
        else:
            metric, value = "spearman", np.ptp(scores) and spearmanr(self._truths, scores[:, 0])[0]
        row = {"reader": reader, "features": fit.variant, "penalty": fit.solution.penalty}
        self.trials.append(row | {"loss": fit.loss, "metric": metric, "value": float(value)})

    def calibrated(self, fit: Fit) -> Solution:
        """Its scores as logits: by Platt's scaling for two classes, by a temperature for more."""
        solution, scores = fit.solution, fit.solution.scores[self._validation]
        slope, offset = 1.0, 0.0
        if self._classes == 2:
            mean, deviation = scores.mean(), max(scores.std(), 1e-9)
            platt = LogisticRegression().fit((scores - mean) / deviation, self._truths)
            # Never negative, or an unlucky validation split would turn a reader upside down.
            slope = max(platt.coef_.item(), _LEAST_SLOPE) / deviation
            offset = platt.intercept_.item() - slope * mean
        elif self._classes:

            def loss(factor: float) -> float:
                return -(log_softmax(factor * scores, 1) * self._expected).sum()

            slope = minimize_scalar(loss, bounds=(0.1, 30)).x
        bias, logits = (slope * one + offset for one in (solution.bias, solution.scores))
        return Solution(solution.penalty, slope * solution.weights, bias, logits)
