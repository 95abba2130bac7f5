"""Finds out what a decoder has learnt from through the maps that it opens, if it does not say."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_collected: ContextVar[set[str] | None] = ContextVar("learnt prompts", default=None)


@contextmanager
def collecting_learnt_prompts() -> Iterator[set[str]]:
    """Give a set, which `report_learnt_prompts` fills until the block ends."""
    prompt_keys: set[str] = set()
    token = _collected.set(prompt_keys)
    try:
        yield prompt_keys
    finally:
        _collected.reset(token)


def report_learnt_prompts(prompt_keys: Iterable[str]) -> None:
    """Say that the running code has opened something that learnt from these prompts."""
    collected = _collected.get()
    if collected is not None:
        collected.update(prompt_keys)
