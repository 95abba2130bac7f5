"""One row of a corpus or a prompts file: which columns hold what, and the documents they make."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from psc_core.base.errors import PscError
from psc_core.corpus.document import AcceptsJson, Document
from psc_core.corpus.finish_reasons import is_cut_off
from psc_core.corpus.message_parts import as_json, plain_text
from psc_core.corpus.messages import Message, is_finished
from psc_core.corpus.transcripts import as_entries, last_prompt, read_entries, read_messages
from psc_core.io.table_reader import MAX_CHARACTERS, Record, Row, Text, check_row
from psc_core.io.text_rows import missing_columns

_CONVERSATION = ("messages", "conversations")
_CONVERSATION_OR_LABEL = ("conversation", "contents")
"""These hold the messages of a row that has no other text, and are labels in any other row."""
_GEMINI_SYSTEM = ("system_instruction", "systeminstruction")
_CONTEXT = ("id", "group", "system", "templated", "template_options", "tools", "split_text")
_RESPONSE = ("completion", "finished", "server_error", "prompt_ids", "completion_ids")
PSC_COLUMNS = frozenset({*_CONVERSATION, *_CONTEXT, *_RESPONSE})
_JSON_OBJECTS = re.compile(r"\s*\[\s*\{")


class _Extras(Record):
    split_text: Annotated[list[Text], AcceptsJson] = []
    """As the ParaScopes authors publish a document: the templated prompt, then each paragraph."""
    tools: Annotated[list[Any], AcceptsJson] = []


@dataclass(frozen=True)
class RowReader:
    """Makes the documents of each row of a table. A fault in the messages is a `ValueError`."""

    path: Path
    column: str
    """The column of the prompt."""
    prompts: bool
    """Whether a row is one document whose response has yet to be written."""

    @property
    def layouts(self) -> list[list[str]]:
        """The sets of columns of which a table needs one."""
        single = [*_CONVERSATION, "split_text", *self._other_conversations]
        return [self._text_columns, *([name] for name in single), ["id", "split"]]

    @property
    def _text_columns(self) -> list[str]:
        """The columns of a row in plain text: the prompt, and in a corpus the completion."""
        return [self.column] if self.prompts else [self.column, "completion"]

    @property
    def _other_conversations(self) -> tuple[str, ...]:
        """The columns that may hold messages under a name that is not psc's."""
        if self.column == "prompt":
            return _CONVERSATION_OR_LABEL
        return self.column, *_CONVERSATION_OR_LABEL

    def with_psc_names(self, row: Row) -> Row:
        """The row with its text under psc's names for the columns, so that it is no label."""
        row = dict(row)
        has_psc_names = row.keys() >= set(self._text_columns) or any(
            name in row for name in _CONVERSATION
        )
        column = self._conversation_column(row)
        if column:
            row["messages"] = row.pop(column)
            if column == "contents":
                _rename_gemini_system(row)
        elif has_psc_names:
            return row
        elif "split_text" in row or row.keys() >= {"id", "split"}:
            row["split_text"] = row.get("split_text") or row.pop("split", None)
            if "id" not in row:
                row["id"] = row.pop("index", None)
        elif all(row.get(name) is not None for name in self._other_conversations if name in row):
            fault = missing_columns(self.path, self.layouts, list(row))
            raise PscError(f"{fault}\nA conversation must be a list of messages, or its JSON.")
        return row

    def _conversation_column(self, row: Row) -> str | None:
        """The column with the row's messages, unless it is one of psc's own."""
        is_named = self.column in (*_CONVERSATION, *_CONVERSATION_OR_LABEL)
        if is_named and _is_or_spells_object_list(row.get(self.column)):
            return self.column
        if self._has_text_columns(row) or any(
            row.get(name) for name in (*_CONVERSATION, "split_text")
        ):
            return None
        names = self._other_conversations
        return next((name for name in names if _is_or_spells_object_list(row.get(name))), None)

    def _has_text_columns(self, row: Row) -> bool:
        return row.get(self.column) is not None and (self.prompts or "completion" in row)

    def documents(self, row: Row, number: int) -> list[Document]:
        """A document for each response of a row that `with_psc_names` returned."""
        fields = self._fields(row)
        extras = check_row(_Extras, fields, self.path, number)
        _check_size("tools", extras.tools)
        messages = None
        if extras.split_text and not self._has_text_columns(row):
            fields |= {"prompt": extras.split_text[0], "templated": True}
            if not self.prompts:
                fields["completion"] = "".join(extras.split_text[1:])
        else:
            messages = self._messages(row)
            if messages is None:
                fields["prompt"] = self._prompt(row, number)
            elif _ends_with_response(messages) or _is_object_list(fields.get("completion")):
                fields.pop("completion", None)

        document = check_row(Document, fields, self.path, number)
        _check_size("template_options", document.template_options)
        if extras.tools:
            document = document.prompted(None, {"tools": extras.tools})
        if not self.prompts and is_cut_off(row):
            document = document.model_copy(update={"finished": False})
        if messages is None:
            return [document]

        if self.prompts and (not messages or _ends_with_response(messages)):
            raise ValueError("the messages of a prompt must end with one of the user or a tool")
        was_answered = fields.get("completion") is not None or fields.get("finished") is not None
        response_is_in_column = (
            was_answered and "completion" in row and not _ends_with_response(messages)
        )
        if self.prompts or response_is_in_column:  # All the messages are then history.
            turn = sum(message["role"] == "assistant" for message in messages)
            context = {"prompt": last_prompt(messages), "history": messages, "turn": turn}
            return [document.model_copy(update=context)]
        return _turns(document, messages)

    def _fields(self, row: Row) -> Row:
        """The columns that are fields of the row's last document."""
        fields = {name: row.get(name) for name in _CONTEXT}
        if isinstance(fields["system"], list | dict):
            try:
                fields["system"] = plain_text(fields["system"])
            except ValueError as error:
                raise ValueError(f"the system message {error}") from None
        if not self.prompts:
            fields |= {name: row.get(name) for name in _RESPONSE}
            fields["reasoning"] = row.get("reasoning") or row.get("reasoning_content")
        return fields

    def _prompt(self, row: Row, number: int) -> Any:
        """The prompt of a row without messages. Only one with a completion may go without."""
        prompt = row.get(self.column)
        if prompt is None and (self.prompts or "completion" not in row):
            names = self.column, *_CONVERSATION, "split_text", *_CONVERSATION_OR_LABEL
            empty = next(name for name in names if name in row)
            raise PscError(f"{self.path}, row {number}, column {empty!r} is empty.")
        return prompt

    def _messages(self, row: Row) -> list[Message] | None:
        """The row's conversation, or None if its prompt and completion are plain text."""
        prompt = None if self.column in _CONVERSATION else row.get(self.column)
        completion = None if self.prompts else row.get("completion")
        replies = []
        if isinstance(completion, dict) or _is_object_list(completion):
            replies = as_entries(completion, "assistant")
        cells = [row[name] for name in _CONVERSATION if row.get(name) is not None]
        cut_off = is_cut_off(row)
        if _is_object_list(prompt):
            entries = as_entries(prompt, "user")
        elif cells and (prompt is None or not self._has_text_columns(row)):
            entries = read_entries(cells[0])
            messages = read_messages(entries, cut_off)
            if not replies or _ends_with_response(messages):
                return messages
        elif replies:
            entries = [{"role": "user", "content": prompt}]
        else:
            return None
        return read_messages(entries + replies, cut_off)


