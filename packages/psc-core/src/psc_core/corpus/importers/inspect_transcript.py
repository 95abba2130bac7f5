"""Turns one of Inspect's samples into a row: what the model was shown, and what it wrote.

A sample's final messages do not always tell. `react` rewrites the call that submits the answer,
compaction shortens the history, and a configured system message is not among them. So the row is
made from the sample's model events, where it has any.
"""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from psc_core.base.errors import PscError
from psc_core.corpus.columns import MODEL_COLUMN
from psc_core.corpus.finish_reasons import is_cut_off
from psc_core.corpus.messages import Message
from psc_core.corpus.tool_calls import tool_call
from psc_core.corpus.writers import as_given, is_response
from psc_core.io.table_reader import Row


def inspect_row(
    messages: Sequence[Any], events: Iterable[Any] = (), output: Any = None, model: str = ""
) -> Row:
    """Return the row of a sample, from Inspect's own objects, with attachments resolved.

    `model` is the evaluated model. If the conversation was another's, the row names that one.
    """
    calls = [event for event in _outside_scorers(events) if event.event == "model"]
    calls = [_with_input(call, messages) for call in calls]
    turns = _turns_of_conversation(calls, messages)
    writers = Counter(turn.model for turn in turns)
    if writers and model not in writers:
        [(model, _)] = writers.most_common(1)
    written = [turn for turn in turns if turn.model == model and _was_written(turn)]
    if written:
        row = _row_of_events(written)
    elif turns:
        shown = [as_given(_message(message)) for message in turns[0].input]
        row = {"messages": shown, "tools": _tools(turns[0])}
    else:
        row = _row_of_messages(messages, output, has_events=bool(calls))
    return row | {MODEL_COLUMN: model or None}


def has_response(row: Row) -> bool:
    """Return whether the model wrote any of the messages in a row from `inspect_row`."""
    return any(map(is_response, row["messages"]))


def first_prompt(row: Row) -> Row:
    """Return the columns that the model was shown for its first response in such a row."""
    messages = []
    for message in row["messages"]:
        if is_response(message):
            break
        messages.append({key: value for key, value in message.items() if key != "generated"})
    return {"messages": messages, "tools": row.get("tools")}


def _outside_scorers(events: Iterable[Any]) -> Iterator[Any]:
    """Yield the events that are no part of scoring, for which the same model may be called."""
    scoring_spans = set()
    for event in events:
        if event.event == "step" and event.type == "scorer":  # Logs from before spans.
            return
        if event.event == "span_begin":
            if event.type in ("scorers", "scorer") or event.parent_id in scoring_spans:
                scoring_spans.add(event.id)
        elif event.span_id not in scoring_spans:
            yield event


def _with_input(call: Any, messages: Sequence[Any]) -> Any:
    """Return a model call with its input, which `inspect score` may give only as references.

    It does so for a sample that has no long text, and a scorer cannot look them up. They still tell
    how many messages there were, which checks that these were the start of the conversation.
    """
    if call.input or not call.input_refs:
        return call
    from inspect_ai.model import ChatMessageSystem

    configured = call.config.system_message
    system = [ChatMessageSystem(content=configured)] if configured else []
    count = sum(end - start for start, end in call.input_refs) - len(system)
    response = messages[count] if 0 <= count < len(messages) else None
    if response is None or not call.output.choices or response.id != call.output.message.id:
        raise PscError(
            "Inspect does not tell a scorer what the model was shown in this sample. "
            "`psc scan` can read that in the log."
        )
    return call.model_copy(update={"input": [*system, *messages[:count]]})


def _turns_of_conversation(calls: list[Any], messages: Sequence[Any]) -> list[Any]:
    """Return the model calls that went on with the sample's conversation, and not with another."""
    ids = {message.id for message in messages if message.role != "system"} - {None}
    question = _first_question(messages)
    return [
        call
        for call in calls
        if _first_question(call.input) == question
        or any(message.id in ids for message in call.input)
        or any(choice.message.id in ids for choice in call.output.choices)
    ]


def _first_question(messages: Sequence[Any]) -> str | None:
    return next((message.text for message in messages if message.role == "user"), None)


def _was_written(call: Any) -> bool:
    """Return whether a call's output is the model's, and not a provider's error in its place."""
    if call.error or call.pending or not call.output.choices:
        return False
    was_refused = call.output.stop_reason in ("model_length", "content_filter")
    return not was_refused or bool(call.output.usage and call.output.usage.output_tokens)


def _row_of_events(turns: list[Any]) -> Row:
    tools = _tools(turns[0])
    transcript: list[Message] = []
    marked: list[Message] = []  # The same, with what is known of each assistant message.
    turn_inputs: list[Row | None] = []
    for turn in turns:
        shown = [_message(message) for message in turn.input]
        goes_on = shown[: len(transcript)] == transcript
        new = shown[len(transcript) :] if goes_on else _since_last_assistant(shown)
        turn_tools = _tools(turn)
        is_plain = goes_on and turn_tools == tools
        turn_inputs.append(None if is_plain else {"messages": shown, "tools": turn_tools})

        response = _message(turn.output.message)
        transcript += [*new, response]
        marked += [as_given(message) for message in new]
        marked.append(_with_ending(response, turn.output))
    return {
        "messages": marked,
        "tools": tools,
        "turn_inputs": turn_inputs if any(turn_inputs) else None,
        "template_options": (turns[0].config.extra_body or {}).get("chat_template_kwargs"),
        "stop_reason": turns[-1].output.stop_reason,
    }


def _row_of_messages(messages: Sequence[Any], output: Any, has_events: bool) -> Row:
    """Return the row of a sample whose conversation has no model events.

    If it has none at all, as when it was imported, a message of no known source is the model's.
    """
    own_sources = ("generate",) if has_events else ("generate", None)
    marked = []
    for message in messages:
        is_own = message.source in own_sources
        marked.append(_message(message) if is_own else as_given(_message(message)))
    row: Row = {"messages": marked}
    if output is not None and output.choices and has_response(row):
        row["stop_reason"] = output.stop_reason
    return row


def _since_last_assistant(messages: list[Message]) -> list[Message]:
    start = len(messages)
    while start > 0 and messages[start - 1]["role"] in ("user", "tool"):
        start -= 1
    return messages[start:]


def _with_ending(response: Message, output: Any) -> Message:
    if is_cut_off({"stop_reason": output.stop_reason}):
        return response | {"finished": False}
    return response


def _message(message: Any) -> Message:
    """Return a message as Inspect sends it to a server that has OpenAI's API."""
    converted: Message = {"role": message.role, "content": message.text}
    parts = message.content if isinstance(message.content, list) else []
    # psc reads the reasoning among these, and refuses the rest, such as images, by their type.
    others = [part.model_dump(exclude_none=True) for part in parts if part.type != "text"]
    if others:
        converted["content"] = [*others, {"type": "text", "text": message.text}]
    if message.role == "assistant" and message.tool_calls:
        converted["tool_calls"] = [
            tool_call(call.id, call.function, call.arguments) for call in message.tool_calls
        ]
    if message.role == "tool":
        converted["tool_call_id"] = message.tool_call_id
        if message.error:
            converted["content"] = f"Error: {message.error.message}"
    return converted


def _tools(call: Any) -> list[dict[str, Any]]:
    definitions = []
    for tool in call.tools:
        parameters = tool.parameters.model_dump(mode="json", exclude_none=True)
        function = {"name": tool.name, "description": tool.description, "parameters": parameters}
        definitions.append({"type": "function", "function": function})
    return definitions
