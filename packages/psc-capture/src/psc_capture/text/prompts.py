"""Writes what a model reads before a response, and checks that the template loses none of it."""

import json
import re
from functools import cached_property

from psc_capture.text.literals import Literals
from psc_capture.text.long_chats import ChatRenderer
from psc_capture.text.parts import (
    MARKUP,
    Part,
    has_markup,
    split_foreign_markers,
    split_response,
    text_of,
)
from psc_capture.text.template import (
    QUESTION,
    USER_STAND_IN,
    Message,
    Options,
    Template,
    TemplateError,
)
from psc_core import Document, PscError
from psc_core.kit import Markers

_FIRST_WORD = re.compile(r"\s*(<[^<>]+>|\[\w+]|\S+)")
_FIRST_TWO_WORDS = re.compile(r"\s*(\S+(\s+\S+)?)")
_PROMPT_END = 200
"""The last characters of a templated prompt, among which its template asks for the response."""


class PromptWriter:
    """Puts a document's prompt through the template. Its texts have the guards of `Literals`."""

    def __init__(self, template: Template, literals: Literals, markers: Markers) -> None:
        self._template = template
        self._literals = literals
        self._markers = markers
        self._chats = ChatRenderer(self._render)
        self._checked_places: set[tuple[str, ...]] = set()

    def write(self, document: Document) -> str:
        if self.is_templated(document):
            return self._template.with_bos(document.prompt)
        messages = document.messages
        if not messages:
            return self._template.with_bos("")
        try:
            return self._chats.render(messages, document.template_options)
        except TemplateError as error:
            name = f"the document {document.id!r}" if document.id else "the prompt"
            raise PscError(f"The chat template refuses {name}: {error}") from error

    def is_templated(self, document: Document) -> bool:
        """Whether the prompt says so, or opens as this template does and ends as it does too."""
        if document.templated or document.history is not None or not self._frame:
            return document.templated
        opening, closing = self._frame
        text = document.prompt.strip().removeprefix(self._template.automatic_bos).lstrip()
        return text.startswith(opening) and closing in text[-_PROMPT_END:]

    @cached_property
    def _frame(self) -> tuple[str, str] | None:
        """The template's first word, and the first two that it puts after the user's text."""
        if not self._template.source:
            return None
        try:
            prompt = self._template.prompt([USER_STAND_IN], {})
        except TemplateError:
            return None
        before, _, after = prompt.partition(QUESTION)
        opening = _FIRST_WORD.match(before.removeprefix(self._template.automatic_bos))
        closing = _FIRST_TWO_WORDS.match(after)
        return (opening[1], closing[1]) if opening and closing else None

    def _render(self, messages: list[Message], options: Options) -> str:
        guarded = [self.guarded(message) for message in messages]
        options = self._literals.guard(dict(options))
        prompt = self._template.prompt(guarded, options)
        self._require_every_message(guarded, options)
        return prompt

    def guarded(self, message: Message) -> Message:
        """A message in which only the real markers of an earlier response can act as markers."""
        if message["role"] != "assistant":
            return self._literals.guard(message)
        markers = self._markers
        foreign_parts = split_foreign_markers(message["content"], markers)
        parts = foreign_parts or split_response(message["content"], markers)
        guarded = self._literals.guard(message)
        if foreign_parts or (markers.channels and has_markup(parts)):
            guarded["content"] = self._literals.guard(text_of(parts, "answer").strip())
            reasoning = text_of(parts, "reasoning").strip()
            guarded.setdefault("reasoning_content", self._literals.guard(reasoning))
        else:
            guarded["content"] = "".join(map(self._guarded_part, parts))
        return guarded

    def _guarded_part(self, part: Part) -> str:
        if part.kind == MARKUP:
            return part.text
        return self._literals.guard_markers(part.text, self._markers.spellings)

    def _require_every_message(self, messages: list[Message], options: Options) -> None:
        """Raise if the template drops a message, as many do with an unknown role.

        Whether it does depends on the roles of a message and of its two neighbours, so each such
        place is tried only once.
        """
        roles = [message["role"] for message in messages]
        setting = json.dumps([roles[-1], options], sort_keys=True, default=str)
        neighbours = zip(["", *roles], roles, [*roles[1:], ""], strict=False)
        places = {(setting, *three_roles) for three_roles in neighbours}
        if places <= self._checked_places:
            return

        stand_ins = [f"{QUESTION}{number}{QUESTION}" for number in range(len(messages))]
        trial = [
            message | {"content": stand_in} if _must_be_shown(message) else message
            for message, stand_in in zip(messages, stand_ins, strict=True)
        ]
        prompt = self._template.prompt(trial, options)
        for message, stand_in in zip(messages, stand_ins, strict=True):
            if _must_be_shown(message) and stand_in not in prompt:
                raise TemplateError(
                    f"it would leave out the {message['role']} message {message['content'][:40]!r}."
                    " Move that text into a message of the user, or remove it."
                )
        if all(message["content"].strip() or message.get("tool_calls") for message in messages):
            self._checked_places |= places


def _must_be_shown(message: Message) -> bool:
    """A template may write a tool call in place of the words that came with it."""
    return bool(message["content"].strip()) and not message.get("tool_calls")
