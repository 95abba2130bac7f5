"""A model's chat template, given messages in the form that it reads."""

import json
import re
from collections.abc import Mapping, Sequence
from datetime import date
from functools import cached_property
from typing import Any

from psc_core.internal import REASONING_FIELDS
from psc_core.kit import first_line

Message = dict[str, Any]
Options = Mapping[str, Any]

QUESTION, REASONING, ANSWER = "\U0010ffe0", "\U0010ffe1", "\U0010ffe2"
"""Private characters that stand in for texts, to show where a template puts those."""
USER_STAND_IN: Message = {"role": "user", "content": QUESTION}
ANSWER_STAND_IN: Message = {"role": "assistant", "content": ANSWER}
TRACE_STAND_IN: Message = {"role": "assistant", "content": ANSWER, "reasoning_content": REASONING}

# Llama's chat template prints today's date, which would make every day's prompts different.
_TEMPLATE_DATE = date(2024, 7, 26)
_TODAY = re.compile(r"""strftime_now\(\s*["']([^"']*)["']\s*\)""")


class TemplateError(Exception):
    """The template refuses some messages, or loses one of them."""


class Template:
    """Renders messages with a tokeniser's chat template, and finds by trial what form it wants."""

    def __init__(self, tokenizer: Any) -> None:
        self._tokenizer = tokenizer

    @cached_property
    def source(self) -> str:
        """The template's Jinja text with a fixed date. It is empty if the model has none."""
        if not self._tokenizer.chat_template:
            return ""
        source = self._tokenizer.get_chat_template()
        return _TODAY.sub(lambda call: repr(_TEMPLATE_DATE.strftime(call[1])), source)

    def prompt(self, messages: Sequence[Message], options: Options) -> str:
        """The messages, and then what asks the model for its response."""
        if not self.source:
            return self.with_bos("".join(f"{message['content']}\n\n" for message in messages))
        return self._apply(list(map(self._in_wanted_form, messages)), options, asks=True)

    def transcript(self, messages: Sequence[Message], options: Options) -> str:
        """Messages that end with a response. The text is empty if the template refuses them."""
        if not self.source:
            return ""
        return self._render_or_empty(list(map(self._in_wanted_form, messages)), options)

    def with_bos(self, text: str) -> str:
        """The text with one BOS in front, if this tokeniser puts one before plain text."""
        return self.automatic_bos + text.removeprefix(self.automatic_bos)

    @cached_property
    def automatic_bos(self) -> str:
        first_token = self._tokenizer("a").input_ids[0]
        return self._tokenizer.bos_token if first_token == self._tokenizer.bos_token_id else ""

    def _in_wanted_form(self, message: Message) -> Message:
        content = message["content"]
        text_parts = [{"type": "text", "text": content}]
        if self._wants_text_parts:
            message = message | {"content": text_parts}
        if message.get("tool_calls") and self._wants_arguments_as_text:
            message = message | {
                "tool_calls": list(map(_with_json_arguments, message["tool_calls"]))
            }
        reasoning = message.get("reasoning_content")
        if not reasoning:
            return message
        if self._wants_thinking_part:
            thinking_part = {"type": "thinking", "thinking": reasoning}
            others = {key: value for key, value in message.items() if key not in REASONING_FIELDS}
            return others | {"content": [thinking_part, *text_parts]}
        return message | dict.fromkeys(REASONING_FIELDS, reasoning)

    @cached_property
    def _wants_text_parts(self) -> bool:
        """Templates of models that also see images may print only content that is a list."""
        if QUESTION in self._render_or_empty([USER_STAND_IN], {}):
            return False
        in_parts = {"role": "user", "content": [{"type": "text", "text": QUESTION}]}
        return QUESTION in self._render_or_empty([in_parts], {})

    @cached_property
    def _wants_thinking_part(self) -> bool:
        """Some of Mistral's templates read reasoning only as a part of the content."""
        in_fields = ANSWER_STAND_IN | dict.fromkeys(REASONING_FIELDS, REASONING)
        if REASONING in self._render_or_empty([USER_STAND_IN, in_fields], {}):
            return False
        parts = [{"type": "thinking", "thinking": REASONING}, {"type": "text", "text": ANSWER}]
        text = self._render_or_empty([USER_STAND_IN, {"role": "assistant", "content": parts}], {})
        prints_the_list = '"thinking"' in text
        return REASONING in text and not prints_the_list

    @cached_property
    def _wants_arguments_as_text(self) -> bool:
        """DeepSeek's templates join a tool call's arguments to other text."""

        def shows(call: Message) -> bool:
            calling = {"role": "assistant", "content": "", "tool_calls": [call]}
            return ANSWER in self._render_or_empty([USER_STAND_IN, calling], {})

        call = {"type": "function", "id": "call", "function": {"name": ANSWER, "arguments": {}}}
        return not shows(call) and shows(_with_json_arguments(call))

    def _render_or_empty(self, messages: list[Message], options: Options) -> str:
        try:
            return self._apply(messages, options, asks=False)
        except TemplateError:
            return ""

    def _apply(self, messages: list[Message], options: Options, asks: bool) -> str:
        variables = dict(options)
        tools = variables.pop("tools", None)
        try:
            return self._tokenizer.apply_chat_template(
                messages,
                tools=tools,
                add_generation_prompt=asks,
                tokenize=False,
                chat_template=self.source,
                **variables,
            )
        except Exception as error:  # A template is a program, and may raise anything.
            raise TemplateError(first_line(error)) from error


def _with_json_arguments(call: Message) -> Message:
    function = call.get("function", {})
    arguments = function.get("arguments", {})
    if isinstance(arguments, str):
        return call
    return call | {"function": function | {"arguments": json.dumps(arguments, ensure_ascii=False)}}
