"""Finds how far two texts start alike, as the turns of one conversation do."""

from collections.abc import Sequence
from typing import Any


def shared_length(first: Sequence[Any], second: Sequence[Any]) -> int:
    """Return how many characters or tokens two sequences of one type have in common at the start.

    It compares slices, which is many times as fast as a loop over the elements.
    """
    low, high = 0, min(len(first), len(second))
    while low < high:
        middle = (low + high + 1) // 2
        if first[low:middle] == second[low:middle]:
            low = middle
        else:
            high = middle - 1
    return low
