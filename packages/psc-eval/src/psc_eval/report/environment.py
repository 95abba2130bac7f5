"""The Jinja templates of the page and of a notebook's cells, with their filters."""

import json
import re
from collections.abc import Iterator
from functools import cache
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from jinja2.utils import htmlsafe_json_dumps
from markupsafe import Markup, escape

from psc_core.internal import Row
from psc_core.kit import printable
from psc_eval.report.wording import number


def render(template: str, **context: Any) -> str:
    return _environment().get_template(template).render(**context)


def cell(value: Any) -> str:
    """Format a value for a table."""
    if isinstance(value, int):
        return f"{value:,}"
    if value is None or isinstance(value, float):
        return number(value)
    return printable(str(value))


def as_json(value: Any) -> str:
    """Return JSON that is safe inside a script element."""
    return htmlsafe_json_dumps(value, ensure_ascii=False, separators=(",", ":"))


@cache
def _environment() -> Environment:
    environment = Environment(
        loader=PackageLoader("psc_eval.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=lambda value: printable(value) if type(value) is str else value,
    )
    environment.filters.update(cell=cell, prose=_prose, as_json=as_json, settings=_settings)
    return environment


def _prose(text: str) -> Markup:
    """Escape a text, and set what stands in backticks as code."""
    return Markup(re.sub(r"`([^`]+)`", r"<code>\1</code>", str(escape(printable(text)))))


def _settings(settings: Row) -> str:
    return "; ".join(_spelt_settings(settings, ""))


def _spelt_settings(settings: Row, prefix: str) -> Iterator[str]:
    """Yield `name: value` for each setting that has a value. A nested name has dots."""
    for name, value in settings.items():
        if isinstance(value, dict):
            yield from _spelt_settings(value, f"{prefix}{name}.")
        elif value not in (None, "", []):
            yield f"{prefix}{name}: {_spelt_value(value)}"


def _spelt_value(value: Any) -> str:
    if isinstance(value, dict):
        return f"({_settings(value)})"
    if isinstance(value, list):
        return ", ".join(map(_spelt_value, value))
    return value if isinstance(value, str) else json.dumps(value)
