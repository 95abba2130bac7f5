"""ShareGPT's layout: a column `conversations`, whose messages have `from` and `value`."""

import re
from contextlib import suppress
from typing import Any

from psc_core.corpus.columns import is_or_spells_object_list
from psc_core.corpus.importer import Importer, Source
from psc_core.corpus.tool_calls import parse_if_json, tool_call
from psc_core.corpus.transcripts import read_entries
from psc_core.io.table_reader import Row

_Entry = dict[str, Any]
_ASSISTANT = ("gpt", "assistant")
_THOUGHT_THEN_CALLS = re.compile(
    r"(<think>.*?</think>)?\s*(?:<tool_call>)?(.*?)(?:</tool_call>)?\s*", re.DOTALL
)


class ShareGpt(Importer):
    """Reads ShareGPT's messages in any column, with LLaMA-Factory's roles for tools."""

    columns = (("conversations",),)

    def convert(self, row: Row, source: Source) -> Row:
        row = dict(row)
        if "conversations" in row and source.column != "conversations":
            conversation = row.pop("conversations")
            if row.get("messages") is None:
                row["messages"] = conversation
        for name in {source.column, "messages", "conversation", "completion"} & row.keys():
            is_plain_text = name in ("prompt", "completion") and isinstance(row[name], str)
            if not is_plain_text and is_or_spells_object_list(row[name]):
                row[name] = _converted_cell(row[name])
        return row


def _converted_cell(cell: Any) -> Any:
    """Return a cell's messages with `role` and `content`, or the cell if it has none to convert."""
    try:
        entries = read_entries(cell)
    except ValueError:
        return cell  # It is reported if it turns out to be the row's conversation.
    messages: list[_Entry] = []
    for entry in map(_renamed, entries):
        if entry.get("role") != "function_call":
            messages.append(entry)
            continue
        calling = _as_calls(entry)
        if messages and _can_take(messages[-1], calling):
            calls = [*(messages[-1].get("tool_calls") or []), *calling["tool_calls"]]
            messages[-1] = messages[-1] | {"tool_calls": calls}
        else:
            messages.append(calling)
    return cell if messages == entries else messages


def _renamed(entry: _Entry) -> _Entry:
    entry = dict(entry)
    if "from" in entry and not entry.get("role"):
        entry["role"] = entry.pop("from")
    if "value" in entry and "role" in entry:
        value = entry.pop("value")
        entry["content"] = entry.get("content") or value
    return entry


def _as_calls(entry: _Entry) -> _Entry:
    """Return a `function_call` as an assistant's message. What is no call's JSON stays its text."""
    thought, calls = "", entry.get("content")
    parts = _THOUGHT_THEN_CALLS.fullmatch(calls) if isinstance(calls, str) else None
    if parts:
        thought, calls = parts[1] or "", parse_if_json(parts[2])
    calls = calls if isinstance(calls, list) else [calls]
    message = entry | {"role": "assistant"}
    if all(isinstance(call, dict) for call in calls):
        with suppress(ValueError):
            tool_calls = [
                tool_call(call.get("id"), call.get("name"), call.get("arguments")) for call in calls
            ]
            return message | {"content": thought, "tool_calls": tool_calls}
    return message


def _can_take(previous: _Entry, calling: _Entry) -> bool:
    """Return whether calls belong to the turn before them, as they do after the model's words."""
    is_only_calls = "tool_calls" in calling and not calling["content"]
    return is_only_calls and previous.get("role") in _ASSISTANT
