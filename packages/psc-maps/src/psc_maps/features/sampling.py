"""Thins out the rows of a split, where a fit needs only some of them."""

import math
from collections.abc import Sequence

import numpy as np

from psc_core.kit import digest


def draw_by_id(rows: np.ndarray, ids: Sequence[str], limit: int | None) -> np.ndarray:
    """Return at most `limit` of the rows, in order. They are drawn by a hash of `ids[row]`."""
    if not limit:
        return rows
    drawn = sorted(rows, key=lambda row: digest(ids[row]))
    return np.sort(drawn[:limit])


def subsample_evenly(rows: np.ndarray, limit: int) -> np.ndarray:
    """Return at most `limit` of the rows, at equal distances."""
    stride = max(1, math.ceil(len(rows) / limit))
    return rows[::stride]
