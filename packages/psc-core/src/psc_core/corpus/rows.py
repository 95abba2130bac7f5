"""Makes the documents of one row in psc's own layout."""

from typing import Annotated, Any

from psc_core.base.errors import PscError
from psc_core.corpus.columns import CONTEXT_COLUMNS, RESPONSE_COLUMNS, TextColumns
from psc_core.corpus.document import AcceptsJson, Document
from psc_core.corpus.finish_reasons import is_cut_off
from psc_core.corpus.message_parts import as_json, plain_text
from psc_core.corpus.messages import Message, is_finished
from psc_core.corpus.transcripts import last_prompt, read_entries, read_messages
from psc_core.corpus.writers import is_response
from psc_core.io.table_reader import MAX_CHARACTERS, Record, Row, check_fields


class _TurnInput(Record):
    """What the model was shown for a response, where that is not the messages before it."""

    messages: list[Any]
    tools: list[Any] = []


class _Extras(Record):
    tools: Annotated[list[Any], AcceptsJson] = []
    turn_inputs: Annotated[list[_TurnInput | None], AcceptsJson] = []
    """One for each response that the model wrote."""


def row_documents(row: Row, columns: TextColumns, where: str, shots: int = 0) -> list[Document]:
    """Return a document for each response of a row that `with_psc_names` gave.

    Its first `shots` assistant messages are few-shot examples. `where` is the row's place, for
    errors. A fault in the messages is a `ValueError`.
    """
    is_prompt = columns.completion is None
    fields = _fields(row, is_prompt)
    extras = check_fields(_Extras, row, where)
    if row["messages"] is None:
        fields["prompt"] = _plain_prompt(row, columns, where)
        return [_document(fields, extras.tools, where)]

    messages = read_messages(row["messages"], is_cut_off(row))
    ends_with_response = bool(messages) and messages[-1]["role"] == "assistant"
    if is_prompt and (ends_with_response or not messages):
        raise ValueError("the messages of a prompt must end with one of the user or a tool")
    was_answered = any(row.get(name) is not None for name in ("completion", "finished"))
    has_response = (was_answered and "completion" in row) or bool(row.get("tool_calls"))
    response_is_in_column = has_response and not ends_with_response
    if is_prompt or response_is_in_column:
        turn = sum(map(is_response, _assistant_messages(messages)[shots:]))
        context = {"prompt": last_prompt(messages), "history": messages, "turn": turn}
        return [_document(fields, extras.tools, where).model_copy(update=context)]

    del fields["completion"]  # The last message has it.
    return _turns(_document(fields, [], where), messages, extras, shots)


def _fields(row: Row, is_prompt: bool) -> Row:
    """Return the columns that are fields of the row's last document."""
    fields = {name: row.get(name) for name in CONTEXT_COLUMNS}
    if isinstance(fields["system"], list | dict):
        try:
            fields["system"] = plain_text(fields["system"])
        except ValueError as error:
            raise ValueError(f"the system message {error}") from None
    if not is_prompt:
        fields |= {name: row.get(name) for name in RESPONSE_COLUMNS}
        fields["reasoning"] = row.get("reasoning") or row.get("reasoning_content")
        if is_cut_off(row):
            fields["finished"] = False
    return fields


def _plain_prompt(row: Row, columns: TextColumns, where: str) -> Any:
    """Return the prompt of a row without messages. Only one with a completion may go without."""
    prompt = row.get(columns.prompt)
    if prompt is None and (columns.completion is None or "completion" not in row):
        empty = columns.prompt if columns.prompt in row else "messages"
        raise PscError(f"{where}, column {empty!r} is empty.")
    return prompt


def _document(fields: Row, tools: list[Any], where: str) -> Document:
    document = check_fields(Document, fields, where)
    _check_size("template_options", document.template_options)
    _check_size("tools", tools)
    return _with_tools(document, tools)


def _with_tools(document: Document, tools: list[Any]) -> Document:
    return document.prompted(None, {"tools": tools}) if tools else document


def _turns(last: Document, messages: list[Message], extras: _Extras, shots: int) -> list[Document]:
    """Return a document for each response. They share the messages of their histories.

    `last` has the row's columns. Those about a response are about the last one alone.
    """
    _check_size("tools", extras.tools)
    assistants = [index for index, message in enumerate(messages) if message["role"] == "assistant"]
    responses = [index for index in assistants if is_response(messages[index])]
    if not responses:
        raise ValueError("the conversation has no assistant message")
    if extras.turn_inputs and len(extras.turn_inputs) != len(responses):
        raise ValueError(f"`turn_inputs` needs an item for each of the {len(responses)} responses")
    turn_inputs = dict(zip(responses, extras.turn_inputs, strict=False))

    names = (*RESPONSE_COLUMNS, "reasoning")
    earlier = last.model_copy(update={name: Document.model_fields[name].default for name in names})
    documents: list[Document] = []
    for index in assistants[shots:]:
        message = messages[index]
        if not is_response(message):
            continue
        history, tools = messages[:index], extras.tools
        turn_input = turn_inputs.get(index)
        if turn_input:
            history, tools = read_messages(read_entries(turn_input.messages)), turn_input.tools
        columns = last if index == responses[-1] else earlier
        response = {
            "prompt": last_prompt(history),
            "history": history,
            "turn": len(documents),
            "completion": message["content"],
            "reasoning": message.get("reasoning_content", columns.reasoning),
            "tool_calls": message.get("tool_calls") or columns.tool_calls,
            "finished": columns.finished and is_finished(message),
        }
        documents.append(_with_tools(columns.model_copy(update=response), tools))
    return documents


def _assistant_messages(messages: list[Message]) -> list[Message]:
    return [message for message in messages if message["role"] == "assistant"]


def _check_size(column: str, value: Any) -> None:
    if value and len(as_json(value)) > MAX_CHARACTERS:
        raise ValueError(f"the column {column!r} is longer than {MAX_CHARACTERS:,} characters")
