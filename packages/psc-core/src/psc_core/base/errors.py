"""The one exception that users are meant to see."""

from collections.abc import Iterable
from difflib import get_close_matches


class PscError(Exception):
    """A fault in the input or the environment. The message says what to do next."""


def unknown(what: str, name: str, known: Iterable[str]) -> PscError:
    """Return the error for a misspelt name, with the nearest right one."""
    names = sorted(set(known))
    close = get_close_matches(name, names, n=1)
    hint = f" Did you mean {close[0]!r}?" if close else ""
    return PscError(f"Unknown {what} {name!r}.{hint} Choose from: {', '.join(names) or 'none'}.")


def first_line(error: BaseException) -> str:
    """Return the gist of a library's exception, short enough to quote in one of ours."""
    lines = str(error).strip().splitlines()
    return lines[0][:300] if lines else type(error).__name__


def damaged(file: object, cause: BaseException | str) -> PscError:
    """Return the error for a file of ours that cannot be read."""
    reason = cause if isinstance(cause, str) else first_line(cause)
    return PscError(
        f"{file} is damaged: {reason.rstrip('.')}.\n"
        "Restore it, or delete it and run the command that made it again."
    )
