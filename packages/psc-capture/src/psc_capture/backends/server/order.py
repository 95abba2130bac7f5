"""The order in which prompts are sent, so that a server computes each shared prefix once."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from psc_core.internal import shared_length

MIN_SHARED_PREFIX = 64
"""A shorter prefix costs less to compute again than to wait for."""


class QueuedPrompt(NamedTuple):
    """One prompt's place in the order."""

    request: int
    """The prompt's index among those that were given."""
    leads: bool
    """Whether it brings a long prefix that the next prompts share, and so is read ahead of them."""
    follows: bool
    """Whether it shares a long prefix with the latest prompt that leads, which may be itself."""


def sending_order(prompts: Sequence[list[int]]) -> Iterator[QueuedPrompt]:
    """Put prompts that start alike side by side, with each one after those that extend it."""
    order = sorted(range(len(prompts)), key=prompts.__getitem__, reverse=True)
    cached = 0  # How many tokens the prompt shares with the latest that leads.
    for place, index in enumerate(order):
        next_prompt = prompts[order[place + 1]] if place + 1 < len(order) else []
        shared_with_next = shared_length(prompts[index], next_prompt)
        leads = shared_with_next - cached >= MIN_SHARED_PREFIX
        if leads:
            cached = len(prompts[index])
        yield QueuedPrompt(index, leads, follows=cached >= MIN_SHARED_PREFIX)
        cached = min(cached, shared_with_next)
