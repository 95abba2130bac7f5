"""The tokens of a response after one of its units was replaced or deleted."""

import re
from typing import NamedTuple

from psc_core.decoding.opening import tokens_after
from psc_core.exploring.branch import Branch
from psc_core.model.token_text import TokenText
from psc_core.model.tokenizer import Tokenizer
from psc_core.text.division import Division

_BREAKS_OFF = re.compile(r"[\w,]\Z")


class Edit(NamedTuple):
    tokens: list[int]
    spans_by_hand: list[tuple[int, int]]


def edited(
    tokenizer: Tokenizer, division: Division, branch: Branch, index: int, text: str, keep_rest: bool
) -> Edit:
    """Replace a unit by a text. All tokens before its boundary stay, and so do any far after it."""
    unit = branch.units[index]
    start = sum(len(earlier.gap + earlier.text) for earlier in branch.units[:index]) + len(unit.gap)
    end = start + len(unit.text)
    characters = _characters_before(tokenizer, branch)
    lead = branch.text[characters[unit.written] : start]
    if division.splitter.stripped:
        text = text.lstrip().rstrip(" ")  # A last space is the next token's.

    resumed = len(branch.tokens)
    if keep_rest:
        # After a deletion, the next unit has other white space before it, and so other tokens.
        later = branch.units[index + (1 if text else 2) :]
        resumed = later[0].written if later else resumed
        rest = branch.text[end : characters[resumed]]
        new_text = lead + text + rest if text else _closed_up(unit.gap, lead, rest)
    else:
        new_text = lead + text + _break_after(text, unit.text, branch.text[end:])

    kept = branch.tokens[: unit.written]
    new = tokens_after(tokenizer, branch.prompt_tokens + kept, new_text, division.markers)
    typed_tokens = len(new) if text else 0
    spans = [*spans_before(branch, unit.written), (len(kept), len(kept) + typed_tokens)]
    shift = len(kept) + len(new) - resumed
    for first, last in branch.spans_by_hand:
        if last > resumed:
            spans.append((max(first, resumed) + shift, last + shift))
    return Edit(kept + new + branch.tokens[resumed:], spans)


def spans_before(branch: Branch, written: int) -> list[tuple[int, int]]:
    """The parts of a branch's `spans_by_hand` that lie in so many of its first tokens."""
    return [(first, min(last, written)) for first, last in branch.spans_by_hand if first < written]


def _characters_before(tokenizer: Tokenizer, branch: Branch) -> list[int]:
    """For each count of the response's tokens, how many of its characters they hold."""
    ends = TokenText(tokenizer.detokenize, branch.prompt_tokens + branch.tokens).stored_ends()
    start = len(tokenizer.detokenize(branch.prompt_tokens))
    return [0, *(end - start for end in ends[len(branch.prompt_tokens) :])]


def _break_after(text: str, replaced: str, rest: str) -> str:
    """The line break that followed the replaced unit, unless the new text is left for the model."""
    breaks_off = _BREAKS_OFF.search(text) and not _BREAKS_OFF.search(replaced)
    if breaks_off or text != text.rstrip():
        return ""
    return _leading_space(rest).rstrip(" ")


def _closed_up(gap: str, lead: str, rest: str) -> str:
    """Of the white space on both sides of a deleted unit, the stronger break stays."""
    space_after = _leading_space(rest)
    is_first = not gap.isspace()
    if not is_first and space_after.count("\n") > gap.count("\n"):
        return rest[gap.count("\n") :]
    return lead + rest.lstrip()


def _leading_space(text: str) -> str:
    return text[: len(text) - len(text.lstrip())]
