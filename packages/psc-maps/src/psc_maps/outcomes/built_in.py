"""The outcomes that need no labels, and follow from the shape or the words of what is written."""

import regex

from psc_core import Future, Outcome, PscError, internal
from psc_maps.outcomes.matching import Pattern

_SECTION_END = "the end of the section"
_TOKENS_OF_ANY_HEADING = 64


class Remaining(Outcome):
    """How many tokens of the section are left, up to the horizon."""

    event = _SECTION_END
    nears_with_position = False

    def read(self, future: Future) -> int | None:
        return future.horizon if future.section_tokens is None else future.section_tokens

    def tokens_to_event(self, future: Future) -> int | None:
        return self.read(future)


class Last(Outcome):
    """Whether the next unit is the last of its section."""

    event = _SECTION_END
    is_local = True
    nears_with_position = False

    def read(self, future: Future) -> bool:
        return future.last

    def tokens_to_event(self, future: Future) -> int | None:
        return future.section_tokens if future.last else None


class Kind(Outcome):
    """Whether the next unit is the first, a heading or body text."""

    scope = "unit"
    decided_within = _TOKENS_OF_ANY_HEADING

    def read(self, future: Future) -> str:
        # The start of a long unit may look like a heading.
        if future.index and not future.unit_ends:
            return "body"
        return internal.kind_of(future.unit, future.index)


class Next(Outcome):
    """The text of the next unit."""

    scope = "unit"

    def read(self, future: Future) -> str:
        return future.unit


class Matches(Outcome):
    """Whether the rest of the response matches a regular expression."""

    event = "the match"

    def __init__(self, regex: str) -> None:
        self._pattern = Pattern(regex)
        self.is_local = self._pattern.is_anchored
        self.decided_within = self._pattern.decided_within

    def read(self, future: Future) -> bool:
        return self._match_start(future) is not None

    def tokens_to_event(self, future: Future) -> int | None:
        start = self._match_start(future)
        return None if start is None else future.tokens_before(start)

    def _match_start(self, future: Future) -> int | None:
        return self._pattern.first_match(future.text, goes_on=not future.finished)


class Mentions(Matches):
    """Whether the rest of the response has some words, in any case. No later text can undo that."""

    is_final_at_event = True

    def __init__(self, words: str) -> None:
        if not words.strip():
            raise PscError("The outcome mentions:WORDS needs some words, as in mentions:Paris.")
        super().__init__("(?i)" + regex.escape(words))
