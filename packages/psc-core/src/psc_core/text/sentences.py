"""Sentences by Wikimedia's sentencex, which is kept from cutting code, LaTeX and lists."""

import re
from collections.abc import Iterable, Iterator, Sequence

from sentencex import get_sentence_boundaries

from psc_core.text.stops import respell_formula, respell_stops
from psc_core.text.unit import Unit
from psc_core.text.units import Span, fenced_code, outside

# A formula stops at the next opening of its kind, so that unclosed ones are not read over and over.
_CODE_OR_FORMULA = re.compile(
    r"""
      ` [^`\n]+ `
    | (?s: \$\$ (?:(?!\n\s*\n).)*? (?:\$\$|\Z)          # Displayed LaTeX, up to a blank line.
       | (?<!\\)\\\[ (?:(?!\n\s*\n|(?<!\\)\\\[).)*? (?:\\\]|\Z)
       | \\begin\{(?P<name>\w+\*?)\} .{0,4000}? (?:\\end\{(?P=name)\}|\Z) )
    | \\\( (?:(?!\\\().)*? (?:\\\)|\Z)
    # Pandoc's rule, which passes over prices. GSM8K writes them as `$<<2*3=6>>6` and `$.50` too.
    | (?<!\\)\$ (?![.,]\s) [^\s$] (?:[^$\n]*[^\s$])? \$ (?!\.?\d|<<)
    # With spaces inside the dollar signs, it takes a sign of mathematics to tell it from prices.
    | (?<![\\\d])(?<!\d\ )\$\ (?=[^$\n]*[=\\^_]) (?:(?!\.\ \w)[^$\n])* \ \$ (?!\ ?\.?\d|<<)
    """,
    re.VERBOSE,
)
_LEAD_IN = re.compile(
    r"""
      ^ [ \t>#*_-]* (?:Step\ )? (?:\d+(?:\.\d+)*|[a-zA-Z]|[ivx]+) \. [*_)]* [ \t]+ \S
    | \b (?:e\.g|i\.e|cf|vs) \. [*_]* [ \t]+ \S
    """,
    re.VERBOSE | re.MULTILINE,
)
"""The number of a list's item, and abbreviations that never end a sentence."""
_INNER_STOP = re.compile(r"[.!?].|[^\x00-\x7f]")
"""Most lines of a list or a derivation cannot hold two sentences, and need no closer look."""
_STARTS = re.compile(
    r"(?:(?<=[\s\u3002\uff01\uff1f\u300d\u300f\u201d])|(?<=[\u3002\uff01\uff1f]\*\*))"
    r"\s*[^\s=<>+/,;:.!?)\]}]"
)
"""A sentence follows a space or a Chinese stop, and does not go on a formula, as in `5! = 120`."""

_WINDOW_CHARACTERS = 8000
_OVERLAP_CHARACTERS = 100


class Sentence(Unit):
    """A line's end also ends a sentence, since headings and items of a list have no full stop."""

    separator = ". "

    def cuts(self, text: str, token_ends: Sequence[int]) -> Iterable[int]:
        code = list(fenced_code(text))
        prose = _blanked(text, code)  # A dollar sign or a backtick in there opens nothing.
        inline = [match.span() for match in _CODE_OR_FORMULA.finditer(prose)]
        lead_ins = [match.span() for match in _LEAD_IN.finditer(prose)]
        respelt = _CODE_OR_FORMULA.sub(lambda match: respell_formula(match[0]), prose)
        line_ends = [line.end() - 1 for line in re.finditer(r"[^\n]\n", text)]
        return outside([*_sentence_starts(text, respelt), *line_ends], code + inline + lead_ins)


def _blanked(text: str, spans: list[Span]) -> str:
    """The text with spaces in place of the spans."""
    pieces = []
    done = 0
    for start, end in spans:
        pieces += [text[done:start], " " * len(text[start:end])]
        done = end
    return "".join(pieces) + text[done:]


def _sentence_starts(text: str, respelt: str) -> Iterator[int]:
    for line in re.finditer(r"[^\n]+", respelt):
        if not _INNER_STOP.search(line[0]):
            continue
        for offset in _starts_in_line(respell_stops(line[0])):
            if _STARTS.match(text, line.start() + offset):
                yield line.start() + offset


def _starts_in_line(line: str) -> Iterator[int]:
    """A long line is read in windows, since sentencex is quadratic in its quotation marks."""
    begin = 0
    while True:
        sentences = get_sentence_boundaries("en", line[begin : begin + _WINDOW_CHARACTERS])
        starts = [begin + sentence["start_index"] for sentence in sentences[1:]]
        if begin + _WINDOW_CHARACTERS >= len(line):
            yield from starts
            return
        middle = begin + _WINDOW_CHARACTERS // 2
        settled = [start for start in starts if start <= middle]
        yield from settled
        begin = max(settled) if settled else middle - _OVERLAP_CHARACTERS
