"""A model's chat template, given messages in the form that it reads."""

import re
from collections.abc import Mapping, Sequence
from datetime import date
from functools import cached_property
from itertools import product
from typing import Any

from psc_capture.text.call_messages import (
    FIRST_TOOL,
    KEY,
    MALFORMED,
    CallForm,
    calling_stand_in,
    with_malformed_arguments,
)
from psc_core.internal import REASONING_FIELDS, tool_definitions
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

    def __init__(self, tokenizer: Any, text: str | None = None) -> None:
        """`text` is Jinja to use in place of the tokeniser's."""
        self.tokenizer = tokenizer
        self._text = text

    @cached_property
    def source(self) -> str:
        """The template's Jinja text with a fixed date. It is empty if the model has none."""
        if not self._text and not self.tokenizer.chat_template:
            return ""
        source = self._text or self.tokenizer.get_chat_template()
        return _TODAY.sub(lambda call: repr(_TEMPLATE_DATE.strftime(call[1])), source)

    def prompt(self, messages: Sequence[Message], options: Options) -> str:
        """The messages, and then what asks the model for its response."""
        if not self.source:
            return self.with_bos("".join(f"{message['content']}\n\n" for message in messages))
        return self.render(messages, options, asks=True)

    def transcript(self, messages: Sequence[Message], options: Options) -> str:
        """Messages that end with a response. The text is empty if the template refuses them."""
        if not self.source:
            return ""
        try:
            return self.render(messages, options, asks=False)
        except TemplateError:
            return ""

    def render(self, messages: Sequence[Message], options: Options, asks: bool) -> str:
        """The template's text for messages in psc's form, or a `TemplateError`."""
        malformed: list[str] = []
        wanted = [self._in_wanted_form(message, malformed) for message in messages]
        if options.get("tools"):
            options = {**options, "tools": self._tools_in_wanted_form(options["tools"])}
        text = self._apply(wanted, options, asks)
        if not malformed:
            return text
        text = with_malformed_arguments(text, malformed)
        if MALFORMED in text:
            raise TemplateError(
                f"it has no way to write the arguments {malformed[0][:60]!r}, which are no JSON "
                "object. Mend or remove that tool call."
            )
        return text

    def with_bos(self, text: str) -> str:
        """The text with one BOS in front, if this tokeniser puts one before plain text."""
        return self.automatic_bos + text.removeprefix(self.automatic_bos)

    @cached_property
    def automatic_bos(self) -> str:
        first_token = self.tokenizer("a").input_ids[0]
        return self.tokenizer.bos_token if first_token == self.tokenizer.bos_token_id else ""

    def _in_wanted_form(self, message: Message, malformed: list[str]) -> Message:
        content = message["content"]
        text_parts = [{"type": "text", "text": content}]
        if self._wants_text_parts:
            message = message | {"content": text_parts}
        if message.get("tool_calls"):
            message = self._call_form.of(message, malformed)
        elif "tool_calls" in message:  # Some templates look only for the key.
            message = {key: value for key, value in message.items() if key != "tool_calls"}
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
    def _call_form(self) -> CallForm:
        """The first form in which the template shows a call, and not as Python prints objects."""
        content = [{"type": "text", "text": ""}] if self._wants_text_parts else ""
        calling = calling_stand_in("", FIRST_TOOL) | {"content": content}
        question = self._in_wanted_form(USER_STAND_IN, [])
        showing = []
        for null_content, arguments_as_text in product((False, True), repeat=2):
            form = CallForm(arguments_as_text, null_content)
            text = self._render_or_empty([question, form.of(calling, [])], {})
            if FIRST_TOOL in text:
                if f"{{'{KEY}': " not in text:
                    return form
                showing.append(form)
        return showing[0] if showing else CallForm()

    def _tools_in_wanted_form(self, tools: Any) -> Any:
        """Definitions in OpenAI's shape. Bare functions stay so, if the template shows those."""
        if not isinstance(tools, list):
            return tools
        bare_keys = {"name", "description", "parameters"}
        are_bare = all(isinstance(tool, dict) and tool.keys() <= bare_keys for tool in tools)
        return tools if are_bare and self._shows_bare_tools else tool_definitions(tools)

    @cached_property
    def _shows_bare_tools(self) -> bool:
        schema = {"type": "object", "properties": {}}
        tool = {"name": FIRST_TOOL, "description": KEY, "parameters": schema}
        question = self._in_wanted_form(USER_STAND_IN, [])
        return FIRST_TOOL in self._render_or_empty([question], {"tools": [tool]})

    @cached_property
    def _needs_list_of_tools(self) -> bool:
        """A template that is only for use with tools may fail where there are none."""

        def accepts(tools: list[Any] | None) -> bool:
            try:
                self.tokenizer.apply_chat_template(
                    [USER_STAND_IN], tools=tools, tokenize=False, chat_template=self.source
                )
            except Exception:
                return False
            return True

        return not accepts(None) and accepts([])

    def _render_or_empty(self, messages: list[Message], options: Options) -> str:
        try:
            return self._apply(messages, options, asks=False)
        except TemplateError:
            return ""

    def _apply(self, messages: list[Message], options: Options, asks: bool) -> str:
        variables = dict(options)
        tools = variables.pop("tools", None)
        if tools is None and self._needs_list_of_tools:
            tools = []
        try:
            return self.tokenizer.apply_chat_template(
                messages,
                tools=tools,
                add_generation_prompt=asks,
                tokenize=False,
                chat_template=self.source,
                **variables,
            )
        except Exception as error:  # A template is a program, and may raise anything.
            raise TemplateError(first_line(error)) from error


def named_templates(tokenizer: Any) -> dict[str, str]:
    """A tokeniser's chat templates by name. The usual one is `default`."""
    saved = tokenizer.chat_template
    if isinstance(saved, dict):
        return saved
    return {"default": saved} if saved else {}
