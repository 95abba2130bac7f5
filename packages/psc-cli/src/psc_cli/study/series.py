"""Spells out a series, such as `cheat = { each.k = [1, 2, 3] }`, of decoders or of their fits."""

from collections.abc import Iterator, Mapping
from typing import Any

from psc_core import PscError

_Table = dict[str, Any]
_SETTINGS_OF_FIT = ("limit", "seed")
"""What a series under `[trained]` may vary, besides an option."""


def expand_series(
    trained: Mapping[str, _Table], decoders: Mapping[str, _Table], place: str
) -> tuple[dict[str, _Table], dict[str, _Table]]:
    """Return a study's fits and decoders, with one `LABEL-VALUE` for each value of a series.

    A decoder that names a series of fits stands for one decoder of each. An error starts with
    `place`.
    """
    fits: dict[str, _Table] = {}
    suffixes_of_fit = {}
    for label, table in trained.items():
        members = list(_members("trained", label, table, place))
        suffixes_of_fit[label] = [suffix for suffix, _ in members]
        for suffix, member in members:
            _add(fits, label + suffix, member, f"{place} has two fits")

    expanded: dict[str, _Table] = {}
    for label, table in decoders.items():
        fit = table.get("trained")
        for fit_suffix in suffixes_of_fit.get(str(fit), [""]):
            of_fit = {"decoder": label} | table | {"trained": f"{fit}{fit_suffix}"}
            for suffix, member in _members(
                "decoders", label, of_fit if fit_suffix else table, place
            ):
                _add(expanded, label + fit_suffix + suffix, member, f"{place} has two decoders")
    return fits, expanded


def _add(tables: dict[str, _Table], name: str, table: _Table, complaint: str) -> None:
    if name in tables:
        raise PscError(f"{complaint} called {name}. Take one out.")
    tables[name] = table


def _members(section: str, label: str, table: _Table, place: str) -> Iterator[tuple[str, _Table]]:
    """Yield what each member adds to the label, and its table. A plain table is its only member."""
    if "each" not in table:
        yield "", table
        return
    shared: _Table = {"decoder": label} | table
    series = shared.pop("each")
    options = shared.get("options", {})
    if not _is_one_list(series) or not isinstance(options, dict):
        raise PscError(
            f"{place}: {section}.{label}.each must list the values of one option, as in "
            "each.k = [1, 2, 3]. Any other options go into a table `options`."
        )
    [(key, values)] = series.items()
    for value in values:
        if section == "trained" and key in _SETTINGS_OF_FIT:
            yield f"-{value}", shared | {key: value}
        else:
            yield f"-{value}", shared | {"options": options | {key: value}}


def _is_one_list(series: object) -> bool:
    if not isinstance(series, dict) or len(series) != 1:
        return False
    [values] = series.values()
    return isinstance(values, list) and len(values) > 0
