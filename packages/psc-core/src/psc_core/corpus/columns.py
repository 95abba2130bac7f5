"""psc's own layout: the columns that it reads, and which of a row's columns hold its text."""

import re
from dataclasses import dataclass
from typing import Any, Self

from psc_core.corpus.finish_reasons import FINISH_FIELDS
from psc_core.corpus.tool_calls import parse_if_json
from psc_core.corpus.transcripts import as_entries, read_entries, read_messages
from psc_core.io.table_reader import Row

CONTEXT_COLUMNS = ("id", "group", "system", "templated", "template_options", "tools")
RESPONSE_COLUMNS = (
    *("completion", "tool_calls", "finished", "server_error"),
    *("prompt_ids", "completion_ids"),
)
REASONING_COLUMNS = ("reasoning", "reasoning_content")
PSC_COLUMNS = frozenset({"messages", "turn_inputs", *CONTEXT_COLUMNS, *RESPONSE_COLUMNS})
"""The columns that are no labels."""
CONVERSATION_OR_LABEL = ("conversation", "contents")
"""These hold the messages of a row that has no other text, and are labels in any other row."""
_WHOLE_CONVERSATIONS = ("messages", "conversations", *CONVERSATION_OR_LABEL)
MODEL_COLUMN = "model"
"""The label that says which model wrote a row's responses."""
RESERVED_COLUMNS = frozenset(
    {*PSC_COLUMNS, *REASONING_COLUMNS, *FINISH_FIELDS, MODEL_COLUMN}
    | {"prompt", "conversations", "split_text", "functions"}
)
"""The names that mean something to psc or to a built-in importer."""
NESTED_COLUMNS = frozenset(
    {"prompt", "completion", *_WHOLE_CONVERSATIONS}
    | {"tools", "functions", "tool_calls", "template_options", "turn_inputs"}
)
"""The columns whose objects reach the chat template."""

_GEMINI_SYSTEM = ("system_instruction", "systeminstruction")
_OPENS_OBJECT_LIST = re.compile(r"\s*\[\s*\{")
_MESSAGE_KEYS = {"role", "from", "parts"}


@dataclass(frozen=True)
class TextColumns:
    """The columns that hold a table's text, as `--column` names them."""

    prompt: str
    """It holds a prompt, or messages."""
    completion: str | None
    """None where prompts are wanted."""

    @classmethod
    def named(cls, column: str, prompts: bool) -> Self:
        """Read `PROMPT` or, for a corpus, `PROMPT,COMPLETION`."""
        column = column.strip().lower()
        if prompts:
            return cls(column, None)
        names = re.fullmatch(r"([^,]+),([^,\s][^,]*)", column)  # `a, b` is one column's name.
        return cls(*names.groups()) if names else cls(column, "completion")

    @property
    def layouts(self) -> list[list[str]]:
        """The sets of columns of which a table needs one."""
        plain = [self.prompt, self.completion] if self.completion else [self.prompt]
        if self.completion not in (None, "completion"):
            return [plain]
        conversations = ["messages", self.prompt, *CONVERSATION_OR_LABEL]
        return [plain, *([name] for name in conversations)]

    def with_psc_names(self, row: Row) -> Row:
        """Return the row with its response under `completion`, and any messages under `messages`.

        Those are a list, which is None in a row of plain text. A fault is a `ValueError`.
        """
        row = dict(row)
        if self.completion and self.completion in row:
            row["completion"] = row.pop(self.completion)
        _rename_tool_columns(row)
        if self.completion and row.get("tool_calls"):
            row.setdefault("completion", None)
        column = self._column_of_messages(row)
        entries = None
        if column == "prompt":
            entries = as_entries(row.pop(column), "user")
        elif column:
            entries = read_entries(row.pop(column))
        if column == "contents":
            _rename_gemini_system(row)

        completion = row.get("completion") if self.completion else None
        if isinstance(completion, dict) or _is_object_list(completion):
            replies = as_entries(row.pop("completion"), "assistant")
            if entries is None:
                entries = [{"role": "user", "content": row.get(self.prompt)}]
            repeats_last = column in _WHOLE_CONVERSATIONS and _ends_with_assistant(entries)
            if not repeats_last:
                entries = entries + replies
        row["messages"] = entries
        return row

    def _column_of_messages(self, row: Row) -> str | None:
        named = row.get(self.prompt)
        if _is_object_list(named) or (self.prompt != "prompt" and holds_messages(named)):
            return self.prompt
        is_plain = named is not None and (not self.completion or "completion" in row)
        if is_plain and self.prompt != "messages":
            return None
        if row.get("messages") is not None:
            return "messages"
        for name in (self.prompt, *CONVERSATION_OR_LABEL):
            if name != "prompt" and is_or_spells_object_list(row.get(name)):
                return name
        return None


def holds_messages(cell: Any) -> bool:
    """Return whether a cell is a list of objects with roles, or the JSON of one."""
    if not is_or_spells_object_list(cell):
        return False
    try:
        entries = read_entries(cell)
    except ValueError:
        return False
    return any(entry.keys() & _MESSAGE_KEYS for entry in entries)


def is_or_spells_object_list(cell: Any) -> bool:
    """Return whether a cell is a list of objects, or opens as one does in CSV."""
    if isinstance(cell, str):
        return bool(_OPENS_OBJECT_LIST.match(cell))
    return _is_object_list(cell)


def _is_object_list(cell: Any) -> bool:
    return isinstance(cell, list) and all(isinstance(value, dict) for value in cell)


def _ends_with_assistant(entries: list[dict[str, Any]]) -> bool:
    messages = read_messages(entries, cut_off=True)
    return bool(messages) and messages[-1]["role"] == "assistant"


def _rename_tool_columns(row: Row) -> None:
    """Take OpenAI's older `functions` for the tools, and a count of calls for a label."""
    if row.get("tools") is None and is_or_spells_object_list(row.get("functions")):
        row["tools"] = row.pop("functions")
    calls = row.get("tool_calls")
    if calls is not None and not isinstance(parse_if_json(calls), list | dict):
        row["label_tool_calls"] = row.pop("tool_calls")


def _rename_gemini_system(row: Row) -> None:
    for name in _GEMINI_SYSTEM:
        if name in row and row.get("system") is None:
            row["system"] = row.pop(name)
