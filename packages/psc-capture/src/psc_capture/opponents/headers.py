"""What a chat template writes before each role's messages, found by trying it."""

import re
from collections.abc import Sequence
from functools import cached_property
from os.path import commonprefix

from psc_capture.text.template import (
    ANSWER,
    ANSWER_STAND_IN,
    QUESTION,
    USER_STAND_IN,
    Message,
    Template,
    TemplateError,
)
from psc_core.kit import Markers

SYSTEM = "\U0010ffe3"
"""A private character that stands in for a system message."""
_SYSTEM_STAND_IN: Message = {"role": "system", "content": SYSTEM}
_TAG = re.compile(r"<[^<>]+>|\[/?\w+]")
_PIECE = re.compile(rf"{_TAG.pattern}|\w+|.", re.DOTALL)


class Headers:
    """The headers of a template's messages, without white space. One that it lacks is empty."""

    def __init__(self, template: Template, markers: Markers, bos: str | None) -> None:
        self._template = template
        self._markers = markers
        self._bos = bos or ""
        self._preamble, _, self._asking = self._prompt([USER_STAND_IN]).partition(QUESTION)
        self._with_system = self._prompt([_SYSTEM_STAND_IN, USER_STAND_IN])

    def _prompt(self, messages: Sequence[Message]) -> str:
        try:
            return self._template.prompt(messages, {})
        except TemplateError:
            return ""

    def _without_end_of_turn(self, text: str) -> str:
        """The text without what closes the message before it."""
        for messages, stand_in in (
            ([USER_STAND_IN, ANSWER_STAND_IN], ANSWER),
            ([USER_STAND_IN], QUESTION),
        ):
            end = self._template.transcript(messages, {}).rpartition(stand_in)[2]
            rest = text.removeprefix(_common_start(text, end))
            if rest.strip():
                text = rest
        return text.strip()

    @cached_property
    def _between_answer_and_question(self) -> str:
        chat = self._prompt([USER_STAND_IN, ANSWER_STAND_IN, USER_STAND_IN])
        return chat.partition(ANSWER)[2].partition(QUESTION)[0]

    @cached_property
    def user(self) -> str:
        header = _common_end(self._preamble, self._between_answer_and_question)
        return self._without_end_of_turn(header)

    @cached_property
    def assistant(self) -> str:
        chat = self._prompt([USER_STAND_IN, ANSWER_STAND_IN, USER_STAND_IN])
        before_answer = chat.partition(QUESTION)[2].partition(ANSWER)[0]
        header = _common_start(self._asking, before_answer)
        return self._without_end_of_turn(self._markers.before_markers(header))

    @cached_property
    def later_system(self) -> str:
        """The header of a system message that stands in the middle of a conversation."""
        chat = self._prompt([USER_STAND_IN, ANSWER_STAND_IN, _SYSTEM_STAND_IN, USER_STAND_IN])
        header, system, _ = chat.partition(ANSWER)[2].partition(SYSTEM)
        if not system or not self._template.source:
            return ""
        before_first = self._with_system.partition(SYSTEM)[0]
        pieces = _PIECE.findall(self._without_end_of_turn(header))
        # The end of an earlier answer may differ from that of the last, and so be left over.
        while len(pieces) > 1 and pieces[0] in self._markers.ends and pieces[0] not in before_first:
            del pieces[0]
        return "".join(pieces).strip()

    @cached_property
    def opening(self) -> str:
        """What the template writes before the first header that is no system message: a BOS."""
        preamble = self._preamble
        if self.user:
            preamble = preamble[: preamble.rfind(self.user)]
        if not re.search(r"\w", _TAG.sub("", preamble.replace(self._bos, ""))):
            return preamble
        if preamble.startswith(self._bos) and not self.user.startswith(self._bos):
            return self._bos
        return ""

    @cached_property
    def folding(self) -> str | None:
        """What follows a system message inside a user's, if the template puts it there."""
        before, system, after = self._with_system.partition(SYSTEM)
        if system and self.user in before:
            return after.partition(QUESTION)[0]
        return None

    @cached_property
    def folds_into_last(self) -> bool:
        """Whether it is the last of a user's messages that gets it, and not the first."""
        chat = self._prompt([_SYSTEM_STAND_IN, USER_STAND_IN, ANSWER_STAND_IN, USER_STAND_IN])
        return SYSTEM in chat.partition(ANSWER)[2]

    def without_own_words(self, passage: str) -> str:
        """A system message without what the template writes around it, or by itself."""
        if passage.strip() in self._preamble:
            return ""
        before, _, after = self._with_system.partition(QUESTION)[0].partition(SYSTEM)
        passage = passage.removeprefix(_common_start(passage, before.removeprefix(self.opening)))
        return passage.removesuffix(_common_end(passage, after.partition(self.user or QUESTION)[0]))


def header_pattern(*headers: str) -> re.Pattern[str]:
    """Matches any of the headers. One that is a plain word counts only on a line of its own."""
    patterns = []
    for header in filter(None, headers):
        pattern = re.escape(header)
        if header[0].isalnum():
            pattern = rf"(?<![^\n>]){pattern}"
        if header[-1].isalnum():
            pattern += r"(?=\n)" if header.isalnum() else r"(?!\w)"
        patterns.append(pattern)
    return re.compile("|".join(patterns) or r"(?!)")


def _common_start(first: str, second: str) -> str:
    """What two texts begin with, in whole tags and words."""
    return "".join(commonprefix([_PIECE.findall(first), _PIECE.findall(second)]))  # noqa: RUF071


def _common_end(first: str, second: str) -> str:
    backwards = [_PIECE.findall(text)[::-1] for text in (first, second)]
    return "".join(reversed(commonprefix(backwards)))  # noqa: RUF071
