"""Tells a marker that a response only mentions from one that opens or closes its reasoning."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from enum import IntEnum

from psc_core.text.markers import Markers
from psc_core.text.units import fenced_code

_BRACKETS = (
    *("()", "[]", "**", "\u201c\u201d", "\u2018\u2019", "\u201e\u201c", "\u00ab\u00bb"),
    *("\u00bb\u00ab", "\u300c\u300d", "\u300e\u300f", "\uff08\uff09"),
)
_OPENING_QUOTE = re.compile(r"""(?:^|[\s(\[{=,:])[rfb]?(?:`+|["'])\Z""")
_QUOTATION = re.compile(
    r"""(`+).{1,300}?\1 | (?<!\w)[rfb]?(["']).{0,300}?\2(?!\w)"""
    r"| \u201c.{0,300}?\u201d | <code>.{0,300}?</code>",
    re.VERBOSE,
)
_ITEM_OR_COMMENT = re.compile(r"(?:^\s*(?:[-*+]|\d+[.)])|(?:^|\s)(?:[|#]|//)) +\Z")
_SENTENCE_END = re.compile(r"""[.!?\u3002]["')\u201d]*\s*\Z""")
_UNFINISHED_CLAUSE = re.compile(r"(?:[\w,:] +|[(\[])\Z")
_FENCE_LINE = re.compile(r"(?m)^[ \t>]*(?:```|~~~)")
_FENCE_ALONE = re.compile(r"\s*(?:```+|~~~+)\s*")
_REACH = 2000
"""How many characters on each side of a marker count as its line."""


@dataclass(frozen=True)
class Tag:
    """One place where a marker is spelt, with the rest of its line."""

    opens: bool
    start: int
    end: int
    fenced: bool
    """Whether it stands in a block of fenced code."""
    fence_closes: bool
    before: str
    """The text of its line before it."""
    after: str

    @property
    def is_plainly_mentioned(self) -> bool:
        """Whether quotation marks or brackets hold just the marker, or it is an item of a list."""
        if _FENCE_ALONE.fullmatch(self.before):
            return False
        if self.before[-1:] + self.after[:1] in _BRACKETS:
            return True
        # In a response that is still being written, the closing quotation mark has yet to come.
        near = self.before[-40:]
        return bool(_OPENING_QUOTE.search(near) or _ITEM_OR_COMMENT.search(near))

    @property
    def in_quotation(self) -> bool:
        """Whether its line has a pair of quotation marks or backticks around it, however far."""
        if _FENCE_ALONE.fullmatch(self.before):
            return False
        quotations = _QUOTATION.finditer(self.before + "<>" + self.after)
        return any(match.start() < len(self.before) < match.end() for match in quotations)

    @property
    def starts_line(self) -> bool:
        return not self.before.strip()

    @property
    def in_code_block(self) -> bool:
        indented = self.starts_line and ("\t" in self.before or len(self.before) >= 4)
        return self.fenced or indented

    @property
    def interrupts_clause(self) -> bool:
        """Whether the words before it have not ended their sentence."""
        return bool(_UNFINISHED_CLAUSE.search(self.before[-40:]))

    @property
    def clause_goes_on(self) -> bool:
        """Whether the words after it read as the rest of a sentence."""
        if self.after[:1] == " ":
            letter = self.after.lstrip()[:1]
            return letter.isalpha() and not letter.isupper()
        return self.after.startswith(tuple(".,;:)]"))


class _Rank(IntEnum):
    """How surely a closing marker is real, the surest first."""

    ON_ITS_OWN_LINE = 0
    BETWEEN_SENTENCES = 1
    AFTER_A_WORD = 2
    LAST_RESORT = 3
    """It looks like a mention, but can be explained as real if no other marker is."""
    MENTION = 4


def real_opening(answer: str, markers: Markers) -> Tag | None:
    """The marker that opens reasoning at the start of an answer or of a later line."""
    for tag in _find_tags(answer, markers):
        if not tag.opens or tag.fenced or not tag.starts_line:
            continue
        if not answer[: tag.start].strip():
            return tag
        if not tag.in_code_block and not tag.clause_goes_on:
            return tag
    return None


def real_closing(reasoning: str, markers: Markers, over: bool) -> Tag | None:
    """The marker that ends a text which starts inside the reasoning. None if it never closes.

    Unless the text is `over`, a surer marker may follow, so a doubtful one is not taken.
    """
    best = None
    best_rank = _Rank.MENTION if over else _Rank.LAST_RESORT
    opening: Tag | None = None
    for tag in _find_tags(reasoning, markers):
        if tag.opens:
            starts_new_reasoning = tag.starts_line and not tag.in_code_block
            if starts_new_reasoning and best_rank < _Rank.LAST_RESORT:
                break
            opening = tag
            continue
        ends_an_example = opening is not None and _are_an_example(opening, tag, reasoning)
        opening = None
        if ends_an_example:
            continue
        rank = _rank(tag, reasoning, over)
        if rank < best_rank:
            best, best_rank = tag, rank
        if rank == _Rank.ON_ITS_OWN_LINE:
            break
    return best


def lone_closing(response: str, markers: Markers, over: bool) -> Tag | None:
    """The marker that closes reasoning whose opening marker was not saved with the response."""
    tag = real_closing(response, markers, over)
    if tag is None:
        return None
    if tag.fenced and not tag.starts_line:
        return None
    if tag.clause_goes_on and (tag.interrupts_clause or tag.starts_line):
        return None
    is_last_word = tag.interrupts_clause and not response[tag.end :].strip()
    return None if is_last_word else tag


def _rank(tag: Tag, text: str, over: bool) -> _Rank:
    if tag.is_plainly_mentioned:
        return _Rank.MENTION
    if tag.fenced:
        # A model may leave a block of code open when it stops thinking.
        leaves_block_open = not tag.fence_closes or len(_FENCE_LINE.findall(text)) % 2 == 1
        return _Rank.LAST_RESORT if leaves_block_open else _Rank.MENTION
    if tag.in_quotation:
        # Stray marks, such as two primes in mathematics, may only seem to be a pair.
        return _Rank.LAST_RESORT if _SENTENCE_END.search(tag.before[-40:]) else _Rank.MENTION
    if tag.starts_line and not tag.after.strip():
        return _Rank.ON_ITS_OWN_LINE
    if tag.starts_line and tag.clause_goes_on:
        return _Rank.LAST_RESORT
    if tag.interrupts_clause and tag.clause_goes_on:
        # Some tools write a whole response on one line, with spaces around the markers.
        return _Rank.MENTION if "\n" in text[: tag.start] else _Rank.LAST_RESORT
    if tag.interrupts_clause:
        next_word_is_to_come = not over and not text[tag.end :].strip(" ")
        return _Rank.LAST_RESORT if next_word_is_to_come else _Rank.AFTER_A_WORD
    return _Rank.AFTER_A_WORD if tag.before[-1:].isalnum() else _Rank.BETWEEN_SENTENCES


def _are_an_example(opening: Tag, closing: Tag, text: str) -> bool:
    """Whether two markers show the format together, in code or as in `<think>steps</think>`."""
    if opening.in_code_block and closing.in_code_block:
        return True
    between = text[opening.end : closing.start]
    if opening.starts_line or "\n" in between:
        return False
    # In "I avoid <think> tags.</think>" the sentence goes on after the first, and then ends.
    sentence_goes_on = between.startswith((" ", "`", '"', "'", ",", ")")) or between == "."
    return not sentence_goes_on or closing.interrupts_clause


def _find_tags(text: str, markers: Markers) -> Iterator[Tag]:
    """Every spelling of the opening and the closing marker in a text, in order."""
    longest_first = sorted((markers.open, markers.close), key=len, reverse=True)
    fences = fenced_code(text) if "```" in text or "~~~" in text else iter(())
    fence_start, fence_end = 0, 0
    for match in re.finditer("|".join(map(re.escape, longest_first)), text):
        start, end = match.span()
        while fence_end <= start:
            fence_start, fence_end = next(fences, (len(text), len(text) + 1))
        before = text[max(0, start - _REACH) : start].rpartition("\n")[2]
        follows_the_fence = _FENCE_ALONE.fullmatch(before) is not None
        yield Tag(
            opens=match[0] == markers.open,
            start=start,
            end=end,
            fenced=fence_start <= start and not follows_the_fence,
            fence_closes=fence_end <= len(text),
            before=before,
            after=text[end : end + _REACH].partition("\n")[0],
        )
