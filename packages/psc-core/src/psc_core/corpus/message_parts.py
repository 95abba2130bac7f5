"""The parts of a message's content, as OpenAI, Anthropic, Gemini and Inspect write them."""

import json
from dataclasses import dataclass, field
from typing import Any

from psc_core.corpus.tool_calls import tool_call

_TEXT_TYPES = ("text", "input_text", "output_text")
_REASONING_TYPES = (
    "thinking",
    "reasoning",
    "reasoning_text",
    "summary_text",
    "reasoning.text",
    "reasoning.summary",
)
_ENCRYPTED_TYPES = ("redacted_thinking", "redacted_reasoning", "reasoning.encrypted")
_REASONING_KEYS = ("thinking", "reasoning", "text", "content", "summary")
"""Where a part may hold its reasoning. A summary counts only where the full text is withheld."""
_PART_KEYS = {
    *("type", "text", "functionResponse", "function_response"),
    *("inlineData", "inline_data", "fileData", "file_data"),
}
_SIGNATURE_KEYS = {"thought", "thoughtSignature", "thought_signature"}
_ENCRYPTED_KEYS = {"encrypted_content", "signature", "redacted", *_SIGNATURE_KEYS}


@dataclass
class Content:
    """A message's content, sorted by what a chat template does with each part."""

    texts: list[str] = field(default_factory=list)
    thoughts: list[str] = field(default_factory=list)
    """Encrypted reasoning leaves an empty string."""
    tool_calls: list[dict[str, Any]] = field(default_factory=list)
    tool_results: list[dict[str, Any]] = field(default_factory=list)
    """Each is a message of its own, with the role `tool`."""

    @property
    def text(self) -> str:
        return "".join(self.texts)

    @property
    def reasoning(self) -> str:
        return _join_thoughts(self.thoughts)

    def add(self, part: Any) -> None:
        """Takes in a text, a part or a list of them. Anything else is a `ValueError`."""
        if isinstance(part, str | int | float):
            self.texts.append(str(part))
        elif isinstance(part, list):
            for inner in part:
                self.add(inner)
        elif isinstance(part, dict):
            self._add_object(without_nulls(part))
        else:
            raise ValueError(_unreadable(type(part).__name__))

    def _add_object(self, part: dict[str, Any]) -> None:
        kind = part.get("type") or "text"
        if kind in _REASONING_TYPES or kind in _ENCRYPTED_TYPES or part.get("thought") is True:
            self.thoughts.append(reasoning_text(part))
        elif kind in _TEXT_TYPES and isinstance(part.get("text"), str):
            self.texts.append(part["text"])
        elif kind == "refusal" and isinstance(part.get("refusal"), str):
            self.texts.append(part["refusal"])
        elif kind == "tool_use" and "input" in part:
            self.tool_calls.append(tool_call(part.get("id"), part.get("name"), part["input"]))
        elif kind == "tool_result":
            self.tool_results.append(tool_result(part.get("tool_use_id"), part.get("content", "")))
        elif kind == "text":
            self._add_untyped(part)
        else:
            raise ValueError(_unreadable(kind))

    def _add_untyped(self, part: dict[str, Any]) -> None:
        """Gemini's parts have no type, and their keys are in camel case or in snake case."""
        call = part.get("functionCall") or part.get("function_call")
        answer = part.get("functionResponse") or part.get("function_response")
        if isinstance(call, dict):
            self.tool_calls.append(tool_call(call.get("id"), call.get("name"), call.get("args")))
        elif isinstance(answer, dict) and not answer.get("parts"):
            result = tool_result(answer.get("id"), as_json(answer.get("response")))
            self.tool_results.append(without_nulls(result | {"name": answer.get("name")}))
        elif "parts" in part:
            self.add(part["parts"])
        elif not part or part.keys() - _SIGNATURE_KEYS:
            raise ValueError(f"has a part that holds {key_names(part)}, and psc reads only text")


def read_content(value: Any) -> Content:
    content = Content()
    content.add(value)
    return content


def plain_text(value: Any) -> str:
    """The text of content that may hold nothing else, such as a tool's result."""
    content = read_content(value)
    if content.thoughts or content.tool_calls or content.tool_results:
        raise ValueError("has reasoning or a tool's part where only text can stand")
    return content.text


def reasoning_text(value: Any) -> str:
    """The readable reasoning in a field or a part, exactly as it was written."""
    if isinstance(value, list):
        return _join_thoughts([reasoning_text(part) for part in value])
    if isinstance(value, bool):  # It only says whether the model was asked to think.
        return ""
    if not isinstance(value, dict):
        return str(value)
    part = without_nulls(value)
    if part.get("type") in _ENCRYPTED_TYPES:
        return ""
    if part.get("redacted"):  # Inspect then keeps the encrypted text under `reasoning`.
        return reasoning_text(part.get("summary", ""))
    if part.keys().isdisjoint({*_REASONING_KEYS, *_ENCRYPTED_KEYS}):
        raise ValueError(f"has reasoning that holds {key_names(part)}, but no `text`")
    for key in _REASONING_KEYS:
        if text := reasoning_text(part.get(key, "")):
            return text
    return ""


def tool_result(call_id: Any, output: Any) -> dict[str, Any]:
    if is_data(output):
        output = as_json(output)
    return without_nulls(
        {
            "role": "tool",
            "tool_call_id": call_id,
            "content": plain_text("" if output is None else output),
        }
    )


def is_data(result: Any) -> bool:
    """Whether a tool's result is an object or a list of its own, and not parts of a message."""
    if isinstance(result, list):
        return any(isinstance(value, int | float) or is_data(value) for value in result)
    return isinstance(result, dict) and _PART_KEYS.isdisjoint(result)


def as_json(value: Any) -> str:
    """A value as a template would print it: text as it is, and anything else as JSON."""
    if isinstance(value, str):
        return value
    return json.dumps(value, ensure_ascii=False, default=str)


def without_nulls(fields: dict[str, Any]) -> dict[str, Any]:
    """Parquet gives every object the keys of all the others, and SDKs save unset keys too."""
    return {key: value for key, value in fields.items() if value is not None}


def key_names(fields: dict[str, Any]) -> str:
    return ", ".join(map(repr, fields))[:100] or "nothing"


def _join_thoughts(thoughts: list[str]) -> str:
    return "\n\n".join(thought for thought in thoughts if thought)


def _unreadable(kind: Any) -> str:
    return f"has a part of the type {repr(kind)[:60]}, and psc reads only text"
