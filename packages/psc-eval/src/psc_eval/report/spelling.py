"""Labels and settings as a reader would write them, and not as Python or JSON does."""

import json
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from psc_core.internal import Row


def spelt(value: Any) -> str:
    """Return a value as text, such as `true`, `0.25`, `a, b` or `k: 3; seed: 0`."""
    if isinstance(value, bool):
        return "true" if value else "false"
    if value is None:
        return "none"
    if isinstance(value, float):
        return f"{value:z.12g}"
    if isinstance(value, dict):
        return "; ".join(_entries(value, ""))
    if isinstance(value, list):
        return ", ".join(map(_item, value))
    return str(value)


def spelt_label(value: Any) -> str:
    """Return a label's value as text. A list or a mapping was stored as JSON."""
    if isinstance(value, str) and value.startswith(("[", "{")):
        with suppress(ValueError, RecursionError):
            return spelt(json.loads(value)) or "none"
    if isinstance(value, float) and not value.is_integer():
        return f"{value:g}"
    return spelt(value)


def spelt_unit(text: str) -> str:
    """Return a unit's text for a table, where a call in JSON becomes `calls rm (file: a.txt)`."""
    with suppress(ValueError, RecursionError):
        call = json.loads(text.strip().removeprefix("<tool_call>").removesuffix("</tool_call>"))
        match call:
            case {"name": str(name), "arguments": arguments} | {
                "name": str(name),
                "parameters": arguments,
            }:
                words = spelt(arguments)
                return f"calls {name} ({words})" if words else f"calls {name}"
    return text


def _entries(mapping: Row, prefix: str) -> Iterator[str]:
    """Yield `name: value` for each entry that has a value. A nested name has dots."""
    for name, value in mapping.items():
        if isinstance(value, dict):
            yield from _entries(value, f"{prefix}{name}.")
        elif value not in (None, "", []):
            yield f"{prefix}{name}: {spelt(value)}"


def _item(value: Any) -> str:
    return f"({spelt(value)})" if isinstance(value, dict | list) else spelt(value)
