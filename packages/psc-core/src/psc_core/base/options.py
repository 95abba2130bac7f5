"""Reads `-O key=value` options, and converts a value to the type that is declared for it."""

from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from typing import Any

from psc_core.base.errors import PscError


def typed(value: Any, hint: Any, what: str) -> Any:
    """Return `value` converted to the type `hint`, or raise an error that starts with `what`."""
    from pydantic import ValidationError  # Too slow for `--help`.

    adapter = _list_adapter(_ByIdentity(hint))
    try:
        [converted] = adapter.validate_python([value])
    except ValidationError as error:
        fault = error.errors()[0]["msg"].replace("Input should be", "is not")
        raise PscError(f"{what}: {value!r:.80} {fault}.") from None
    return converted


class _ByIdentity:
    """A type as a cache's key. Equality will not do: `int | str` equals `str | int`."""

    def __init__(self, hint: Any) -> None:
        self.hint = hint

    def __hash__(self) -> int:
        return id(self.hint)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _ByIdentity) and other.hint is self.hint


@lru_cache(maxsize=1024)
def _list_adapter(key: _ByIdentity) -> Any:
    """Return the validator of a list, since pydantic configures none for a bare dataclass."""
    from pydantic import ConfigDict, TypeAdapter

    hint = key.hint
    return TypeAdapter(list[hint], config=ConfigDict(coerce_numbers_to_str=True))  # type: ignore[valid-type]


def as_tuple(value: Any) -> tuple[Any, ...]:
    """Return the items of a collection. A single value, such as a string, is the only item."""
    if isinstance(value, Iterable) and not isinstance(value, str):
        return tuple(value)
    return (value,)


def as_options(pairs: Iterable[str] | str) -> dict[str, str]:
    """Return the options that texts of the form `key=value` give."""
    options = {}
    for pair in as_tuple(pairs):
        key, equals, value = str(pair).partition("=")
        if not equals:
            raise PscError(f"The option {key!r} is not of the form key=value.")
        options[key] = value
    return options


def options_by_name(
    options: Mapping[str, Any] | None, names: Sequence[str], kind: str
) -> dict[str, dict[str, Any]]:
    """Sort options by the scorer or reader that they are for.

    An option is a key such as `rubric.model`, or stands in a mapping under that name. If there is
    only one of `names`, a bare key is its option too.
    """
    by_name: dict[str, dict[str, Any]] = {}
    for key, value in (options or {}).items():
        if isinstance(value, Mapping):
            by_name.setdefault(key, {}).update(value)
            continue
        name, _, option = key.rpartition(".")
        if not name and len(names) != 1:
            raise PscError(f"Say whose option it is: -O {kind.upper()}.{key}={value}")
        by_name.setdefault(name or names[0], {})[option] = value
    return by_name
