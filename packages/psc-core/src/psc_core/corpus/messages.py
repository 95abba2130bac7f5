"""One message as APIs and logs spell it, in the shape that chat templates take."""

from typing import Any

from psc_core.corpus.finish_reasons import FINISH_FIELDS, is_cut_off
from psc_core.corpus.message_parts import (
    Content,
    as_json,
    is_data,
    key_names,
    read_content,
    reasoning_text,
    without_nulls,
)
from psc_core.corpus.tool_calls import read_tool_calls, tool_call

Message = dict[str, Any]
"""`role` and `content`, perhaps `reasoning_content`, and whatever else the message came with."""

REASONING_FIELDS = ("reasoning_content", "reasoning", "thinking")
_ROLES = {
    **dict.fromkeys(("system", "developer"), "system"),
    **dict.fromkeys(("user", "human"), "user"),
    **dict.fromkeys(
        ("assistant", "gpt", "chatgpt", "bard", "bing", "bot", "ai", "model"),
        "assistant",
    ),
    **dict.fromkeys(("tool", "function", "function_response", "observation", "ipython"), "tool"),
}
_CONTENT_FIELDS = ("content", "parts", "text")
_REASONING_LISTS = ("reasoning_details", "thinking_blocks")
"""OpenRouter's and LiteLLM's fields, which mostly repeat one of `REASONING_FIELDS`."""
_MEDIA_FIELDS = ("images", "audio")
_METADATA = {"id", "name", "type", "status", "model", "source", "metadata", "weight", "index"}


def read_message(entry: dict[str, Any], cut_off: bool) -> list[Message]:
    """Return an entry's messages: one for each tool's result among its parts, then the rest.

    A row without an id is named after its messages, so every field that is not read stays as it is.
    A response that was `cut_off` may lack its content. A fault is a `ValueError`.
    """
    fields = unwrapped(entry)
    role = _pop_role(fields)
    has_content = any(key in fields for key in _CONTENT_FIELDS)
    content = _pop_content(fields, role)
    if role == "assistant" and _is_addressed_to_a_tool(fields):
        fields.pop("channel", None)
        name = fields.pop("recipient").removeprefix("functions.")
        content = Content(tool_calls=[tool_call(None, name, content.text)])
    elif is_analysis(fields):
        del fields["channel"]
        content.thoughts.append(content.text)
        content.texts = []
    _pop_reasoning(fields, content)
    _pop_tool_calls(fields, content)
    _refuse_media(fields)
    if content.tool_results and not (content.text or content.thoughts or content.tool_calls):
        return content.tool_results

    message = fields | {"role": role, "content": content.text}
    if content.reasoning:
        message["reasoning_content"] = content.reasoning
    if content.tool_calls:
        message["tool_calls"] = content.tool_calls

    if role == "user":
        may_be_empty = False
    elif has_content or content.thoughts or content.tool_calls:
        may_be_empty = True
    elif _holds_unread_text(fields):
        may_be_empty = False
    else:
        is_null = any(key in entry for key in _CONTENT_FIELDS)
        may_be_empty = is_null or cut_off or not is_finished(message)
    if not content.text and not may_be_empty:
        raise ValueError(
            f"({role}) has no text that psc recognises: it holds {key_names(entry)}. "
            "Put its text under `content`, or remove it"
        )
    return [*content.tool_results, message]


def is_finished(message: Message) -> bool:
    """Whether nothing in an assistant's message says that it was cut off."""
    incomplete = message.get("status") in ("incomplete", "in_progress")
    return not (incomplete or message.get("finished") is False or is_cut_off(message))


def is_analysis(entry: dict[str, Any]) -> bool:
    """Whether an entry is gpt-oss's reasoning, which its Harmony format gives as a message."""
    is_for_itself = entry.get("role") != "tool" and not _is_addressed_to_a_tool(entry)
    return entry.get("channel") == "analysis" and is_for_itself


def _is_addressed_to_a_tool(entry: dict[str, Any]) -> bool:
    """Harmony gives a call as a message whose recipient is the tool."""
    recipient = entry.get("recipient")
    return (
        "channel" in entry and isinstance(recipient, str) and recipient not in ("all", "user", "")
    )


def unwrapped(entry: dict[str, Any]) -> dict[str, Any]:
    """OpenAI's choice and Gemini's candidate hold the message, with its finish reason beside it."""
    fields = without_nulls(entry)
    if "role" in fields:
        return fields
    for key in ("message", "content"):
        if isinstance(fields.get(key), dict):
            inner = fields.pop(key)
            fields.pop("logprobs", None)
            return fields | without_nulls(inner)
    return fields


def _pop_role(fields: dict[str, Any]) -> str:
    default = "user" if "parts" in fields else ""  # Gemini lets a user's message go without one.
    role = str(fields.pop("role", None) or default).strip().lower()
    if not role:
        raise ValueError(f"has no `role`: it holds {key_names(fields)}")
    if role not in _ROLES:
        raise ValueError(f"has the unknown role {role[:60]!r}. Use system, user, assistant or tool")
    return _ROLES[role]


def _pop_content(fields: dict[str, Any], role: str) -> Content:
    content = Content()
    for key in _CONTENT_FIELDS:
        value = fields.pop(key, "")
        if value in ("", [], {}):
            continue
        content = read_content(as_json(value) if role == "tool" and is_data(value) else value)
        break
    refusal = fields.get("refusal")
    if isinstance(refusal, str) and refusal not in content.text:
        if content.text:
            content.texts.append("\n\n")
        content.texts.append(fields.pop("refusal"))
    error = fields.get("error")
    if role == "tool" and isinstance(error, dict) and error.get("message"):
        content.texts = [f"Error: {error['message']}"]  # As Inspect shows the model a failed call.
    return content


def _pop_reasoning(fields: dict[str, Any], content: Content) -> None:
    """Servers repeat the reasoning under several names, so only the first of them counts."""
    values = [fields.pop(key) for key in REASONING_FIELDS if key in fields]
    values += [fields[key] for key in _REASONING_LISTS if key in fields]
    for value in values:
        reasoning = reasoning_text(value)
        if reasoning:
            if reasoning != content.reasoning:
                content.thoughts.insert(0, reasoning)
            return


def _pop_tool_calls(fields: dict[str, Any], content: Content) -> None:
    calls = read_tool_calls(fields.get("tool_calls"))
    if not calls and fields.get("tool_calls"):  # An empty list, spelt as JSON.
        del fields["tool_calls"]
    if calls:
        content.tool_calls = calls
    elif isinstance(fields.get("function_call"), dict):
        function = fields.pop("function_call")
        content.tool_calls.append(tool_call(None, function.get("name"), function.get("arguments")))


def _refuse_media(fields: dict[str, Any]) -> None:
    for key in _MEDIA_FIELDS:
        if fields.get(key):
            raise ValueError(f"has the field {key!r}, and psc reads only text")


def _holds_unread_text(fields: dict[str, Any]) -> bool:
    known = {*_METADATA, *_REASONING_LISTS, *FINISH_FIELDS, "tool_call_id", "function"}
    return any(
        value and isinstance(value, str | list | dict) and key.lower() not in known
        for key, value in fields.items()
    )
