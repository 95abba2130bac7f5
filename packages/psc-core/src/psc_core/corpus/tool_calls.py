"""Converts tool calls and the definitions of tools from any API's shape to OpenAI's."""

from contextlib import suppress
from typing import Any

from psc_core.io.json_rows import parse_json

Call = dict[str, Any]
"""`type`, `function` with its `name` and `arguments`, and perhaps `id`."""


def tool_call(call_id: Any, name: Any, arguments: Any) -> Call:
    """A call in the shape that chat templates take."""
    if not isinstance(name, str):
        raise ValueError("has a tool call without a name")
    function = {"name": name, "arguments": parse_if_json(arguments or {})}
    call = {"type": "function", "function": function}
    return call if call_id is None else {"id": call_id} | call


def read_tool_calls(cell: Any) -> list[Call]:
    """The calls in a field `tool_calls`, from a list or its JSON. A fault is a `ValueError`."""
    calls = parse_if_json(cell or []) or []
    if not isinstance(calls, list) or not all(isinstance(call, dict) for call in calls):
        raise ValueError("has `tool_calls` that are not a list of calls")
    return [_read_call(call) for call in calls]


def _read_call(call: dict[str, Any]) -> Call:
    function = call.get("function") or call.get("custom")
    if isinstance(function, str):  # Inspect has the name there, and the arguments beside it.
        return tool_call(call.get("id"), function, call.get("arguments"))
    fields = function if isinstance(function, dict) else call
    arguments = fields.get("arguments") or fields.get("input") or fields.get("args")
    read = tool_call(call.get("call_id") or call.get("id"), fields.get("name"), arguments)
    if isinstance(call.get("function"), dict):
        return call | {"function": fields | read["function"]}
    return read


def parse_if_json(cell: Any) -> Any:
    """The object or list that a text spells as JSON, even twice. Other values stay as they are.

    The text `null` gives an empty object, as for a call without arguments.
    """
    if not isinstance(cell, str):
        return cell
    with suppress(ValueError):
        parsed = parse_json(cell)
        if isinstance(parsed, str):
            parsed = parse_json(parsed)
        if isinstance(parsed, dict | list):
            return parsed
        if parsed is None:
            return {}
    return cell


def tool_definitions(tools: list[Any]) -> list[Any]:
    """Convert the tools of Anthropic, Gemini, Inspect or the Responses API to OpenAI's shape."""
    definitions = []
    for tool in tools:
        if not isinstance(tool, dict) or "function" in tool:
            definitions.append(tool)
        elif declared := tool.get("functionDeclarations") or tool.get("function_declarations"):
            definitions += tool_definitions(declared)
        elif "name" in tool:
            definitions.append({"type": "function", "function": _function(tool)})
        else:
            definitions.append(tool)
    return definitions


def _function(tool: dict[str, Any]) -> dict[str, Any]:
    schemas = ("parameters", "input_schema", "parametersJsonSchema", "parameters_json_schema")
    function = {
        "name": tool["name"],
        "description": tool.get("description"),
        "parameters": next((tool[key] for key in schemas if tool.get(key) is not None), None),
    }
    return {key: value for key, value in function.items() if value is not None}
