"""Conversations as APIs and logs spell them, as the list of messages that chat templates take."""

from typing import Any

from psc_core.corpus.finish_reasons import is_cut_off
from psc_core.corpus.message_parts import (
    as_json,
    reasoning_text,
    tool_result,
    without_nulls,
)
from psc_core.corpus.messages import Message, is_analysis, is_finished, read_message, unwrapped
from psc_core.corpus.tool_calls import tool_call
from psc_core.io.json_rows import parse_json
from psc_core.io.table_reader import MAX_CHARACTERS

MAX_MESSAGES = 10_000
MAX_CONVERSATION = 4 * MAX_CHARACTERS
"""Characters. A row of `system`, `prompt`, `reasoning` and `completion` can hold as many."""

_CALL_ITEMS = ("function_call", "custom_tool_call")
_RESULT_ITEMS = ("function_call_output", "custom_tool_call_output")


def read_entries(cell: Any) -> list[dict[str, Any]]:
    """The objects of a conversation, from a list or from its JSON. A fault is a `ValueError`."""
    expected = "expected a list of messages, each with a role and content"
    try:
        entries = parse_json(cell) if isinstance(cell, str) else cell
    except ValueError as error:
        raise ValueError(f"{expected}, spelt as JSON: {error}") from None
    if not isinstance(entries, list) or not all(isinstance(entry, dict) for entry in entries):
        raise ValueError(expected)
    return entries


def as_entries(cell: Any, role: str) -> list[dict[str, Any]]:
    """A prompt or a completion is a list of messages, or one, or the content of one."""
    values = cell if isinstance(cell, list) else [cell]
    if not values or any(map(_is_message, values)):
        return read_entries(values)
    entry: dict[str, Any] = {"role": role, "content": values}
    # A choice of the completions API is a text with its finish reason, and has no role.
    if any(isinstance(value, dict) and is_cut_off(value) for value in values):
        entry["finished"] = False
    return [entry]


def read_messages(entries: list[dict[str, Any]], cut_off: bool = False) -> list[Message]:
    """The messages of a conversation. A fault, or too great a size, is a `ValueError`.

    If the last response was `cut_off`, it may lack its content.
    """
    if len(entries) > MAX_MESSAGES:
        raise ValueError(
            f"the conversation has {len(entries):,} messages, and may have at most {MAX_MESSAGES:,}"
        )
    messages: list[Message] = []
    size = 0
    previous_type = None
    for number, entry in enumerate(entries, 1):
        item_type = _item_type(entry)
        try:
            if item_type:
                additions = [_read_item(without_nulls(entry))]
            else:
                additions = read_message(entry, cut_off and number == len(entries))
            size += sum(map(_checked_size, additions))
        except ValueError as error:
            raise ValueError(f"message {number} {error}") from None
        if size > MAX_CONVERSATION:
            raise ValueError(f"the conversation is longer than {MAX_CONVERSATION:,} characters")
        # The Responses API gives one turn's reasoning, text and calls as separate items.
        same_turn = previous_type == "reasoning" or item_type in _CALL_ITEMS
        if same_turn and messages and messages[-1]["role"] == additions[0]["role"] == "assistant":
            _extend_turn(messages[-1], additions[0])
        else:
            messages += additions
        previous_type = "reasoning" if is_analysis(entry) else item_type
    return messages


def last_prompt(messages: list[Message]) -> str:
    """The text that a response answers: the latest of a user or a tool."""
    for message in reversed(messages):
        if message["role"] in ("user", "tool"):
            return message["content"]
    return ""


def _is_message(value: Any) -> bool:
    """Whether a value is a whole entry of a conversation, and not a part of one's content."""
    if not isinstance(value, dict):
        return False
    fields = unwrapped(value)
    return "role" in fields or _item_type(fields) in _CALL_ITEMS


def _item_type(entry: dict[str, Any]) -> Any:
    """The type of an item of the Responses API that is no message, or else None."""
    if entry.get("role") or entry.get("type") == "message":
        return None
    return entry.get("type")


def _read_item(item: dict[str, Any]) -> Message:
    kind = item["type"]
    if kind in _RESULT_ITEMS:
        return tool_result(item.get("call_id"), item.get("output"))
    message: Message = {"role": "assistant", "content": ""}
    if kind in _CALL_ITEMS:
        arguments = item.get("arguments") or item.get("input")
        message["tool_calls"] = [tool_call(item.get("call_id"), item.get("name"), arguments)]
    elif kind == "reasoning":
        reasoning = reasoning_text(item)
        if reasoning:
            message["reasoning_content"] = reasoning
    else:
        raise ValueError(f"has no role, and psc reads no item of the type {repr(kind)[:60]}")
    if not is_finished(item):
        message["status"] = "incomplete"
    return message


def _extend_turn(turn: Message, addition: Message) -> None:
    for key, value in addition.items():
        if key == "reasoning_content" and key in turn:
            turn[key] += "\n\n" + value
        elif key in ("content", "tool_calls") and key in turn:
            turn[key] += value
        else:
            turn[key] = value


def _checked_size(message: Message) -> int:
    """The characters of all of a message's fields, each of which has the limit of a text."""
    total = 0
    for key, value in message.items():
        size = len(as_json(value))
        if size > MAX_CHARACTERS:
            raise ValueError(
                f"has {size:,} characters in {key[:60]!r}, and may have at most {MAX_CHARACTERS:,}"
            )
        total += size
    return total
