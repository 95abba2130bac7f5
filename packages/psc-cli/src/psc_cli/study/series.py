"""Spells out a series of decoders, such as `cheat = { each.k = [1, 2, 3] }`."""

from collections.abc import Iterator, Mapping
from typing import Any

from psc_core import PscError

_Table = dict[str, Any]


def expand_series(decoders: Mapping[str, _Table], place: str) -> dict[str, _Table]:
    """Return a study's decoders with a decoder `LABEL-VALUE` for each value of a series.

    An error starts with `place`.
    """
    expanded = {}
    for label, table in decoders.items():
        members = _members(label, table, place) if "each" in table else [(label, table)]
        for name, member in members:
            if name in expanded:
                raise PscError(f"{place} has two decoders called {name}. Take one out.")
            expanded[name] = member
    return expanded


def _members(label: str, table: _Table, place: str) -> Iterator[tuple[str, _Table]]:
    shared: _Table = {"decoder": label} | table
    series = shared.pop("each")
    options = shared.pop("options", {})
    if not _is_one_list(series) or not isinstance(options, dict):
        raise PscError(
            f"{place}: decoders.{label}.each must list the values of one option, as in "
            "each.k = [1, 2, 3]. Any other options go into a table `options`."
        )
    [(option, values)] = series.items()
    for value in values:
        yield f"{label}-{value}", shared | {"options": options | {option: value}}


def _is_one_list(series: object) -> bool:
    if not isinstance(series, dict) or len(series) != 1:
        return False
    [values] = series.values()
    return isinstance(values, list) and len(values) > 0
