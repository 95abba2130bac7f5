"""A training set: the examples outside one fold, or all of them. It uses no other target."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.stats import rankdata

from psc_core import internal
from psc_maps.readers.calibration import calibrate
from psc_maps.readers.leave_out import TuningSample
from psc_maps.readers.outliers import without_outliers
from psc_maps.readers.problem import Problem
from psc_maps.readers.search import Mixture
from psc_maps.readers.solvers import Solver, solver_for

_PENALTY_STEP = 4


@dataclass(frozen=True)
class Refit:
    """A tuned mixture, fitted on the whole of its training set."""

    scores: np.ndarray
    """`[examples, outputs]` for all the problem's examples. For classes they are logits."""
    slope: float
    """The factor by which calibration has scaled the solver's predictions."""
    offset: float | np.ndarray
    """What it has added to them."""
    solver: Solver
    weights: np.ndarray
    """Each example's weight in the fit, which is zero outside the training set."""


class TrainingSet:
    """Tunes mixtures on a sample of its examples, and then refits them on all."""

    def __init__(self, problem: Problem, is_training: np.ndarray) -> None:
        if not problem.classes and problem.targets.shape[1] == 1:
            problem = replace(problem, targets=without_outliers(problem.targets, is_training))
        self._problem = problem
        self.is_training = is_training
        rows = np.flatnonzero(is_training)
        self._sample = TuningSample(rows, problem.weights[rows], problem.groups[rows])
        self._sample_targets = problem.targets[self._sample.rows].astype(float)

    @cached_property
    def blank(self) -> Mixture:
        """The fit of no features at all, to which a reader's blocks are added."""
        return Mixture(self._sample, self._sample_targets, None)

    def copying(self) -> Mixture:
        """Return the fit of the problem's copies alone, to which the text's blocks are added."""
        if self._problem.copies is None:
            return self.blank
        return Mixture(self._sample, self._sample_targets, self._problem.copies[self._sample.rows])

    def refit(self, mixture: Mixture) -> Refit:
        """Fit a tuned mixture on the whole set, and calibrate it on scores of unseen groups."""
        problem, sample = self._problem, self._sample
        copied = np.zeros(problem.targets.shape)
        if problem.copies is not None and len(mixture.copy_weights):
            copied += mixture.copy_weights @ problem.copies
        remainder = np.where(self.is_training[:, None], problem.targets - copied, 0)
        solver = solver_for(mixture.terms, remainder)
        weights = np.where(self.is_training, problem.weights, 0.0)
        weights *= len(sample.rows) / weights.sum()

        was_tuned_on_all = len(sample.rows) == self.is_training.sum()
        if was_tuned_on_all:
            rows = sample.rows
            unseen_scores = self._sample_targets - mixture.errors
        else:
            rows = self._validation_rows
            factor, predictions = self._relax_penalty(solver, weights, remainder)
            weights *= factor
            unseen_scores = predictions + copied[rows]
        truths = problem.targets if problem.unbiased_shares is None else problem.unbiased_shares
        slope, offset = calibrate(unseen_scores, truths[rows], weights[rows], problem.classes)
        scores = slope * (solver.fit(weights) + copied) + offset
        return Refit(scores, slope, offset, solver, weights)

    @cached_property
    def _validation_rows(self) -> np.ndarray:
        rows = np.flatnonzero(self.is_training)
        inner_folds = internal.folds_of_examples(self._problem.groups[rows])
        return rows[inner_folds == 0]

    def _relax_penalty(
        self, solver: Solver, weights: np.ndarray, targets: np.ndarray
    ) -> tuple[float, np.ndarray]:
        """Return the best factor on the examples' weights, and the validation rows' predictions.

        The penalties were tuned on a sample, and all the examples together may need weaker ones.
        """
        rows = self._validation_rows
        inner_weights = weights.copy()
        inner_weights[rows] = 0
        ratio = self.is_training.sum() / len(self._sample.rows)
        best_loss = math.inf
        steps = round(math.log(ratio, _PENALTY_STEP))
        for factor in np.geomspace(1, ratio, 1 + steps):
            predictions = solver.fit(factor * inner_weights)[rows]
            loss = weights[rows] @ np.square(predictions - targets[rows]).sum(1)
            if loss >= best_loss:
                break
            best_loss = loss
            best = float(factor), predictions
        return best

    def measure(self, errors: np.ndarray) -> tuple[str, float]:
        """Return the metric that suits the target, and its value for these left-out errors."""
        targets, classes = self._sample_targets, self._problem.classes
        if self._problem.unbiased_shares is not None:
            # Of two classes only the second has a column, and the first has the same error.
            return "brier", self._sample.loss(errors) * (2 if classes == 2 else 1)
        if classes > 2:
            return "accuracy", float(np.mean((targets - errors).argmax(1) == targets.argmax(1)))
        # Leaving a group out moves the mean away from it, which would rank it below chance.
        scores = (self.blank.errors - errors)[:, 0]
        ranks = rankdata(scores.round(12))
        truths = targets[:, 0]
        if np.ptp(ranks) == 0 or np.ptp(truths) == 0:
            return ("auroc", 0.5) if classes else ("spearman", 0.0)
        if classes:
            lead = ranks[truths == 1].mean() - ranks[truths == 0].mean()
            return "auroc", float(0.5 + lead / len(ranks))
        return "spearman", float(np.corrcoef(ranks, rankdata(truths))[0, 1])
