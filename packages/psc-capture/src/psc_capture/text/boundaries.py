"""Where the boundaries are, in tokens."""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from itertools import accumulate

from psc_core import Boundary, TokenizedDocument
from psc_core.kit import BREAK, paragraph_spans

_THINK, _THOUGHT = "<think>", "</think>"


def find_boundaries(
    text: str,
    start: int,
    tokens: list[int],
    ends: Sequence[int],
    *,
    finished: bool,
    context: int,
) -> TokenizedDocument:
    """The boundary of each paragraph of the response, which is `text[start:]`.

    `ends[i]` is how many characters have been read, if only in part, with token `i`.
    """
    ends = list(accumulate(ends, max))  # An added special token reports no offsets.
    spans = paragraph_spans(text, _answer_start(text, start))
    cut = bool(spans) and not finished and not BREAK.search(text, spans[-1][1])
    boundaries: list[Boundary] = []
    too_long = 0
    for first, last in spans[:-1] if cut else spans:
        position = bisect_right(ends, first) - 1
        # The last character may take several tokens, the last of which may run into the break.
        end = max(bisect_right(ends, last), bisect_left(ends, last) + 1)
        if end > context:
            too_long += 1
        elif position > (boundaries[-1].position if boundaries else -1):
            boundaries.append(Boundary(position, min(end, len(tokens)), text[first:last]))
    return TokenizedDocument(tokens[:context], boundaries, cut=int(cut), too_long=too_long)


def _answer_start(text: str, start: int) -> int:
    """A reasoning model's thinking is context: it has no boundaries, like the prompt."""
    opened = text[:start].rstrip().endswith(_THINK) or re.match(rf"\s*{_THINK}", text[start:])
    if not opened:
        return start
    closed = text.find(_THOUGHT, start)
    return len(text) if closed < 0 else closed + len(_THOUGHT)
