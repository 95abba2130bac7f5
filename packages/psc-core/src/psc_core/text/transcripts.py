"""Messages as OpenAI's API and ShareGPT spell them, in the one shape that chat templates take."""

from contextlib import suppress
from typing import Any

from psc_core.formats.file_types import parse_json

Message = dict[str, Any]
"""`role` and `content`, perhaps `reasoning_content`, and whatever else the message came with."""

_ROLES = {role: role for role in ("system", "user", "assistant", "tool")} | {
    "developer": "system",
    "human": "user",
    **dict.fromkeys(("gpt", "chatgpt", "model", "function_call"), "assistant"),
    **dict.fromkeys(("function", "function_response", "observation", "ipython"), "tool"),
}
REASONING_FIELDS = ("reasoning_content", "reasoning", "thinking")


def read_messages(cell: Any) -> list[Message]:
    """From a list, or from its JSON. A fault is a `ValueError`."""
    given = parse_json(cell) if isinstance(cell, str) else cell
    if not isinstance(given, list) or not all(isinstance(one, dict) for one in given):
        raise ValueError("expected a list of messages, each with a role and content")
    messages = []
    for number, one in enumerate(given, 1):
        try:
            messages.append(_message({key: v for key, v in one.items() if v is not None}))
        except ValueError as error:
            raise ValueError(f"message {number} {error}") from None
    return messages


def _message(given: dict[str, Any]) -> Message:
    role = str(given.pop("role", None) or given.pop("from", "")).strip().lower()
    if role not in _ROLES:
        raise ValueError(f"has the unknown role {role!r}. Use system, user, assistant or tool")
    thoughts = [str(given.pop(key)) for key in REASONING_FIELDS if key in given]
    thoughts = [text for text in thoughts if text][:1]
    content = given.pop("content", None) or given.pop("value", "")
    texts = []
    for part in content if isinstance(content, list) else [content]:
        if isinstance(part, str | int | float):
            texts.append(str(part))
            continue
        kind = part.get("type") or "text" if isinstance(part, dict) else type(part).__name__
        if kind == "thinking" and isinstance(part.get(kind), str):
            thoughts.append(part[kind])
        elif kind in ("text", "input_text", "output_text") and isinstance(part.get("text"), str):
            texts.append(part["text"])
        else:
            raise ValueError(f"has a part of the type {kind!r}, and psc reads only text")
    for call in given.get("tool_calls") or ():
        # The API spells arguments as JSON, and templates expect their values.
        with suppress(ValueError, TypeError, LookupError):
            call["function"]["arguments"] = parse_json(call["function"]["arguments"])
    message = given | {"role": _ROLES[role], "content": "".join(texts)}
    return message | ({"reasoning_content": "\n\n".join(thoughts)} if thoughts else {})


def last_prompt(messages: list[Message]) -> str:
    """The text that a response answers: the latest of a user or a tool."""
    return next((m["content"] for m in reversed(messages) if m["role"] in ("user", "tool")), "")


def first_prompt(messages: list[Message]) -> str:
    return next((one["content"] for one in messages if one["role"] == "user"), "")
