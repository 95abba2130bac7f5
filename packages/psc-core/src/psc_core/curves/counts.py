"""The table of how often each outcome was drawn at each boundary of one response."""

import numpy as np
from numpy.typing import ArrayLike

from psc_core.base.errors import PscError


def as_counts(counts: ArrayLike) -> np.ndarray:
    """Return a table of counts as floats `[boundaries, outcomes]`, or say what is wrong with it."""
    try:
        table = np.array(counts, dtype=np.float64)
    except (TypeError, ValueError) as error:
        raise PscError(
            "The counts are not a table of numbers. Give a row for each boundary, with a count "
            "for every outcome."
        ) from error
    if table.ndim != 2:
        raise PscError(
            f"The counts have the shape {list(table.shape)}. Give them as [boundaries, outcomes]."
        )
    is_count = np.isfinite(table) & (table >= 0) & np.isclose(table, table.round(), rtol=0)
    if not is_count.all():
        boundary, outcome = np.argwhere(~is_count)[0]
        raise PscError(
            f"The count of outcome {outcome} at boundary {boundary} is {table[boundary, outcome]:g}"
            ". Give whole numbers of rollouts, 0 or more, and not their shares."
        )
    return table.round()
