"""Sentences by Wikimedia's sentencex, which is kept from cutting code, LaTeX and lists."""

import re
from collections.abc import Iterable, Iterator, Sequence

from sentencex import get_sentence_boundaries

from psc_core.contracts.unit import Unit
from psc_core.text.units import fenced_code, outside

_WHOLE = re.compile(
    r"""
    (?s: \$\$ (?:(?!\n\s*\n).)*? (?:\$\$|\Z)            # Displayed LaTeX, up to a blank line.
       | \\\[ (?:(?!\n\s*\n).)*? (?:\\\]|\Z)
       | \\begin\{(\w+\*?)\} .{0,4000}? (?:\\end\{\1\}|\Z) )
    | \\\( .*? (?:\\\)|\Z)
    | \$ [^\s$] (?:[^$\n]*[^\s$])? \$ (?!\d)            # Pandoc's rule, which passes over prices.
    | ` [^`\n]+ `
    # The number of a list's item, and abbreviations that never end a sentence.
    | ^ [ \t>#*_-]* (?:Step\ )? (?:\d+(?:\.\d+)*|[a-zA-Z]|[ivx]+) \. [*_]* [ \t]+ \S
    | \b (?:e\.g|i\.e|cf|vs) \. [ \t]+ \S
    """,
    re.VERBOSE | re.MULTILINE,
)
_STARTS = re.compile(r"(?<=[\s\u3002\uff01\uff1f\u300d\u300f\u201d])\s*[^\s=<>+/,;:.!?)\]}]")
"""A sentence follows a space or a Chinese stop, and does not go on a formula, as in `5! = 120`."""


class Sentence(Unit):
    """A line's end also ends a sentence, since headings and items of a list have no full stop."""

    separator = ". "

    def cuts(self, text: str, token_ends: Sequence[int]) -> Iterable[int]:
        code = list(fenced_code(text))
        prose = text
        for start, end in code:  # A dollar sign or a backtick in there opens nothing.
            prose = prose[:start] + " " * len(text[start:end]) + prose[end:]
        return outside(_candidates(text), code + [one.span() for one in _WHOLE.finditer(prose)])


def _candidates(text: str) -> Iterator[int]:
    for line in re.finditer(r"[^\n]+", text):
        for sentence in get_sentence_boundaries("en", line[0])[1:]:
            if _STARTS.match(text, start := line.start() + sentence["start_index"]):
                yield start
        if line.end() < len(text):
            yield line.end()
