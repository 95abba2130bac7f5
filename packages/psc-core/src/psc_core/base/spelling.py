"""Lists and mappings as a reader would write them, and not as Python or JSON does."""

from collections.abc import Callable, Iterator
from typing import Any


def spelt(value: Any, scalar_text: Callable[[Any], str]) -> str:
    """Return a value as text, such as `a, b` or `k: 3; model.name: gpt2`.

    `scalar_text` spells whatever is neither a list nor a mapping.
    """
    if isinstance(value, dict):
        entries = [f"{name}: {spelt(entry, scalar_text)}" for name, entry in _flattened(value)]
        return "; ".join(entries)
    if isinstance(value, list | tuple):
        items = []
        for item in value:
            text = spelt(item, scalar_text)
            items.append(f"({text})" if isinstance(item, dict | list | tuple) else text)
        return ", ".join(items)
    return scalar_text(value)


def _flattened(mapping: dict[Any, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Yield a mapping's entries. The name of a nested one has dots."""
    for name, value in mapping.items():
        if isinstance(value, dict) and value:
            yield from _flattened(value, f"{prefix}{name}.")
        else:
            yield f"{prefix}{name}", value
