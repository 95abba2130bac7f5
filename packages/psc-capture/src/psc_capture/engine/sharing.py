"""Finds what prompts have in common, so that it is prefilled once and its cache is kept once."""

from __future__ import annotations

from dataclasses import dataclass
from itertools import pairwise

from psc_capture.tracing.prefixes import common_length
from psc_capture.tracing.prompts import Prompt, last_position

MIN_SHARED_SCORES = 1024
"""A prefix repays being kept once if its length, times the rows that read it, is this much."""
_READER_COUNTS = (2, 4, 8, 16, 32, 64)


@dataclass(frozen=True)
class Entry:
    """A prompt, at its place in the order in which prompts are prefilled."""

    index: int
    """Its place among the prompts as they were given."""
    prompt: Prompt
    reused: int
    """How many of its first tokens the entry before it has prefilled."""
    shared: int
    """How many of its first tokens stay in the prompt cache. The rest move to its row's own."""

    @property
    def new_tokens(self) -> int:
        """How many of its tokens have to be prefilled."""
        return len(self.prompt["tokens"]) - self.reused


def reusable_length(prompt: Prompt) -> int:
    """How many tokens may come from another prompt: not the last, and none from a transplant on."""
    positions = [transplant["position"] for transplant in prompt["transplants"]]
    return min([last_position(prompt), *positions])


def arrange(prompts: list[Prompt], reusable: list[int], min_scores: int) -> list[Entry]:
    """Order the prompts so that each follows the one with which it has most in common.

    Only the first `reusable` tokens of each are compared. See `MIN_SHARED_SCORES` for `min_scores`.
    """
    openings = [prompt["tokens"][:count] for prompt, count in zip(prompts, reusable, strict=True)]
    order = sorted(range(len(prompts)), key=openings.__getitem__)
    overlaps = [
        common_length(openings[before], openings[after]) for before, after in pairwise(order)
    ]
    shared = _shared_lengths(overlaps, min_scores)
    return [
        Entry(index, prompts[index], reused, length)
        for index, reused, length in zip(order, [0, *overlaps], shared, strict=True)
    ]


def _shared_lengths(overlaps: list[int], min_scores: int) -> list[int]:
    """For each sorted prompt, the longest prefix that enough of its neighbours have too."""
    shared = [0] * (len(overlaps) + 1)
    for readers in _READER_COUNTS:
        for first in range(len(shared) - readers + 1):
            length = min(overlaps[first : first + readers - 1])
            if readers * length >= min_scores:
                for index in range(first, first + readers):
                    shared[index] = max(shared[index], length)
    return shared
