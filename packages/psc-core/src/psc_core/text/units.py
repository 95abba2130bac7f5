"""The built-in units, apart from sentences."""

import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Annotated

from annotated_types import Gt

from psc_core.text.unit import Unit

_BLANK_LINE = re.compile(r"\n[^\S\n]*\n")
"""A blank line: it may hold spaces, or the carriage return of a Windows line end."""
_FENCE = re.compile(
    r"(?m)^[ \t>]*(?:(?:[-*+]|\d+[.)]) +)?(?P<mark>`{3,}(?=[^`\n]*$)|~{3,})(?P<rest>.*)"
)

Span = tuple[int, int]
"""The start and the end of a stretch of text."""


def fenced_code(text: str) -> Iterator[Span]:
    """The spans of fenced code. As in Markdown, a block that is never closed runs past the end."""
    opening = None
    for fence in _FENCE.finditer(text):
        if opening is None:
            opening = fence
        elif fence["mark"].startswith(opening["mark"]) and not fence["rest"].strip():
            yield opening.start(), fence.end("mark")
            opening = None
    if opening:
        yield opening.start(), len(text) + 1


def outside(cuts: Iterable[int], spans: Iterable[Span]) -> Iterator[int]:
    """The cuts that would divide none of the spans."""
    later_spans = iter(sorted(spans))
    span = next(later_spans, None)
    for cut in sorted(cuts):
        while span is not None and span[1] <= cut:
            span = next(later_spans, None)
        if span is None or cut <= span[0]:
            yield cut


class Paragraph(Unit):
    """Ends at a blank line that is not inside fenced code."""

    separator = "\n\n"

    def cuts(self, text: str, token_ends: Sequence[int]) -> Iterable[int]:
        return outside((blank.start() for blank in _BLANK_LINE.finditer(text)), fenced_code(text))


class Line(Unit):
    def cuts(self, text: str, token_ends: Sequence[int]) -> Iterable[int]:
        return (end.start() for end in re.finditer("\n", text))


class Turn(Unit):
    """A whole section of a response."""

    separator = "\n\n"
    breaks_at_calls = False

    def cuts(self, text: str, token_ends: Sequence[int]) -> Iterable[int]:
        return ()


class Tokens(Unit):
    """A fixed number of tokens."""

    stripped = False
    breaks_at_calls = False

    def __init__(self, count: Annotated[int, Gt(0)]) -> None:
        self.count = count

    def cuts(self, text: str, token_ends: Sequence[int]) -> Iterable[int]:
        return token_ends[self.count - 1 :: self.count]
