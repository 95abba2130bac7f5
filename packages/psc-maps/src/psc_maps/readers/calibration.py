"""Turns ridge's scores for classes into logits, by a rising straight line."""

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit, log_softmax, logit

_MIN_SLOPE = 0.01
_NEWTON_STEPS = 50
_FACTOR_RANGE = (0.1, 30)


def calibrate(
    scores: np.ndarray, targets: np.ndarray, weights: np.ndarray, classes: int
) -> tuple[float, float | np.ndarray]:
    """Return the slope and the offset, given scores of examples that their fit has not seen.

    The `targets` may be any probabilities. With more than two classes, each has its own offset.
    """
    weights = weights / weights.mean()
    if classes > 2:
        return _temperature_and_offsets(scores, targets, weights)
    if classes == 2:
        return _platt_scaling(scores[:, 0], targets[:, 0], weights)
    return 1.0, 0.0


def _platt_scaling(
    scores: np.ndarray, truths: np.ndarray, weights: np.ndarray
) -> tuple[float, float]:
    """Fit a logistic regression to Platt's softened truths, which keep its slope finite."""
    positives = weights @ truths
    negatives = len(truths) - positives
    softened = truths * (positives + 1) / (positives + 2) + (1 - truths) / (negatives + 2)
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


def _temperature_and_offsets(
    scores: np.ndarray, targets: np.ndarray, weights: np.ndarray
) -> tuple[float, np.ndarray]:
    """Return the factor on the scores, and each class's offset, with the least cross-entropy.

    Without offsets, a class that hardly occurs would take probability from all the others.
    """
    examples, classes = targets.shape
    # One more example of each class keeps the offset of an unseen class finite.
    softened = (examples * targets + 1) / (examples + classes)
    shares = weights / weights.sum()

    def cross_entropy_and_gradient(line: np.ndarray) -> tuple[float, np.ndarray]:
        log_probabilities = log_softmax(line[0] * scores + line[1:], 1)
        excess = np.exp(log_probabilities) - softened
        gradient = np.append(shares @ (excess * scores).sum(1), shares @ excess)
        return -shares @ (log_probabilities * softened).sum(1), gradient

    start = np.append(1.0, np.log(shares @ softened))
    bounds = [_FACTOR_RANGE, *[(None, None)] * classes]
    line = minimize(cross_entropy_and_gradient, start, jac=True, bounds=bounds, tol=1e-10).x
    return float(line[0]), line[1:]
