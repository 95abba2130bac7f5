"""Collects what some work consulted besides its settings, so that a change can be noticed."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, Literal, NamedTuple

Kind = Literal["path", "plugin", "hub", "remote"]


class Dependency(NamedTuple):
    """A file or folder, a plugin, a file of a model on the hub, or remote data that may change."""

    kind: Kind
    name: str
    details: tuple[Any, ...]
    """For the hub, the arguments that `hub_file` took after the model's name."""


_collected: ContextVar[set[Dependency] | None] = ContextVar("dependencies", default=None)


@contextmanager
def collecting_dependencies() -> Iterator[set[Dependency]]:
    """Give a set, which `depends_on` fills until the block ends."""
    dependencies: set[Dependency] = set()
    token = _collected.set(dependencies)
    try:
        yield dependencies
    finally:
        _collected.reset(token)


def depends_on(kind: Kind, name: str, *details: str | None) -> None:
    """Say that the running code consults this. It has no effect while nobody is collecting."""
    dependencies = _collected.get()
    if dependencies is not None:
        dependencies.add(Dependency(kind, name, details))
