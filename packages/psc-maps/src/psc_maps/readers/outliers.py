"""Keeps a few huge values of a numeric target from deciding a fit that is judged by ranks."""

import numpy as np

_EXTREME_SHARE = 0.02


def without_outliers(targets: np.ndarray, is_training: np.ndarray) -> np.ndarray:
    """Return `[examples, 1]` targets, clipped if the most extreme hold most of the variance.

    The limits lie as far again outside the middle four fifths of the training targets.
    """
    training = targets[is_training, 0]
    squares = np.sort(np.square(training - training.mean()))
    extremes = squares[-max(1, round(_EXTREME_SHARE * len(squares))) :]
    low, high = np.quantile(training, [0.1, 0.9])
    if extremes.sum() <= squares.sum() / 2 or low == high:
        return targets
    return targets.clip(low - (high - low), high + (high - low))
