"""Messages with tool calls: the forms that templates want, and stand-ins to try them on."""

import json
import re
from dataclasses import dataclass
from typing import Any

Message = dict[str, Any]

FIRST_TOOL, SECOND_TOOL, KEY, VALUE = "pscfirst", "pscsecond", "psckey", "pscvalue"
"""Words that stand in for the parts of a call, to show where a template puts those."""
MALFORMED = "pscmalformed"
"""The only key of an object that stands in for arguments which are no JSON object."""
_MALFORMED_STAND_IN = re.compile(rf'\{{\s*"{MALFORMED}":\s*(\d+)\s*\}}')


def calling_stand_in(words: str, *tools: str) -> Message:
    """An assistant's message that says some words, and then calls each of these made-up tools."""
    calls = []
    for name in tools:
        call_id = name[:9].ljust(9, "0")  # Mistral's templates want nine characters.
        function = {"name": name, "arguments": {KEY: VALUE}}
        calls.append({"type": "function", "id": call_id, "function": function})
    return {"role": "assistant", "content": words, "tool_calls": calls}


def names_of(calls: list[Message]) -> list[str]:
    return [call["function"]["name"] for call in calls]


def with_function(call: Message, **fields: Any) -> Message:
    """A copy of a call with another `name` or other `arguments`."""
    return call | {"function": call["function"] | fields}


@dataclass(frozen=True)
class CallForm:
    """How a template wants a message with calls."""

    arguments_as_text: bool = False
    """DeepSeek's templates join the arguments to other text."""
    null_content: bool = False
    """Some of them write calls only where the content is null."""

    def of(self, message: Message, malformed: list[str]) -> Message:
        """The message in this form. It adds to `malformed` the arguments that it replaces."""
        calls = []
        for call in message["tool_calls"]:
            arguments = call["function"]["arguments"]
            if self.arguments_as_text:
                arguments = _as_text(arguments)
            elif not isinstance(arguments, dict):  # As text, they would be encoded a second time.
                malformed.append(_as_text(arguments))
                arguments = {MALFORMED: len(malformed) - 1}
            calls.append(with_function(call, arguments=arguments))
        if self.null_content and not message["content"]:
            message = message | {"content": None}
        return message | {"tool_calls": calls}


def with_malformed_arguments(text: str, malformed: list[str]) -> str:
    """A template's text with arguments as the model wrote them, in place of their stand-ins."""
    return _MALFORMED_STAND_IN.sub(lambda stand_in: malformed[int(stand_in[1])], text)


def _as_text(arguments: Any) -> str:
    if isinstance(arguments, str):
        return arguments
    return json.dumps(arguments, ensure_ascii=False, default=str)
