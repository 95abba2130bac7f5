"""A target's values, read as classes or as a number."""

import math
import re
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

from psc_core import PscError, kit

_LIKE_A_NUMBER = re.compile(r"[-+$\u20ac\u00a3]?\d[\d.,\s]*%?")


@dataclass(frozen=True)
class Truths:
    values: list[float]
    """Each is a number or the index of a class. A missing one is NaN."""
    classes: list[str]
    """Empty for a number."""
    remarks: list[str]
    """How the values were read, for the user."""


def encode(target: str, values: Sequence[Any], read_as: str | None, positive: str | None) -> Truths:
    """Read the values as `--as` and `--positive` ask."""
    if any(isinstance(value, list | dict) for value in values):
        raise PscError(f"The label {target!r} holds lists. A target is a class or a number.")
    spellings = [kit.label_spelling(value) for value in values]
    label = kit.LabelClasses(Counter(spellings), keep_words=read_as == "classes")
    names = [label.name(spelling) for spelling in spellings]
    counts = Counter(name for name in names if name is not None)
    _require_two_values(target, counts, len(values))
    remarks = []
    if label.missing:
        words = " and ".join(map(repr, sorted(label.missing)))
        remarks.append(f"In {target!r}, {words} is read as a missing value.")

    numbers = {name: number for name in counts if (number := _finite(name)) is not None}
    if read_as == "number" or not (read_as or positive):
        _require_plain(target, counts.keys() - numbers.keys(), counts, read_as == "number")
        if len(numbers) == len(counts) and (read_as or len(counts) > 2):
            return Truths(_looked_up(names, numbers), [], remarks)

    order = sorted(counts, key=lambda name: (numbers.get(name, math.inf), name.casefold(), name))
    remarks.insert(0, _listing(order, label))
    if positive is not None:
        chosen = _class_called(positive, order, target)
        others = [name for name in order if name != chosen]
        negative = others[0] if len(others) == 1 else f"not {chosen}"
        indices = {name: float(name == chosen) for name in order}
        return Truths(_looked_up(names, indices), [negative, chosen], remarks)
    if len(order) > kit.MOST_CLASSES:
        raise PscError(
            f"{target!r} has {len(order):,} classes, and {kit.MOST_CLASSES} is the most."
        )
    indices = {name: float(index) for index, name in enumerate(order)}
    return Truths(_looked_up(names, indices), order, remarks)


def _looked_up(names: Sequence[str | None], numbers: dict[str, float]) -> list[float]:
    return [math.nan if name is None else numbers[name] for name in names]


def _require_two_values(target: str, counts: Counter[str], total: int) -> None:
    if len(counts) >= 2:
        return
    held, present = "no value", "none has one"
    if counts:
        held, present = "a single value", f"{counts.total():,} are {next(iter(counts))!r}"
    raise PscError(
        f"{target!r} has {held}, so there is nothing to forecast. Of {total:,} examples, "
        f"{present}, and {total - counts.total():,} are missing."
    )


def _class_called(positive: str, order: Sequence[str], target: str) -> str:
    for name in order:
        if kit.label_key(name) == kit.label_key(positive):
            return name
    raise kit.unknown(f"class of {target}:", positive, order[: kit.MOST_CLASSES])


def _listing(order: Sequence[str], label: kit.LabelClasses) -> str:
    entries = []
    for name in order[: kit.MOST_CLASSES]:
        spellings = label.spellings[name]
        entry = f"{name[:40]!r} {spellings.total():,}"
        if len(spellings) > 1:
            others = [repr(spelling[:40]) for spelling in sorted(spellings) if spelling != name]
            entry += f" (also spelt {', '.join(others[:4])})"
        entries.append(entry)
    if len(order) > kit.MOST_CLASSES:
        entries.append(f"and {len(order) - kit.MOST_CLASSES:,} more")
    return f"The classes, with their counts of examples, are {', '.join(entries)}."


def _finite(name: str) -> float | None:
    try:
        number = float(kit.label_key(name))
    except ValueError:
        return None
    return number if math.isfinite(number) else None


def _require_plain(target: str, odd: Collection[str], every: Collection[str], asked: bool) -> None:
    """A decimal comma or a stray word must not turn a column of numbers into classes unseen."""
    like = sum(bool(_LIKE_A_NUMBER.fullmatch(text)) for text in every)
    if odd and (asked or 2 * like > len(every)):
        raise PscError(
            f"{target!r} holds numbers, but also {min(odd)[:40]!r}. Write numbers plainly, with a "
            "decimal point, and leave unknown ones empty. If these are classes, say --as classes."
        )
