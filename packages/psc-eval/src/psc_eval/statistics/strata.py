"""Strata: the sets of examples within which a forecast's metric makes its comparisons.

Strata are given as `[examples]` numbers that count up from 0.
"""

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

_LIKE_POSITIONS = 8
"""About how many boundaries of one fold are held to be equally far into their responses."""


def strata_of(*keys: ArrayLike) -> np.ndarray:
    """Number the examples so that two are alike if all their keys are. Missing values are alike."""
    strata = np.zeros(1, int)
    for key in keys:
        codes, values = pd.factorize(np.asarray(key), use_na_sentinel=False)
        strata = pd.factorize(strata * len(values) + codes)[0]
    return strata


def like_positions(folds: np.ndarray, units: np.ndarray, written: np.ndarray) -> np.ndarray:
    """Return strata of one fold, with as many units and about as many tokens written before."""
    coarse = strata_of(folds, units)
    earlier = pd.Series(written).groupby(coarse).rank(method="min", na_option="top") - 1
    return strata_of(coarse, earlier // _LIKE_POSITIONS)


def varies_within(truth: np.ndarray, strata: np.ndarray) -> np.ndarray:
    """Return the mask of the examples whose stratum has several truths. Only they can be ranked."""
    return pd.Series(truth).groupby(strata).transform("nunique").to_numpy() > 1
