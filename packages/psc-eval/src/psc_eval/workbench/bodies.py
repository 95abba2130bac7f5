"""What the page may send. It names a decoder, forecast or outcome by its place in the offer."""

from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

from psc_eval.workbench import limits

Index = Annotated[int, Field(ge=0, le=limits.WHOLE_NUMBER)]
"""An id, or a place in a list."""
_Text = Annotated[str, Field(max_length=limits.CHARACTERS)]
_ShortText = Annotated[str, Field(max_length=limits.SHORT_TEXT)]
_Decoders = Annotated[list[Index], Field(max_length=100)]


class Body(BaseModel):
    """The base of all that is sent. By itself it is a command without arguments."""

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)


class ToolCall(Body):
    name: _ShortText
    arguments: _Text


class Message(Body):
    role: Literal["system", "user", "assistant", "tool"]
    content: _Text
    tool_calls: Annotated[list[ToolCall], Field(max_length=limits.MESSAGES)] = []

    def in_openai_shape(self) -> dict[str, Any]:
        message: dict[str, Any] = {"role": self.role, "content": self.content}
        if self.tool_calls:
            message["tool_calls"] = [
                {"type": "function", "function": call.model_dump()} for call in self.tool_calls
            ]
        return message


class Writing(Body):
    """The base of any command that makes or extends a branch."""

    decoders: _Decoders | None = None
    """They guess at each boundary. None stands for those that the branch had."""


class Prompt(Writing):
    messages: Annotated[list[Message], Field(min_length=1, max_length=limits.MESSAGES)]
    begun: _Text = ""
    temperature: Annotated[float, Field(ge=0, le=limits.TEMPERATURE)] | None = None
    max_new_tokens: Annotated[int, Field(ge=1, le=limits.NEW_TOKENS)] | None = None
    seed: Annotated[int, Field(ge=0, le=limits.WHOLE_NUMBER)] | None = None

    @model_validator(mode="after")
    def _check_conversation(self) -> Self:
        last = self.messages[-1]
        if last.role not in ("user", "tool"):
            raise ValueError("the last message must be the user's")
        if last.role == "user" and not last.content.strip():
            raise ValueError("the last message is empty")
        characters = len(self.begun)
        for message in self.messages:
            characters += len(message.content)
            characters += sum(len(call.arguments) for call in message.tool_calls)
        if characters > limits.CHARACTERS:
            raise ValueError(f"a conversation may have at most {limits.CHARACTERS:,} characters")
        return self


class Redraw(Writing):
    unit: Index


class Edit(Redraw):
    text: _Text
    keep_rest: bool = False


class Push(Redraw):
    forecast: Index
    strength: Annotated[float, Field(ge=-limits.STRENGTH, le=limits.STRENGTH)]


class Guess(Body):
    decoders: _Decoders


class OutcomeChoice(Body):
    id: Index
    argument: _ShortText | None = None


class Rollouts(Body):
    unit: Index | None
    count: Annotated[int, Field(ge=1, le=limits.ROLLOUTS)]
    outcome: OutcomeChoice


class StateQuery(Body):
    since: Index | None = None


class RolloutsQuery(Body):
    outcome: Index
    argument: _ShortText | None = None

    @property
    def choice(self) -> OutcomeChoice:
        return OutcomeChoice(id=self.outcome, argument=self.argument)


class ShiftsQuery(RolloutsQuery):
    against: Index
    against_unit: Index


class TranscriptsQuery(Body):
    search: _ShortText = ""
    offset: Index = 0
