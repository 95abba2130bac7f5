"""The outcomes `calls` and `tool`, and which of a response's tool calls lie ahead of a boundary."""

from collections.abc import Iterable

from psc_core import Future, Outcome, ToolCall, internal

_UNNAMED = "unnamed tool"


class Calls(Outcome):
    """Whether the rest of the response calls a tool."""

    event = "the call"
    needs_calls = True
    is_final_at_event = True

    def read(self, future: Future) -> bool | str:
        return bool(future.calls)

    def tokens_to_event(self, future: Future) -> int | None:
        if not future.calls:
            return None
        return max(0, future.tokens_before(future.calls[0].start))


class Tool(Calls):
    """The name of the tool that the response calls next."""

    def read(self, future: Future) -> str:
        if not future.calls:
            return internal.NO_TOOL
        return future.calls[0].name or _UNNAMED


def calls_ahead(
    calls: Iterable[ToolCall], text: str, view: slice, is_finished: bool
) -> list[ToolCall]:
    """Return the calls that get their name within a `view` of the text, placed in that view.

    A call counts until its name is written, and only once the character after the name is in view.
    So it counts at the same boundaries whether or not the response is cut off later.
    """
    ahead = []
    for name, start, end in calls:
        name_start = text.find(name, start, end) if name else -1
        named_at = end if name_start < 0 else name_start + len(name)
        if view.start < named_at and (is_finished or named_at < view.stop):
            ahead.append(
                ToolCall(name, max(start - view.start, 0), min(end, view.stop) - view.start)
            )
    return ahead
