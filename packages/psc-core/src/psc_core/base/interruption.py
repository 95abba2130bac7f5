"""Lets another thread end long work between two of its steps."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from threading import Event

_requested: ContextVar[Event | None] = ContextVar("interruption", default=None)


class WorkInterruptedError(Exception):
    """Ends work whose interruption was requested."""


@contextmanager
def interruptible(requested: Event) -> Iterator[None]:
    """Wrap work that is to end at its next `check_interruption` once the event is set."""
    token = _requested.set(requested)
    try:
        yield
    finally:
        _requested.reset(token)


def check_interruption() -> None:
    """Raise if the running work is to end. Call it where nothing is left half done."""
    requested = _requested.get()
    if requested is not None and requested.is_set():
        raise WorkInterruptedError
