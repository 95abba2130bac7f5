"""The kind of a unit: a document's first, a heading, or body text."""

import regex

from psc_core.text.scripts import words_of

_HEADING = regex.compile(r"#.*|\*\*[^*]+\*\*:?|.*[^\p{STerm}\"\u201d\u300d)]|\P{STerm}*")
_HEADING_WORDS = 12


def kind_of(unit: str, index: int | None) -> str:
    """A heading is one short line that is marked as one or does not end as a sentence does."""
    if index == 0:
        return "first"
    text = unit.strip()
    short = (
        len(text) <= 120
        and len(text.split() if text.isascii() else words_of(text)) <= _HEADING_WORDS
        and "\n" not in text
    )
    return "heading" if short and _HEADING.fullmatch(text) else "body"
