"""Labels and settings as a reader would write them, and not as Python or JSON does."""

import json
from contextlib import suppress
from typing import Any

from psc_core.internal import Row, spelt

_LONGEST_SETTING = 200
_LARGE_LABEL = 100_000
"""From here on, six digits would leave out a label's decimals, or need an exponent."""


def spelt_settings(settings: Row) -> str:
    """Return the settings that have a value, such as `k: 3; model.name: gpt2`."""
    return spelt(_with_values(settings), _scalar_text)


def spelt_label(value: Any) -> str:
    """Return a label's value as text. A list or a mapping was stored as JSON."""
    if isinstance(value, str) and value.startswith(("[", "{")):
        with suppress(ValueError, RecursionError):
            return spelt(json.loads(value), _scalar_text) or "none"
    if isinstance(value, float) and abs(value) < _LARGE_LABEL:
        return f"{value:zg}"
    return spelt(value, _scalar_text)


def spelt_unit(text: str) -> str:
    """Return a unit's text for a table, where a call in JSON becomes `calls rm (file: a.txt)`."""
    with suppress(ValueError, RecursionError):
        call = json.loads(text.strip().removeprefix("<tool_call>").removesuffix("</tool_call>"))
        match call:
            case {"name": str(name), "arguments": arguments} | {
                "name": str(name),
                "parameters": arguments,
            }:
                words = spelt(arguments, _scalar_text)
                return f"calls {name} ({words})" if words else f"calls {name}"
    return text


def _scalar_text(value: Any) -> str:
    if isinstance(value, bool):
        return "true" if value else "false"
    if isinstance(value, float):
        return f"{value:z.15g}"
    return "none" if value is None else str(value)


def _with_values(settings: Row) -> Row:
    """Leave out the empty settings. Of a chat template, which is a program, give the length."""
    kept = {}
    for name, value in settings.items():
        if isinstance(value, dict):
            value = _with_values(value)
        elif name == "chat_template" and len(value or "") > _LONGEST_SETTING:
            value = f"one of {len(value):,} characters"
        if value not in (None, "", [], {}):
            kept[name] = value
    return kept
