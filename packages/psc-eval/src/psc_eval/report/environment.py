"""The Jinja templates of the page and of a notebook's cells, with their filters."""

import re
from functools import cache
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from jinja2.utils import htmlsafe_json_dumps
from markupsafe import Markup, escape

from psc_core.kit import printable
from psc_eval.report.wording import number

_NAME = re.compile(r"`([^`]+)`")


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
    environment.filters.update(cell=cell, prose=prose, quoted=quoted, as_json=as_json)
    return environment


def quoted(text: str) -> str:
    """Put quotation marks in place of backticks, for where a name cannot be set as code."""
    return _NAME.sub("\u201c\\1\u201d", text)


def prose(text: str) -> Markup:
    """Escape a text, and set what stands in backticks as code."""
    return Markup(_NAME.sub(r"<code>\1</code>", str(escape(printable(text)))))
