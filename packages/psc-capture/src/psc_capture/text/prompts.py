"""Writes what a model reads before a response, and checks that the template loses none of it."""

import json
import re
from functools import cached_property
from typing import Any

from psc_capture.text.call_messages import FIRST_TOOL, names_of, with_function
from psc_capture.text.literals import Literals
from psc_capture.text.long_chats import ChatRenderer
from psc_capture.text.parts import (
    MARKUP,
    Part,
    calls_in,
    guarded_parts,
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
from psc_capture.text.tool_support import ToolSupport, uses_tools
from psc_core import Document, PscError, ToolCall
from psc_core.internal import CallFormat, parse_if_json
from psc_core.kit import Markers

_FIRST_WORD = re.compile(r"\s*(<[^<>]+>|\[\w+]|\S+)")
_FIRST_TWO_WORDS = re.compile(r"\s*(\S+(\s+\S+)?)")
_PROMPT_END = 200
"""The last characters of a templated prompt, among which its template asks for the response."""


class PromptWriter:
    """Puts a document's prompt through the template. Its texts have the guards of `Literals`."""

    def __init__(
        self,
        template: Template,
        literals: Literals,
        markers: Markers,
        call_format: CallFormat | None,
    ) -> None:
        self.tools = ToolSupport(template, call_format)
        self._call_format = call_format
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
            prompt = self._chats.render(messages, document.template_options)
            self.tools.require_definitions(document)
        except TemplateError as error:
            raise self.refusal(document, error) from error
        return prompt

    def refusal(self, document: Document, error: TemplateError) -> PscError:
        """The error for a document that the template refuses, or would lose a part of."""
        name = f"the document {document.id!r}" if document.id else "the prompt"
        advice = f"\n{self.tools.advice}" if uses_tools(document) else ""
        return PscError(f"The chat template refuses {name}: {error}{advice}")

    def objection(self, response: Message, options: Options) -> str:
        """What the template says against a response that it does not write."""
        try:
            self._template.render([USER_STAND_IN, response], options, asks=False)
        except TemplateError as error:
            return str(error)
        return "it has no place for the response's tool calls."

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
        spelt_calls = calls_in(parts, markers, self._call_format)
        if foreign_parts or (markers.channels and has_markup(parts)):
            return self._in_fields(guarded, parts, spelt_calls)
        parts = guarded_parts(parts, self._literals, markers, self._call_format)
        guarded["content"] = "".join(map(self._without_mentions, parts))
        if [call.name for call in spelt_calls] == names_of(message.get("tool_calls") or []):
            guarded.pop("tool_calls", None)  # The log has its calls both ways.
        return guarded

    def _in_fields(self, message: Message, parts: list[Part], calls: list[ToolCall]) -> Message:
        """A guarded message whose content the template could not take as it is, taken apart."""
        if calls and self._markers.channels:
            parts, tool_calls = _without_call_messages(parts, calls)
            message.setdefault("tool_calls", self._literals.guard(tool_calls))
        parts = guarded_parts(parts, self._literals, self._markers, self._call_format)
        message["content"] = text_of(parts, "answer").strip()
        message.setdefault("reasoning_content", text_of(parts, "reasoning").strip())
        return message

    def _without_mentions(self, part: Part) -> str:
        if part.kind == MARKUP:
            return part.text
        return Literals.guard_markers(part.text, self._markers.spellings)

    def _require_every_message(self, messages: list[Message], options: Options) -> None:
        """Raise if the template drops a message, as many do with an unknown role.

        Whether it does depends on the roles of a message and of its two neighbours, so each such
        place is tried only once.
        """
        kinds = list(map(_kind, messages))
        setting = json.dumps([kinds[-1], options], sort_keys=True, default=str)
        neighbours = zip(["", *kinds], kinds, [*kinds[1:], ""], strict=False)
        places = {(setting, *three_kinds) for three_kinds in neighbours}
        if places <= self._checked_places:
            return

        trial = [_stand_in(message, number) for number, message in enumerate(messages)]
        prompt = self._template.prompt(trial, options)
        for message, stand_in in zip(messages, trial, strict=True):
            _require_shown(message, stand_in, prompt)
        self._checked_places |= places


def _kind(message: Message) -> str:
    """All of a message that may decide whether a template shows it, or its neighbours."""
    calls = min(len(message.get("tool_calls") or []), 2)
    return f"{message['role']} {bool(message['content'].strip())} {calls}"


def _stand_in(message: Message, number: int) -> Message:
    """The message with its number in place of its text, or in the names of its calls."""
    if message.get("tool_calls"):  # A template may write calls in place of the words beside them.
        calls = [
            with_function(call, name=f"{FIRST_TOOL}_{number}_{index}_")
            for index, call in enumerate(message["tool_calls"])
        ]
        return message | {"tool_calls": calls}
    if message["content"].strip() or message["role"] == "tool":
        return message | {"content": f"{QUESTION}{number}{QUESTION}"}
    return message


def _require_shown(message: Message, stand_in: Message, prompt: str) -> None:
    names = names_of(message.get("tool_calls") or [])
    if names:
        for name, numbered in zip(names, names_of(stand_in["tool_calls"]), strict=True):
            if numbered not in prompt:
                raise TemplateError(f"it would leave out the tool call {name!r}.")
    elif stand_in["content"].strip() and stand_in["content"] not in prompt:
        loss = f"it would leave out the {message['role']} message {message['content'][:40]!r}."
        if message["role"] == "tool":
            raise TemplateError(loss)
        raise TemplateError(f"{loss} Move that text into a message of the user, or remove it.")


def _without_call_messages(
    parts: list[Part], calls: list[ToolCall]
) -> tuple[list[Part], list[Message]]:
    """The parts that are no calls, and the calls, of a response whose messages have headers."""
    kept = []
    tool_calls = []
    position = 0
    for part in parts:
        call = next((call for call in calls if call.start < position <= call.end), None)
        if call is None or part.kind == MARKUP:
            kept.append(part)
        else:
            function = {"name": call.name, "arguments": _arguments_in(part.text, call.name)}
            tool_calls.append({"type": "function", "function": function})
        position += len(part.text)
    return kept, tool_calls


def _arguments_in(body: str, name: str) -> Any:
    """The body of a call's message is its arguments, or an object of its name and those."""
    arguments = parse_if_json(body)
    if isinstance(arguments, dict) and list(arguments) == ["name", "args"]:
        return arguments["args"] if arguments["name"] == name else arguments
    return arguments
