"""Lets another thread end long work between two of its steps."""

from collections.abc import Generator, Iterator
from contextlib import closing
from contextvars import ContextVar
from threading import Event
from typing import TypeVar

T = TypeVar("T")
_requested: ContextVar[Event | None] = ContextVar("interruption", default=None)


class _InterruptedError(Exception):
    """Ends work whose interruption was requested."""


def until_interrupted(steps: Generator[T], requested: Event) -> Iterator[T]:
    """Yield the steps until the event is set. One that is under way ends at its next check."""
    with closing(steps):
        while not requested.is_set():
            token = _requested.set(requested)
            try:
                step = next(steps)
            except (StopIteration, _InterruptedError):
                return
            finally:
                _requested.reset(token)
            yield step


def check_interruption() -> None:
    """Raise if the running work is to end. Call it where nothing is left half done."""
    requested = _requested.get()
    if requested is not None and requested.is_set():
        raise _InterruptedError
