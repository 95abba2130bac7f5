"""The one exception that users are meant to see."""

from collections.abc import Iterable
from difflib import get_close_matches


class PscError(Exception):
    """A fault in the input or the environment. The message says what to do next."""


def unknown(what: str, name: str, known: Iterable[str]) -> PscError:
    """The error for a misspelt name, with the nearest right one."""
    names = sorted(known)
    close = get_close_matches(name, names, n=1)
    hint = f" Did you mean {close[0]!r}?" if close else ""
    return PscError(f"Unknown {what} {name!r}.{hint} Choose from: {', '.join(names) or 'none'}.")


def not_installed(what: str, requirement: str) -> PscError:
    """The error for a feature whose package or extra, such as `psc-maps[sonar]`, is missing."""
    return PscError(
        f"{what} needs {requirement}, which is not installed. In a clone of psc, run:\n"
        f"uv pip install './packages/{requirement}'"
    )


def first_line(error: BaseException) -> str:
    """The gist of a library's exception, short enough to quote in one of ours."""
    lines = str(error).strip().splitlines()
    return lines[0][:300] if lines else type(error).__name__
