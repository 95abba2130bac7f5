"""The built-in units, apart from sentences."""

import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Annotated

from annotated_types import Gt

from psc_core.text.unit import Unit

_BREAK = re.compile(r"\n[^\S\n]*\n")
"""A blank line: it may hold spaces, or the carriage return of a Windows line end."""
_FENCE = re.compile(r"(?m)^[ \t>]*(?:(?:[-*+]|\d+[.)]) +)?(`{3,}(?=[^`\n]*$)|~{3,})(.*)")

Span = tuple[int, int]


def fenced_code(text: str) -> Iterator[Span]:
    """As in Markdown, a block that is never closed runs on past the end."""
    opening = None
    for fence in _FENCE.finditer(text):
        if opening is None:
            opening = fence
        elif fence[1].startswith(opening[1]) and not fence[2].strip():
            yield opening.start(), fence.end(1)
            opening = None
    if opening:
        yield opening.start(), len(text) + 1


def outside(cuts: Iterable[int], spans: Iterable[Span]) -> Iterator[int]:
    """The cuts that would divide none of the spans."""
    waiting = sorted(spans, reverse=True)
    for cut in sorted(cuts):
        while waiting and waiting[-1][1] <= cut:
            waiting.pop()
        if not waiting or cut <= waiting[-1][0]:
            yield cut


class Paragraph(Unit):
    separator = "\n\n"

    def cuts(self, text: str, token_ends: Sequence[int]) -> Iterable[int]:
        return outside((blank.start() for blank in _BREAK.finditer(text)), fenced_code(text))


class Line(Unit):
    def cuts(self, text: str, token_ends: Sequence[int]) -> Iterable[int]:
        return (end.start() for end in re.finditer("\n", text))


class Turn(Unit):
    separator = "\n\n"

    def cuts(self, text: str, token_ends: Sequence[int]) -> Iterable[int]:
        return ()


class Tokens(Unit):
    stripped = False

    def __init__(self, count: Annotated[int, Gt(0)]) -> None:
        self.count = count

    def cuts(self, text: str, token_ends: Sequence[int]) -> Iterable[int]:
        return token_ends[self.count - 1 :: self.count]
