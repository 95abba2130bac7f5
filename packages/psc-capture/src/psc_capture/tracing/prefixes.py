"""Finds what texts have in common, so that a forward pass over it is made once."""

from __future__ import annotations

from itertools import pairwise


def covering_texts(texts: list[list[int]]) -> list[int]:
    """For each text, the index of a text that begins with it and that no other goes on from."""
    covering = list(range(len(texts)))
    # In descending order, a text comes straight after one that begins with it, if any does.
    descending = sorted(covering, key=lambda index: (texts[index], index), reverse=True)
    for previous, index in pairwise(descending):
        if texts[previous][: len(texts[index])] == texts[index]:
            covering[index] = covering[previous]
    return covering


def common_length(first: list[int], second: list[int]) -> int:
    """How many tokens two texts start with in common.

    This repeats psc-core's `shared_length`, since the code that is sent to NDIF cannot import that.
    """
    low, high = 0, min(len(first), len(second))
    while low < high:
        middle = (low + high + 1) // 2
        if first[low:middle] == second[low:middle]:
            low = middle
        else:
            high = middle - 1
    return low
