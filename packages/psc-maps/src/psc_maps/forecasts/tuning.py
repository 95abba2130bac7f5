"""Chooses each reader's features and penalty on validation, and turns its scores into logits.

Nothing here is given a label of the test split.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace

import numpy as np
from scipy.optimize import minimize_scalar
from scipy.special import log_softmax
from scipy.stats import spearmanr
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score

from psc_core import PscError
from psc_maps.ridge.path import Features, Solution, ridge_path

_PATIENCE = 3
_CLEARLY_WORSE = 1.01
"""A search ends `_PATIENCE` penalties after the best, once the loss is this many times as high."""
_MIN_SLOPE = 0.01
_ACTIVATION_SHARES = np.linspace(0, 1, 21)


@dataclass(frozen=True)
class Fit:
    """The best ridge solution on one matrix of features."""

    variant: str
    """The name of the features, such as a site."""
    solution: Solution
    loss: float
    """The squared error on validation, which for classes is the Brier score."""


@dataclass(frozen=True)
class Trial:
    """How well one of a reader's matrices of features did on validation, at its best penalty."""

    reader: str
    features: str
    penalty: float | None
    loss: float
    metric: str
    value: float


class Tuner:
    """Fits every reader of one forecast in the same way, and keeps a record of its `trials`."""

    def __init__(
        self,
        splits: np.ndarray,
        train_truths: np.ndarray,
        validation_truths: np.ndarray,
        classes: int,
    ) -> None:
        """`splits` names each example's split. A target that is a number has 0 `classes`."""
        self._classes = classes
        self._is_training = splits == "train"
        self._is_validation = splits[~self._is_training] == "validation"
        """Which rows of a solution's scores are of the validation split."""
        self._validation_truths = validation_truths
        self._train_targets = self._as_targets(train_truths)
        self._validation_targets = self._as_targets(validation_truths)
        self.trials: list[Trial] = []

    def _as_targets(self, truths: np.ndarray) -> np.ndarray:
        """Return `[examples, outputs]`: one-hot for more than two classes, and else one column."""
        if self._classes > 2:
            return np.eye(self._classes)[truths.astype(int)]
        return truths[:, None]

    def fit(
        self, reader: str, features: Iterable[tuple[str, Features]], advance: Callable[[], None]
    ) -> Fit:
        """Return the best fit among a reader's named matrices. `advance` is called after each."""
        best = None
        for variant, matrix in features:
            self._require_usable(reader, variant, matrix)
            fit = self._best_penalty(variant, matrix)
            del matrix  # Before the next one is read.
            self._record(reader, fit, fit.solution.penalty)
            advance()
            if best is None or fit.loss < best.loss:
                best = fit
        if best is None:
            raise PscError(f"The reader {reader!r} gave no features.")
        return best

    def _require_usable(self, reader: str, variant: str, matrix: Features) -> None:
        examples = len(self._is_training)
        shape: tuple[int, ...] = matrix.shape if isinstance(matrix, Features) else ()
        if len(shape) != 2 or shape[0] != examples:
            raise PscError(
                f"The reader {reader!r} must give a matrix with a row for each of the "
                f"{examples:,} examples, but gave the shape {shape}."
            )
        row_sums = matrix @ np.ones(shape[1], np.float32)
        if not np.isfinite(row_sums).all():
            raise PscError(f"The features {variant} of the reader {reader!r} hold NaN or infinity.")

    def _best_penalty(self, variant: str, matrix: Features) -> Fit:
        solutions = ridge_path(matrix, self._train_targets, self._is_training)
        fits = (Fit(variant, solution, self._loss(solution.scores)) for solution in solutions)
        best = next(fits)
        tries_since_best = 0
        for fit in fits:
            if fit.loss < best.loss:
                best = fit
                tries_since_best = 0
                continue
            tries_since_best += 1
            if tries_since_best >= _PATIENCE and fit.loss > _CLEARLY_WORSE * best.loss:
                break
        return best

    def mix(self, activations: Fit, text: Fit, text_reader: str) -> Fit:
        """Fit the reader `both`: the weighted mean of two readers' scores that validates best."""

        def mixed_scores(share: float) -> np.ndarray:
            return share * activations.solution.scores + (1 - share) * text.solution.scores

        share = min(_ACTIVATION_SHARES, key=lambda share: self._loss(mixed_scores(share)))
        scores = mixed_scores(share)
        variant = f"{share:.0%} {activations.variant}, {1 - share:.0%} {text_reader}"
        fit = Fit(variant, replace(activations.solution, scores=scores), self._loss(scores))
        self._record("both", fit, penalty=None)
        return fit

    def _loss(self, scores: np.ndarray) -> float:
        errors = scores[self._is_validation] - self._validation_targets
        return float(np.square(errors).sum(1).mean())

    def _record(self, reader: str, fit: Fit, penalty: float | None) -> None:
        metric, value = self._measure(fit.solution.scores[self._is_validation])
        self.trials.append(Trial(reader, fit.variant, penalty, fit.loss, metric, float(value)))

    def _measure(self, scores: np.ndarray) -> tuple[str, float]:
        """Return the name of the metric that suits the target, and its value on validation."""
        truths = self._validation_truths
        if self._classes > 2:
            return "accuracy", np.mean(scores.argmax(1) == truths)
        if self._classes == 2:
            return "auroc", roc_auc_score(truths, scores[:, 0])
        if np.ptp(scores) == 0:  # A constant has no ranks to correlate.
            return "spearman", 0.0
        return "spearman", spearmanr(truths, scores[:, 0]).statistic

    def calibrated(self, fit: Fit) -> Solution:
        """Return the solution rescaled, so that its scores for classes are logits."""
        solution = fit.solution
        validation_scores = solution.scores[self._is_validation]
        if self._classes > 2:
            slope, offset = self._inverse_temperature(validation_scores), 0.0
        elif self._classes == 2:
            slope, offset = self._platt_scaling(validation_scores)
        else:
            return solution
        return Solution(
            penalty=solution.penalty,
            weights=slope * solution.weights,
            bias=slope * solution.bias + offset,
            scores=slope * solution.scores + offset,
        )

    def _platt_scaling(self, scores: np.ndarray) -> tuple[float, float]:
        """Return the slope and the offset of a logistic regression on the validation scores."""
        mean = scores.mean()
        deviation = max(scores.std(), 1e-9)
        regression = LogisticRegression().fit((scores - mean) / deviation, self._validation_truths)
        # Never negative, or an unlucky validation split would turn a reader upside down.
        slope = max(regression.coef_.item(), _MIN_SLOPE) / deviation
        return slope, regression.intercept_.item() - slope * mean

    def _inverse_temperature(self, scores: np.ndarray) -> float:
        """Return the factor on the validation scores that gives the least cross-entropy."""

        def cross_entropy(factor: float) -> float:
            return -(log_softmax(factor * scores, 1) * self._validation_targets).sum()

        return minimize_scalar(cross_entropy, bounds=(0.1, 30)).x
