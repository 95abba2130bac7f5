"""What a piece of work consulted besides its settings, so that a change in it can be noticed."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

Dependency = tuple[str | None, ...]
"""`path` and a path; `plugin` and a name; or `hub` and the arguments of `hub_file`."""
_found: ContextVar[set[Dependency] | None] = ContextVar("dependencies", default=None)


@contextmanager
def collecting_dependencies() -> Iterator[set[Dependency]]:
    found: set[Dependency] = set()
    token = _found.set(found)
    try:
        yield found
    finally:
        _found.reset(token)


def depends_on(*dependency: str | None) -> None:
    if (found := _found.get()) is not None:
        found.add(dependency)
