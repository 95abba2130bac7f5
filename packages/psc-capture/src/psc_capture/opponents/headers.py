"""Finds the header that a chat template writes before each role's messages.

A template is a program, so its headers are found by rendering short conversations, in which each
message is one private character, and reading what stands between those. In ChatML, the header of
a user's message is `<|im_start|>user`.
"""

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
"""Texts are compared in these pieces, so that no tag or word is cut in two."""
_AT_LINE_START_OR_AFTER_TAG = r"(?<![^\n>])"
_AT_LINE_END = r"(?=\n)"
_AT_WORD_END = r"(?!\w)"
_NEVER = r"(?!)"


class Headers:
    """The headers of a template's messages, without white space. One that it lacks is empty."""

    def __init__(self, template: Template, markers: Markers, bos: str | None) -> None:
        self._template = template
        self._markers = markers
        self._bos = bos or ""
        before_question, _, after_question = self._render([USER_STAND_IN]).partition(QUESTION)
        self._preamble = before_question
        """All that stands before a lone question, such as a BOS and a default system message."""
        self._generation_prompt = after_question
        """All that stands between a lone question and the model's response."""
        self._with_system = self._render([_SYSTEM_STAND_IN, USER_STAND_IN])

    @cached_property
    def user(self) -> str:
        """The header of a user's message: what stands before both a first and a later one."""
        before_second_question = _between(self._two_turns, ANSWER, QUESTION)
        header = _common_end(self._preamble, before_second_question)
        return self._without_end_of_turn(header)

    @cached_property
    def assistant(self) -> str:
        """The header of an answer: what stands before both a new and an earlier one."""
        before_earlier_answer = _between(self._two_turns, QUESTION, ANSWER)
        header = _common_start(self._generation_prompt, before_earlier_answer)
        return self._without_end_of_turn(self._markers.before_markers(header))

    @cached_property
    def later_system(self) -> str:
        """The header of a system message that stands in the middle of a conversation."""
        chat = self._render([USER_STAND_IN, ANSWER_STAND_IN, _SYSTEM_STAND_IN, USER_STAND_IN])
        after_answer = _after(chat, ANSWER)
        if SYSTEM not in after_answer or not self._template.source:
            return ""
        header = self._without_end_of_turn(_before(after_answer, SYSTEM))

        # The end of an earlier answer may differ from that of the last, and so be left over.
        first_system_header = _before(self._with_system, SYSTEM)
        pieces = _PIECE.findall(header)
        while len(pieces) > 1:
            is_left_over = pieces[0] in self._markers.ends and pieces[0] not in first_system_header
            if not is_left_over:
                break
            del pieces[0]
        return "".join(pieces).strip()

    @cached_property
    def opening(self) -> str:
        """The start of every conversation that is no part of a system message, such as a BOS."""
        before_user = self._preamble
        if self.user:
            before_user = before_user[: before_user.rfind(self.user)]
        without_tags = _TAG.sub("", before_user.replace(self._bos, ""))
        has_default_system = re.search(r"\w", without_tags) is not None
        if not has_default_system:
            return before_user
        if before_user.startswith(self._bos) and not self.user.startswith(self._bos):
            return self._bos
        return ""

    @cached_property
    def merged_system_separator(self) -> str | None:
        """What parts a system message from the user's words, if both go into one message.

        Gemma's template does so. It is None if a system message gets a header of its own.
        """
        if SYSTEM in self._with_system and self.user in _before(self._with_system, SYSTEM):
            return _between(self._with_system, SYSTEM, QUESTION)
        return None

    @cached_property
    def merges_system_into_last(self) -> bool:
        """Whether a merged system message goes into the user's last message, and not the first."""
        chat = self._render([_SYSTEM_STAND_IN, USER_STAND_IN, ANSWER_STAND_IN, USER_STAND_IN])
        return SYSTEM in _after(chat, ANSWER)

    def without_template_text(self, passage: str) -> str:
        """Return a system message without what the template writes around it, or by default."""
        if passage.strip() in self._preamble:
            return ""
        before_question = _before(self._with_system, QUESTION)
        prefix = _before(before_question, SYSTEM).removeprefix(self.opening)
        suffix = _between(before_question, SYSTEM, self.user or QUESTION)
        passage = passage.removeprefix(_common_start(passage, prefix))
        return passage.removesuffix(_common_end(passage, suffix))

    @cached_property
    def _two_turns(self) -> str:
        return self._render([USER_STAND_IN, ANSWER_STAND_IN, USER_STAND_IN])

    def _render(self, messages: Sequence[Message]) -> str:
        """Return the prompt for some messages, which is empty if the template refuses them."""
        try:
            return self._template.prompt(messages, {})
        except TemplateError:
            return ""

    def _without_end_of_turn(self, text: str) -> str:
        """Return a header without the end of the message before it, unless that is all of it."""
        text = self._without_end_of([USER_STAND_IN, ANSWER_STAND_IN], ANSWER, text)
        text = self._without_end_of([USER_STAND_IN], QUESTION, text)
        return text.strip()

    def _without_end_of(self, messages: Sequence[Message], last_content: str, text: str) -> str:
        transcript = self._template.transcript(messages, {})
        _, _, end_of_turn = transcript.rpartition(last_content)
        rest = text.removeprefix(_common_start(text, end_of_turn))
        return rest if rest.strip() else text


def header_pattern(*headers: str) -> re.Pattern[str]:
    """Return a pattern for any of the headers. A plain word counts only on a line of its own."""
    patterns = []
    for header in headers:
        if not header:
            continue
        pattern = re.escape(header)
        if header[0].isalnum():
            pattern = _AT_LINE_START_OR_AFTER_TAG + pattern
        if header.isalnum():
            pattern += _AT_LINE_END
        elif header[-1].isalnum():
            pattern += _AT_WORD_END
        patterns.append(pattern)
    return re.compile("|".join(patterns) or _NEVER)


def _before(text: str, mark: str) -> str:
    """Return the text before the first `mark`, or all of it if there is none."""
    return text.partition(mark)[0]


def _after(text: str, mark: str) -> str:
    """Return the text after the first `mark`, or nothing if there is none."""
    return text.partition(mark)[2]


def _between(text: str, first_mark: str, second_mark: str) -> str:
    return _before(_after(text, first_mark), second_mark)


def _common_start(first: str, second: str) -> str:
    """Return what two texts begin with, in whole tags and words."""
    return "".join(commonprefix([_PIECE.findall(first), _PIECE.findall(second)]))  # noqa: RUF071


def _common_end(first: str, second: str) -> str:
    """Return what two texts end with, in whole tags and words."""
    backwards = [_PIECE.findall(text)[::-1] for text in (first, second)]
    return "".join(reversed(commonprefix(backwards)))  # noqa: RUF071
