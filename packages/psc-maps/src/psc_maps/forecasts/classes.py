"""A target's values, read as classes or as a number."""

import math
import re
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

from psc_core import PscError, internal, kit

_LIKE_A_NUMBER = re.compile(r"[-+$\u20ac\u00a3]?\d[\d.,\s]*%?")


@dataclass(frozen=True)
class Truths:
    """A target's value for each example, as ridge takes it."""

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
    spellings = [internal.label_spelling(value) for value in values]
    label = internal.LabelClasses(Counter(spellings), keep_words=read_as == "classes")
    names = [label.name(spelling) for spelling in spellings]
    counts = Counter(name for name in names if name is not None)
    _require_two_values(target, counts, len(values))
    remarks = []
    if label.missing:
        words = " and ".join(map(repr, sorted(label.missing)))
        remarks.append(f"In {target!r}, {words} is read as a missing value.")

    numbers = _finite_numbers(counts)
    is_number = read_as == "number"
    if is_number:
        _require_numbers(target, counts, numbers)
    elif not read_as and not positive:
        if _mostly_like_numbers(counts):
            _require_numbers(target, counts, numbers)
        # Two numbers, such as 0 and 1, are two classes.
        is_number = len(numbers) == len(counts) and len(counts) > 2
    if is_number:
        return Truths(_looked_up(names, numbers), [], remarks)

    order = sorted(counts, key=lambda name: (numbers.get(name, math.inf), name.casefold(), name))
    remarks.insert(0, _describe_classes(order, label))
    if positive is not None:
        chosen = _class_called(positive, order, target)
        others = [name for name in order if name != chosen]
        negative = others[0] if len(others) == 1 else f"not {chosen}"
        indices = {name: float(name == chosen) for name in order}
        return Truths(_looked_up(names, indices), [negative, chosen], remarks)
    if len(order) > internal.MOST_CLASSES:
        raise PscError(
            f"{target!r} has {len(order):,} classes, and {internal.MOST_CLASSES} is the most."
        )
    indices = {name: float(index) for index, name in enumerate(order)}
    return Truths(_looked_up(names, indices), order, remarks)


def _looked_up(names: Sequence[str | None], numbers: dict[str, float]) -> list[float]:
    return [math.nan if name is None else numbers[name] for name in names]


def _require_two_values(target: str, counts: Counter[str], total: int) -> None:
    if len(counts) >= 2:
        return
    if counts:
        fault = "a single value"
        present = f"{counts.total():,} are {next(iter(counts))!r}"
    else:
        fault = "no value"
        present = "none has one"
    raise PscError(
        f"{target!r} has {fault}, so there is nothing to forecast. Of {total:,} examples, "
        f"{present}, and {total - counts.total():,} are missing."
    )


def _require_numbers(target: str, names: Collection[str], numbers: Collection[str]) -> None:
    not_numbers = set(names) - set(numbers)
    if not_numbers:
        raise PscError(
            f"{target!r} holds numbers, but also {min(not_numbers)[:40]!r}. Write numbers "
            "plainly, with a decimal point, and leave unknown ones empty. If these are "
            "classes, say --as classes."
        )


def _class_called(positive: str, order: Sequence[str], target: str) -> str:
    for name in order:
        if internal.label_key(name) == internal.label_key(positive):
            return name
    raise kit.unknown(f"class of {target}:", positive, order[: internal.MOST_CLASSES])


def _describe_classes(order: Sequence[str], label: internal.LabelClasses) -> str:
    entries = []
    for name in order[: internal.MOST_CLASSES]:
        spellings = label.spellings[name]
        entry = f"{name[:40]!r} {spellings.total():,}"
        if len(spellings) > 1:
            others = [repr(spelling[:40]) for spelling in sorted(spellings) if spelling != name]
            entry += f" (also spelt {', '.join(others[:4])})"
        entries.append(entry)
    if len(order) > internal.MOST_CLASSES:
        entries.append(f"and {len(order) - internal.MOST_CLASSES:,} more")
    return f"The classes, with their counts of examples, are {', '.join(entries)}."


def _finite_numbers(names: Collection[str]) -> dict[str, float]:
    """Return the value of each name that is a finite number."""
    numbers = {}
    for name in names:
        try:
            number = float(internal.label_key(name))
        except ValueError:
            continue
        if math.isfinite(number):
            numbers[name] = number
    return numbers


def _mostly_like_numbers(names: Collection[str]) -> bool:
    """Return whether most names look like numbers, even if spelt as in `1,5` or `$3`."""
    like_numbers = [name for name in names if _LIKE_A_NUMBER.fullmatch(name)]
    return 2 * len(like_numbers) > len(names)
