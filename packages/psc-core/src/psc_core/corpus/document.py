"""A document: one response, with all that the model saw before it."""

from collections.abc import Mapping
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, NonNegativeInt, SkipValidation

from psc_core.corpus.messages import Message
from psc_core.corpus.tool_calls import Call, read_tool_calls
from psc_core.io.json_rows import parse_json
from psc_core.io.table_reader import Record, Text

AcceptsJson = BeforeValidator(lambda value: parse_json(value) if isinstance(value, str) else value)
"""Marks a field whose list or object may be given as JSON text, as it must be in CSV."""
_Tokens = Annotated[list[NonNegativeInt], AcceptsJson]
_ALWAYS_IN_CONTENT = (
    *("id", "prompt", "completion", "finished", "templated"),
    *("prompt_ids", "completion_ids"),
)
_IN_CONTENT_IF_SET = ("reasoning", "system", "history", "template_options", "tool_calls")


class Document(Record):
    """One response of the model, with all that it saw before."""

    id: str = ""
    prompt: Text = ""
    """In a conversation, the latest message of the user or a tool."""
    completion: Text = ""
    finished: bool = True
    """False if the response was cut off, which makes its last unit no reference."""
    server_error: Text | None = None
    """Why a server refused the prompt. The document then has no response, not an empty one."""
    templated: bool = False
    """True if `prompt` already holds the chat template."""
    prompt_ids: _Tokens | None = None
    completion_ids: _Tokens | None = None
    reasoning: Text = ""
    """The thinking before `completion`, where it does not stand inside it between markers."""
    tool_calls: Annotated[list[Call], BeforeValidator(read_tool_calls)] = []
    """The calls that follow `completion`, in OpenAI's shape, with their arguments as objects."""
    system: Text = ""
    """The system message, unless `history` has one."""
    history: SkipValidation[list[Message] | None] = None
    """In a conversation, every message before the response."""
    template_options: Annotated[dict[str, Any], AcceptsJson] = {}
    """Variables of the chat template, such as `enable_thinking` and `tools`."""
    turn: int = 0
    """How many responses come before it in its conversation, apart from few-shot examples."""
    group: str = ""
    """Shared by the documents of one conversation or prompt. It decides the split."""
    labels: SkipValidation[dict[str, Any]] = {}
    """The other columns of its row."""

    @property
    def messages(self) -> list[Message]:
        """All that the model saw, as a chat template takes it."""
        messages = self.history
        if messages is None:
            messages = [{"role": "user", "content": self.prompt}]
        has_system = bool(messages) and messages[0]["role"] == "system"
        if self.system and not has_system:
            return [{"role": "system", "content": self.system}, *messages]
        return messages

    def content(self) -> dict[str, Any]:
        """The fields that decide the document's tokens. A store records a hash of them.

        Some are there only when they are set, which keeps the hash of a corpus without them.
        """
        return {
            name: value
            for name, value in vars(self).items()
            if name in _ALWAYS_IN_CONTENT or (name in _IN_CONTENT_IF_SET and value)
        }

    def prompted(self, system: str | None, options: Mapping[str, Any] | None) -> Self:
        """A copy with a system message and template options, where it has none of its own."""
        defaults = {
            "system": self.system or system or "",
            "template_options": {**(options or {}), **self.template_options},
        }
        return self.model_copy(update=defaults)
