"""Finds a label by the name that a user or a plugin calls it."""

from collections.abc import Collection
from typing import Any

from psc_core import internal, kit


def find_label(name: str, labels: Collection[str]) -> str | None:
    """Return the label that a user means by a name, with or without psc's `label_` prefix."""
    by_spelling = {internal.label_spelling(label): label for label in labels}
    name = internal.label_spelling(name).lower()
    for spelling in (name, f"label_{name}", name.removeprefix("label_")):
        if spelling in by_spelling:
            return by_spelling[spelling]
    return None


def require_label(name: str, labels: Collection[str], other_choices: Collection[str] = ()) -> str:
    label = find_label(name, labels)
    if label is None:
        raise kit.unknown("label", name.lower(), [*labels, *other_choices])
    return label


class LabelsByName(dict[str, Any]):
    """A document's labels, which are also found under the names that the user gave them."""

    def __missing__(self, name: str) -> Any:
        return self[require_label(name, self)]
