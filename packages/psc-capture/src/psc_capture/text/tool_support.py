"""What a chat template would lose of a document's tools, and which template to give instead."""

import json
import re
from functools import cached_property, lru_cache

from psc_capture.text.call_messages import FIRST_TOOL, VALUE, calling_stand_in
from psc_capture.text.template import (
    ANSWER_STAND_IN,
    USER_STAND_IN,
    Template,
    TemplateError,
    named_templates,
)
from psc_core import Document
from psc_core.internal import CallFormat, template_text, tool_definitions
from psc_core.kit import note

_SIGNS_OF_SHIPPED = {"smollm2-tools": "named SmolLM", "smollm3-tools": "Reasoning Mode: "}
"""For each template that comes with psc, words that its model's own template writes."""
_USUAL_CALL = re.compile(r"<tool_call>\s*[\[{<]")


def uses_tools(document: Document) -> bool:
    """Whether a document has a call or a result, in its response or in its history."""
    return bool(document.tool_calls) or any(
        message["role"] == "tool" or message.get("tool_calls") for message in document.messages
    )


class ToolSupport:
    """Finds by trial whether a template shows the tools on offer, and advises on one that does."""

    def __init__(self, template: Template, call_format: CallFormat | None) -> None:
        self._template = template
        self._call_format = call_format
        self._ignores_tools = lru_cache(maxsize=64)(self._renders_alike_without_tools)
        self._has_warned = False

    @cached_property
    def advice(self) -> str:
        """A sentence that names a template which writes calls, if one is known to fit the model."""
        current = self._template
        named = named_templates(current.tokenizer)
        for name, text in named.items():
            template = Template(current.tokenizer, text)
            if template.source != current.source and FIRST_TOOL in _transcript_with_call(template):
                return f"Give --chat-template {name}, which is another of this model's templates."

        chat = [USER_STAND_IN, ANSWER_STAND_IN]
        transcript = current.transcript(chat, {})
        for name, sign in _SIGNS_OF_SHIPPED.items():
            if sign in transcript and self._call_format is None:
                template = Template(current.tokenizer, template_text(name, named))
                if template.transcript(chat, {}) == transcript:
                    return f"Give --chat-template {name}, which adds tool calls to the model's own."
        return "Give --chat-template FILE, with the template that the model's server used."

    def require_definitions(self, document: Document) -> None:
        """Raise if a model that calls tools would not be shown which it has."""
        if self._hides_definitions(document) and uses_tools(document):
            raise TemplateError(
                "it would leave out the definitions in `tools`, which the tool calls rest on. If "
                "the model saw them in its system message, put them there."
            )

    def warn_of_hidden_definitions(self, document: Document) -> None:
        """Say once that the model is about to answer without seeing its tools."""
        if not self._has_warned and self._hides_definitions(document):
            self._has_warned = True
            note(f"Warning: the chat template does not show the model its `tools`. {self.advice}")

    def remarks(self, document: Document) -> list[str]:
        """Notes for the user, each of which completes "3 of the documents ..."."""
        losses = []
        if self._hides_definitions(document):
            losses.append("have `tools` that the template does not show the model")
        if self._call_format is None and _USUAL_CALL.search(document.completion):
            losses.append("seem to spell a tool call, which under this template is only text")
        if document.tool_calls and not self._shows_arguments:
            losses.append("have tool calls whose arguments the template leaves out")
        return [f"{loss}. {self.advice.removesuffix('.')}" for loss in losses]

    @cached_property
    def _shows_arguments(self) -> bool:
        return VALUE in _transcript_with_call(self._template)

    def _hides_definitions(self, document: Document) -> bool:
        """Whether neither the template nor the opening messages tell of a document's tools."""
        tools = document.template_options.get("tools")
        if not tools or not isinstance(tools, list) or document.templated:
            return False
        messages = document.messages
        system = [message for message in messages[:1] if message["role"] == "system"]
        if not self._ignores_tools(json.dumps([system, document.template_options], default=str)):
            return False
        opening = "\n".join(message["content"] for message in messages[: len(system) + 1])
        definitions = [tool for tool in tool_definitions(tools) if isinstance(tool, dict)]
        names = [str(tool.get("function", {}).get("name", "")) for tool in definitions]
        is_defined = ["{" in opening and name in opening for name in names]
        return not (is_defined and all(is_defined))

    def _renders_alike_without_tools(self, setup: str) -> bool:
        """Whether the tools change nothing. `setup` is the system message and options, as JSON."""
        system, options = json.loads(setup)
        messages = [*system, USER_STAND_IN]
        try:
            with_tools = self._template.prompt(messages, options)
            return with_tools == self._template.prompt(messages, options | {"tools": None})
        except TemplateError:
            return False


def _transcript_with_call(template: Template) -> str:
    return template.transcript([USER_STAND_IN, calling_stand_in("", FIRST_TOOL)], {})