def _rename_gemini_system(row: Row) -> None:
    for name in _GEMINI_SYSTEM:
        if name in row and row.get("system") is None:
            row["system"] = row.pop(name)


def _turns(last: Document, messages: list[Message]) -> list[Document]:
    """A document for each assistant message. They share the messages of their histories.

    `last` has the row's columns. Those about a response are about the last one alone.
    """
    responses = [index for index, message in enumerate(messages) if message["role"] == "assistant"]
    if not responses:
        raise ValueError("the conversation has no assistant message")
    defaults = {name: Document.model_fields[name].default for name in (*_RESPONSE, "reasoning")}
    earlier = last.model_copy(update=defaults)
    documents: list[Document] = []
    prompt = ""
    for index, message in enumerate(messages):
        if message["role"] in ("user", "tool"):
            prompt = message["content"]
        elif message["role"] == "assistant":
            columns = last if index == responses[-1] else earlier
            response = {
                "prompt": prompt,
                "history": messages[:index],
                "turn": len(documents),
                "completion": message["content"],
                "reasoning": message.get("reasoning_content", columns.reasoning),
                "finished": columns.finished and is_finished(message),
            }
            documents.append(columns.model_copy(update=response))
    return documents


def _ends_with_response(messages: list[Message]) -> bool:
    return bool(messages) and messages[-1]["role"] == "assistant"


def _is_object_list(cell: Any) -> bool:
    return isinstance(cell, list) and all(isinstance(value, dict) for value in cell)


def _is_or_spells_object_list(cell: Any) -> bool:
    """Whether a cell is a list of objects, or spells one as it must in CSV."""
    if isinstance(cell, str):
        return bool(_JSON_OBJECTS.match(cell))
    return _is_object_list(cell)


def _check_size(column: str, value: Any) -> None:
    if value and len(as_json(value)) > MAX_CHARACTERS:
        raise ValueError(f"the column {column!r} is longer than {MAX_CHARACTERS:,} characters")
