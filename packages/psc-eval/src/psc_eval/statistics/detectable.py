"""The smallest true gain that so much data would show four times in five.

The spread of an observed difference is not enough to tell. A fit that gives the activations no
weight equals its control, so their difference has no spread, however few the examples. But a true
gain would make the two disagree. Each function here models the variance that this would bring, for
a method that knows all that its control knows and something independent besides.

`multiple` is always the number of standard errors that a gain must reach.
"""

import numpy as np
from scipy import special

from psc_eval.statistics.bootstrap import membership

_POWER = 0.8
_SHARES_OF_HEADROOM = np.geomspace(1e-4, 1, 400)
_NEARLY_ONE = 1 - 1e-9
_RANKS_COST = 1.2
"""The variance of a difference of rank correlations, as a multiple of that of linear ones.

It is set by simulation."""


def errors_needed(groups: int, widening: float) -> float:
    """Return how many standard errors a gain must be for its interval to clear 0 that often."""
    half_width = widening * np.sqrt(groups / (groups - 1)) * special.stdtrit(groups - 1, 0.975)
    return float(half_width + special.stdtrit(groups - 1, _POWER))


def cautious_level(resampled: np.ndarray) -> tuple[float, bool]:
    """Return a control's level less one standard error, and whether it is a flat forecast.

    A gain over a weaker control is harder to show, and this one may look good by luck.
    """
    error = float(np.nanstd(resampled))
    return resampled[0] - error, error < 1e-6


def clustering(truths: np.ndarray, strata: np.ndarray, groups: np.ndarray) -> float:
    """Return how many examples tell as much as one independent one, since a group's truths agree.

    `truths` is `[examples, columns]`, and only their differences within strata count.
    """
    sizes = np.bincount(strata)
    means = membership(strata, len(sizes)) @ truths / sizes[:, None]
    residuals = truths - means[strata]
    by_group = membership(groups, groups.max() + 1) @ residuals
    return max(1.0, np.square(by_group).sum() / max(np.square(residuals).sum(), 1e-12))


def gain_in_mean(spread: float, error: float, multiple: float) -> float:
    """Model a gain in a mean, as some of the examples each gaining one standard deviation.

    `spread` is that standard deviation, and `error` is the standard error of the mean.
    """
    if not (spread > 0 and error > 0):
        return 0.0
    examples = (spread / error) ** 2
    return spread * multiple**2 / (examples + multiple**2)


def gain_in_squared_error(variance: float, examples: float, multiple: float) -> float:
    """Model a gain over a control whose errors are normal with this variance.

    If a method explains g of that variance, the difference of the two squared errors has the mean
    g and the variance 4 * g * variance - 2 * g**2.
    """
    return float(4 * variance * multiple**2 / (examples + 2 * multiple**2))


def gain_in_auroc(level: float, is_flat: bool, information: float, multiple: float) -> float:
    """Model a gain over a control with this AUROC, for scores that are normal in either class.

    `information` is 1 / (1 / positives + 1 / negatives). A flat control has no variance itself.
    """
    control, better = _levels(level, chance=0.5)
    low, high = special.ndtri(control), special.ndtri(better)
    variance = _both_below(high, high, 0.5) - better**2
    if not is_flat:
        variance += _both_below(low, low, 0.5) - control**2
        variance -= 2 * (_both_below(low, high, low / high / 2) - control * better)
    return _first_shown(better - control, variance / information, multiple)


def gain_in_correlation(level: float, is_flat: bool, examples: float, multiple: float) -> float:
    """Model a gain over a control with this rank correlation, by Pearson and Filon's formula."""
    control, better = _levels(level, chance=0.0)
    variance = (1 - better**2) ** 2
    if not is_flat:
        mutual = control / better
        unexplained = 1 - control**2 - better**2
        covariance = mutual * unexplained - control * better * (unexplained - mutual**2) / 2
        variance += (1 - control**2) ** 2 - 2 * covariance
    return _first_shown(better - control, _RANKS_COST * variance / examples, multiple)


def gain_in_accuracy(level: float, chance: float, examples: float, multiple: float) -> float:
    """Model a gain over a control with this accuracy, from how often just one of them is right."""
    # The model is that of two equal classes, whose errors are scaled to these classes' errors.
    scale = 2 * (1 - chance)
    control, better = _levels(1 - (1 - level) / scale, chance=0.5)
    low, high = special.ndtri(control), special.ndtri(better)
    disagreement = scale * (control + better - 2 * _both_below(low, high, low / high))
    gains = scale * (better - control)
    return _first_shown(gains, (disagreement - gains**2) / examples, multiple)


def _levels(level: float, chance: float) -> tuple[float, np.ndarray]:
    """Return a control's level, kept between chance and 1, and the better levels to try."""
    control = min(max(level, chance + 1e-6), 1 - 1e-4)
    return control, control + (_NEARLY_ONE - control) * _SHARES_OF_HEADROOM


def _first_shown(gains: np.ndarray, variances: np.ndarray, multiple: float) -> float:
    """Return the least gain that is large enough, or else what the largest would have to be."""
    needed = multiple * np.sqrt(np.maximum(variances, 0))
    too_small = np.flatnonzero(gains < needed)
    return float(needed[too_small[-1]]) if len(too_small) else float(gains[0])


def _both_below(
    a: float | np.ndarray, b: float | np.ndarray, correlation: float | np.ndarray
) -> np.ndarray:
    """Return the chance that two standard normals lie below these positive values (Owen, 1956)."""
    root = np.sqrt(1 - correlation**2)
    return (
        (special.ndtr(a) + special.ndtr(b)) / 2
        - special.owens_t(a, (b - correlation * a) / (a * root))
        - special.owens_t(b, (a - correlation * b) / (b * root))
    )
