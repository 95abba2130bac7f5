"""Turns ridge's scores for classes into logits, by a rising straight line."""

import numpy as np
from scipy.optimize import minimize_scalar
from scipy.special import expit, log_softmax, logit

_MIN_SLOPE = 0.01
_NEWTON_STEPS = 50


def calibrate(
    scores: np.ndarray, targets: np.ndarray, weights: np.ndarray, classes: int
) -> tuple[float, float]:
    """Return the slope and the offset, given scores of examples that their fit has not seen."""
    weights = weights / weights.mean()
    if classes > 2:
        return _inverse_temperature(scores, targets, weights), 0.0
    if classes == 2:
        return _platt_scaling(scores[:, 0], targets[:, 0], weights)
    return 1.0, 0.0


def _platt_scaling(
    scores: np.ndarray, truths: np.ndarray, weights: np.ndarray
) -> tuple[float, float]:
    """Fit a logistic regression to Platt's softened truths, which keep its slope finite."""
    positives = weights @ truths
    negatives = len(truths) - positives
    softened = np.where(truths == 1, (positives + 1) / (positives + 2), 1 / (negatives + 2))
    mean = np.average(scores, weights=weights)
    deviation = max(scores.std(), 1e-9)
    design = np.column_stack([(scores - mean) / deviation, np.ones(len(scores))])
    penalty = np.diag([1.0, 0.0])
    line = np.zeros(2)
    for _ in range(_NEWTON_STEPS):
        probabilities = expit(design @ line)
        gradient = design.T @ (weights * (probabilities - softened)) + penalty @ line
        curvatures = weights * probabilities * (1 - probabilities)
        step = np.linalg.solve((design.T * curvatures) @ design + penalty, gradient)
        line -= step
        if np.abs(step).max() < 1e-6:
            break
    slope, offset = line.tolist()
    if slope < _MIN_SLOPE:  # Bad luck must not turn a reader upside down.
        slope, offset = _MIN_SLOPE, logit(np.average(softened, weights=weights))
    return float(slope / deviation), float(offset - slope * mean / deviation)


def _inverse_temperature(scores: np.ndarray, targets: np.ndarray, weights: np.ndarray) -> float:
    """Return the factor on the scores that gives the least cross-entropy."""

    def cross_entropy(factor: float) -> float:
        return -weights @ (log_softmax(factor * scores, 1) * targets).sum(1)

    return float(minimize_scalar(cross_entropy, bounds=(0.1, 30)).x)
