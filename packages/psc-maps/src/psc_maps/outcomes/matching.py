"""The pattern of `matches:`, on a whole response or on the start of one that goes on."""

import regex

from psc_core import PscError
from psc_maps.outcomes.pattern_size import ESCAPE_OR_CLASS, require_modest_repeats

_UNWRITTEN = "\U00020000"
"""Stands for the text after a cut. It is a rare letter, so no word is taken to end there."""
_TOKENS_OF_WHITE_SPACE = 4
_OPENING_ANCHOR = regex.compile(r"(?:\(\?[a-z]+\))?(?P<anchor>\\A|\^)(?:\\[sW][*+])?")
_GROUP = regex.compile(r"\((?:[^()]|(?R))*\)")
_MOST_SECONDS = 2.0
"""One search may take this long."""


class Pattern:
    """A user's regular expression."""

    def __init__(self, source: str) -> None:
        require_modest_repeats(source)
        try:
            self._plain = regex.compile(source)
            end_of_comment = "\n" if self._plain.flags & regex.VERBOSE else ""
            # The same pattern, but only where a character follows the match.
            self._followed = regex.compile(rf"(?:{source}{end_of_comment})(?=[\s\S])")
        except regex.error as error:
            raise PscError(f"In matches:{source}, the regular expression has: {error}.") from None

    def first_match(self, text: str, goes_on: bool) -> int | None:
        """Return where the first match starts. If the text `goes_on`, `$` fails at its end."""
        try:
            if goes_on:
                match = self._followed.search(text + _UNWRITTEN, timeout=_MOST_SECONDS)
            else:
                match = self._plain.search(text, timeout=_MOST_SECONDS)
        except (TimeoutError, MemoryError):
            raise PscError(
                f"In matches:{self._plain.pattern:.80}, the regular expression takes too long on "
                "one response. Simplify it: the usual cause is a repeat in a repeat, as in (a+)+."
            ) from None
        return match.start() if match else None

    @property
    def is_anchored(self) -> bool:
        """Whether it can match only at the start of a text."""
        return self._after_anchor() is not None

    @property
    def decided_within(self) -> int | None:
        r"""How many tokens decide a pattern of the next few characters, such as `\A\s*Wait`."""
        rest = self._after_anchor()
        if rest is None:
            return None
        operators = ESCAPE_OR_CLASS.sub("_", rest)
        if any(operator in operators for operator in "*+{"):
            return None
        # A token holds at least one byte, and one more shows whether the last word has ended.
        return _TOKENS_OF_WHITE_SPACE + len(rest.encode()) + 1

    def _after_anchor(self) -> str | None:
        """Return the pattern without the anchor that ties all of it to the start, if it has one."""
        opening = _OPENING_ANCHOR.match(self._plain.pattern)
        if not opening or (opening["anchor"] == "^" and self._plain.flags & regex.MULTILINE):
            return None
        rest = self._plain.pattern[opening.end() :]
        has_unanchored_branch = "|" in _GROUP.sub("", ESCAPE_OR_CLASS.sub("_", rest))
        return None if has_unanchored_branch else rest
