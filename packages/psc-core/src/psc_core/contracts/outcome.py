"""What an outcome is, and the future of a boundary that it is read from."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, Literal, Protocol

from psc_core.text.calls import ToolCall

Value = str | bool | float | None
"""A class, a truth value or a number. None means that it cannot be told."""
NO_ANSWER = "no answer"
"""The outcome `answer` of a response that ends without giving one."""
NO_TOOL = "none"
"""The outcome `tool` where the rest of the response calls none."""


class Future(Protocol):
    """What follows one boundary, in the stored response or in a rollout, as far as it is in view.

    The view ends where the response was cut off, or sooner if there is a `horizon`.
    """

    @property
    def text(self) -> str:
        """The rest of the response, with any reasoning and its markers."""

    @property
    def answer(self) -> str:
        """The response from its start, before the boundary too, without its reasoning."""

    @property
    def calls(self) -> Sequence[ToolCall]:
        """The tool calls whose names are written in `text`, with their places in it."""

    @property
    def finished(self) -> bool:
        """Whether the response ends in view."""

    @property
    def prompt(self) -> str:
        """The user's last message."""

    @property
    def labels(self) -> Mapping[str, Any]:
        """The user's own columns."""

    @property
    def unit(self) -> str:
        """The unit that follows the boundary. It is empty if the response ends first."""

    @property
    def unit_ends(self) -> bool:
        """Whether that unit ends in view."""

    @property
    def index(self) -> int:
        """How many of the document's units come before the boundary."""

    @property
    def last(self) -> bool:
        """Whether the section ends in view, and with that unit."""

    @property
    def tokens(self) -> int:
        """How many tokens `text` has."""

    @property
    def section_tokens(self) -> int | None:
        """How many tokens follow up to the end of the section's last unit, if that is in view."""

    @property
    def horizon(self) -> int | None:
        """How many tokens are in view at most."""

    def tokens_before(self, character: int) -> int:
        """Return how many tokens of `text` lie wholly before one of its characters."""


class Outcome(ABC):
    """Reads one value from a future, for `psc resample`, a forecast's target or steering."""

    scope: Literal["unit", "rest", "response"] = "rest"
    """What the value is about: the next `unit`, at whose end a rollout stops, the `rest` of the
    response, or the whole `response`, so that all the boundaries of a response share one value."""
    label: str | None = None
    """The label that it needs. psc checks it first, and leaves out the documents that lack it."""
    needs_calls: bool = False
    """Whether it reads `calls`. psc then refuses a store that does not record them."""

    event: str = "the end of the response"
    """What `tokens_to_event` counts to, in words."""
    is_final_at_event: bool = False
    """Whether a rollout keeps its value if it is cut off after that event."""
    is_local: bool = False
    """Whether each boundary asks a question of its own, as "is the next unit the last?" does. An
    outcome of the `rest` is otherwise one question until its event, and is then asked again."""
    decided_within: int | None = None
    """How many tokens always decide it, if a few do. A longer horizon would only lose data."""
    nears_with_position: bool = True
    """Whether the position alone could forecast an outcome of the `rest`, as its event comes within
    the horizon. Only boundaries that are equally far into their responses are then compared."""

    @abstractmethod
    def read(self, future: Future) -> Value:
        """Return the value: a string for a class, a truth value, a number, or None if unknown."""

    def are_same(self, first: str, second: str) -> bool:
        """Return whether two classes are one. It is simpler if `read` gives each one spelling."""
        return first == second

    def tokens_to_event(self, future: Future) -> int | None:
        """Return how far after the boundary the value is decided, if that is in view."""
        return future.tokens if self.scope == "response" and future.finished else None

    def remarks(self) -> Sequence[str]:
        """Return sentences that the user should know about the values that have been read."""
        return ()
