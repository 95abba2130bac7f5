"""Thins out the rows of a split, where a fit needs only some of them."""

import math

import numpy as np


def subsample_evenly(rows: np.ndarray, limit: int) -> np.ndarray:
    """Return at most `limit` of the rows, at equal distances."""
    stride = max(1, math.ceil(len(rows) / limit))
    return rows[::stride]
