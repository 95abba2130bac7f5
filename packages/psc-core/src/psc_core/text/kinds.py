"""The kind of a unit: a document's first, a heading, or body text."""

import regex

from psc_core.text.scripts import words_of

_HEADING = regex.compile(
    r"""
      \#.*                           # A heading of Markdown.
    | \*\*[^*]+\*\*:?                # A line in bold.
    | .*[^\p{STerm}"\u201d\u300d)]   # It ends with no stop, quotation mark or bracket.
    | \P{STerm}*                     # It has no stop at all.
    """,
    regex.VERBOSE,
)
_MAX_HEADING_WORDS = 12
_MAX_HEADING_CHARACTERS = 120


def kind_of(unit: str, index: int | None) -> str:
    """`first`, `heading` or `body`, for the unit with this `index` in its document."""
    if index == 0:
        return "first"
    return "heading" if _is_heading(unit.strip()) else "body"


def _is_heading(text: str) -> bool:
    """A heading is one short line that is marked as one or does not end as a sentence does."""
    if len(text) > _MAX_HEADING_CHARACTERS or "\n" in text:
        return False
    words = text.split() if text.isascii() else words_of(text)
    return len(words) <= _MAX_HEADING_WORDS and bool(_HEADING.fullmatch(text))
