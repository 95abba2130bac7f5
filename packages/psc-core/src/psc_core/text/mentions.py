"""Tells a marker that a response only mentions from one that opens or closes its reasoning."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from psc_core.text.markers import Markers
from psc_core.text.units import fenced_code

_QUOTATION = re.compile(
    r"""(`+).+?\1 | (?<!\w)".*?"(?!\w) | (?<!\w)'.*?'(?!\w)"""
    r"| \u201c.*?\u201d | \u2018.*?\u2019 | \u00ab.*?\u00bb | \u300c.*?\u300d | <code>.*?</code>",
    re.VERBOSE,
)
_OPENING_QUOTE = re.compile(r"""(?:^|[\s(\[{=,:])[rfb]?(?:`+|\*+|["'])\Z|[\u201c\u2018\u300c]\Z""")
_UNFINISHED_CLAUSE = re.compile(r"(?:[\w,:] +|[(\[])\Z")
_REST_OF_CLAUSE = re.compile(r" +[a-z]|[.,;:)\]]")
_FENCE_LINE = re.compile(r"(?m)^[ \t>]*(?:```|~~~)")
_FENCE_ALONE = re.compile(r"\s*(?:```+|~~~+)\s*")
_REACH = 400
"""How many characters on each side of a marker are searched for quotation marks."""


@dataclass(frozen=True)
class Tag:
    """One place where a marker is spelt, with the rest of its line."""

    opens: bool
    start: int
    end: int
    fenced: bool
    before: str
    after: str

    @property
    def quoted(self) -> bool:
        """Whether it stands between backticks or quotation marks."""
        if _FENCE_ALONE.fullmatch(self.before):
            return False
        # In a response that is still being written, the closing mark has yet to come.
        if _OPENING_QUOTE.search(self.before):
            return True
        line = self.before + "<>" + self.after
        return any(
            quotation.start() < len(self.before) < quotation.end()
            for quotation in _QUOTATION.finditer(line)
        )

    @property
    def starts_line(self) -> bool:
        return not self.before.strip()

    @property
    def in_code_block(self) -> bool:
        indented = self.starts_line and ("\t" in self.before or len(self.before) >= 4)
        return self.fenced or indented

    @property
    def touches_word(self) -> bool:
        return self.before[-1:].isalnum()

    @property
    def interrupts_clause(self) -> bool:
        """Whether the words before it have not ended their sentence."""
        return bool(_UNFINISHED_CLAUSE.search(self.before))

    @property
    def clause_goes_on(self) -> bool:
        """Whether the words after it read as the rest of a sentence."""
        return bool(_REST_OF_CLAUSE.match(self.after))


def find_tags(text: str, markers: Markers) -> Iterator[Tag]:
    """Every spelling of the opening and the closing marker in a text, in order."""
    longest_first = sorted((markers.open, markers.close), key=len, reverse=True)
    fences = fenced_code(text)
    fence = (0, 0)
    for match in re.finditer("|".join(map(re.escape, longest_first)), text):
        start, end = match.span()
        while fence[1] <= start:
            fence = next(fences, (len(text), len(text) + 1))
        before = text[max(0, start - _REACH) : start].rpartition("\n")[2]
        follows_code = _FENCE_ALONE.fullmatch(before) is not None
        yield Tag(
            opens=match[0] == markers.open,
            start=start,
            end=end,
            fenced=fence[0] <= start and not follows_code,
            before=before,
            after=text[end : end + _REACH].partition("\n")[0],
        )


def real_opening(answer: str, markers: Markers) -> Tag | None:
    """The marker that opens reasoning at the start of an answer or of a later line."""
    for tag in find_tags(answer, markers):
        if not tag.opens or tag.fenced or not tag.starts_line:
            continue
        if not answer[: tag.start].strip():
            return tag
        if not tag.in_code_block and not tag.clause_goes_on:
            return tag
    return None


def real_closing(reasoning: str, markers: Markers) -> Tag | None:
    """The marker that ends a text which starts inside the reasoning. None if it never closes.

    One that stands between sentences is taken before one that stands inside a sentence.
    """
    doubtful: list[Tag] = []
    fenced: list[Tag] = []
    for tag in _closing_candidates(reasoning, markers):
        if tag.opens:
            if doubtful:  # New reasoning begins, so this has been closed.
                break
        elif tag.fenced:
            fenced.append(tag)
        elif tag.touches_word:
            doubtful.append(tag)
        elif not tag.interrupts_clause:
            return tag
        elif not tag.clause_goes_on or "\n" not in reasoning[: tag.start]:
            doubtful.append(tag)
    if doubtful:
        return doubtful[0]
    # A model may leave a block of code open when it stops thinking.
    if fenced and len(_FENCE_LINE.findall(reasoning)) % 2 == 1:
        return fenced[0]
    return None


def lone_closing(response: str, markers: Markers) -> Tag | None:
    """The marker that closes reasoning whose opening marker was not saved with the response."""
    tag = real_closing(response, markers)
    if tag is None:
        return None
    if tag.fenced and not tag.starts_line:
        return None
    if tag.interrupts_clause and (tag.clause_goes_on or not response[tag.end :].strip()):
        return None
    names_the_pair = markers.open in response[: tag.start]
    if names_the_pair and tag.clause_goes_on:
        return None
    return tag


def _closing_candidates(text: str, markers: Markers) -> Iterator[Tag]:
    """The closing markers that nothing quotes, and the opening ones that start a line of prose."""
    mentioned: Tag | None = None
    for tag in find_tags(text, markers):
        if tag.opens:
            mentioned = tag
            if tag.starts_line and not tag.fenced:
                yield tag
            continue
        completes_mention = mentioned is not None and _are_a_pair(mentioned, tag, text)
        mentioned = None
        if not completes_mention and not tag.quoted:
            yield tag


def _are_a_pair(opening: Tag, closing: Tag, text: str) -> bool:
    """Whether two markers show the format together: in code, or inside one line."""
    if opening.in_code_block and closing.in_code_block:
        return True
    if opening.starts_line or opening.quoted:
        return False
    return "\n" not in text[opening.end : closing.start] and _reads_as_example(opening, closing)


def _reads_as_example(opening: Tag, closing: Tag) -> bool:
    """True of `<think>steps</think>`, and not of `I avoid <think> tags.</think>`."""
    is_named_alone = opening.clause_goes_on and not opening.after.startswith("..")
    return not is_named_alone or closing.interrupts_clause
