"""A user's labels: joined from her table to a store's examples, and read as classes or a number."""

import math
import re
from collections import Counter
from collections.abc import Collection, Sequence
from itertools import pairwise
from pathlib import Path
from typing import Any

from psc_core import PscError, Store, kit

MISSING = {"", "na", "n/a", "#n/a", "nan", "null"}
_LIKE_A_NUMBER = re.compile(r"[-+$\u20ac\u00a3]?\d[\d.,\s]*%?")
_MOST_CLASSES = 100
_KEYS = {"example": "example", "id": "document", "group": "group"}
"""The columns that a table may be keyed by, the first that it has, with the store's names."""


class _Key(kit.Record):
    key: str


class LabelTable:
    """The file of `--labels`."""

    def __init__(self, path: Path, store: Store) -> None:
        rows = list(kit.read_rows(path, *([name] for name in _KEYS)))
        self.key = key = next(name for name in _KEYS if name in rows[0][1])
        types = kit.Labels(path, _KEYS, ())
        for _, row in rows:
            types.learn(row)
        self.schema, self._rows = types.schema, dict[str, kit.Row]()
        for number, row in rows:
            if row.get(key) is None:
                raise PscError(f"{path}, row {number}, column {key!r} is empty.")
            name, own = kit.check_row(_Key, {"key": row[key]}, path, number).key, types.of(row)
            if self._rows.setdefault(name, own) != own:
                raise PscError(f"{path}, row {number}: the {key} {name!r} has other labels above.")
        column = _KEYS[key]
        self._held = set(store.rows([column])[column].to_pylist())
        matched = len(self._rows.keys() & set(map(self._name, self._held)))
        if not matched:
            raise PscError(
                f"None of the {len(self._rows):,} rows of {path} matches one of the "
                f"{len(self._held):,} {column}s of {store.path}. Its {key} is such as "
                f"{next(iter(self._rows))!r}, and the store's such as {min(self._held)!r}."
            )
        rest = f"{len(self._rows) - matched:,} of the {len(self._rows):,} rows of {path.name}"
        self.remarks = [f"{rest} match no example."] * (matched < len(self._rows))

    def _name(self, held: str) -> str:
        """A conversation's id stands for all its turns. That of a response is its alone."""
        name = held
        while self.key == "id" and name not in self._rows and "~" in name:
            name = name.rpartition("~")[0]
        return held if name in self._held else name

    def of(self, row: kit.Row) -> kit.Row:
        name = self._name(row[_KEYS[self.key]])
        return self._rows.get(name) or dict.fromkeys(self.schema.names)


def spelling(value: Any) -> str:
    """A class's name. It is the same for 1 and 1.0, and for True and TRUE."""
    if value is None:
        return ""
    text = str(int(value) if isinstance(value, float) and value.is_integer() else value).strip()
    return text.lower() if text.lower() in ("true", "false") else text


def encode(
    target: str, values: Sequence[Any], read_as: str | None, positive: str | None
) -> tuple[list[float], list[str]]:
    """Each value as a number or as the index of its class, or NaN; and the classes, if any."""
    if any(isinstance(value, list | dict) for value in values):
        raise PscError(f"The label {target!r} holds lists. A target is a class or a number.")
    missing = {""} if read_as == "classes" else MISSING
    texts = list(map(spelling, values))
    counts = Counter(text for text in texts if text.lower() not in missing)
    if len(counts) < 2:
        held = [f"{count:,} are {name!r}" for name, count in counts.items()]
        raise PscError(
            f"{target!r} has {'a single value' if counts else 'no value'}, so there is nothing to "
            f"forecast. Of {len(values):,} examples, {''.join(held) or 'none has one'}, and "
            f"{len(values) - counts.total():,} are missing."
        )
    numbers = {text: number for text in counts if (number := _finite(text)) is not None}
    if read_as == "number" or not (read_as or positive):
        _require_plain(target, counts.keys() - numbers.keys(), counts, read_as == "number")
        if len(numbers) == len(counts) and (read_as or len(counts) > 2):
            return [numbers.get(text, math.nan) for text in texts], []
    order = sorted(counts, key=lambda text: (numbers.get(text, math.inf), text.casefold()))
    for one, other in pairwise(order):
        if one.casefold() == other.casefold() and read_as != "classes":
            raise PscError(
                f"{target!r} holds both {one!r} and {other!r}. Spell them alike, or say "
                "--as classes if they differ."
            )
    if positive is not None:
        if (chosen := spelling(positive)) not in counts:
            raise kit.unknown(f"class of {target}:", chosen, order[:_MOST_CLASSES])
        others = [name for name in order if name != chosen]
        truths = [float(text == chosen) if text in counts else math.nan for text in texts]
        return truths, [f"not {chosen}" if others[1:] else others[0], chosen]
    if len(order) > _MOST_CLASSES:
        raise PscError(f"{target!r} has {len(order):,} classes, and {_MOST_CLASSES} is the most.")
    places = {name: float(index) for index, name in enumerate(order)}
    return [places.get(text, math.nan) for text in texts], order


def _finite(text: str) -> float | None:
    try:
        return float(text) if math.isfinite(float(text)) else None
    except ValueError:
        return None


def _require_plain(target: str, odd: Collection[str], every: Collection[str], asked: bool) -> None:
    """A decimal comma or a stray word must not turn a column of numbers into classes unseen."""
    like = sum(bool(_LIKE_A_NUMBER.fullmatch(text)) for text in every)
    if odd and (asked or 2 * like > len(every)):
        raise PscError(
            f"{target!r} holds numbers, but also {min(odd)[:40]!r}. Write numbers plainly, with a "
            "decimal point, and leave unknown ones empty. If these are classes, say --as classes."
        )
