"""Renders the turns of a long chat one after another, without rendering its history each time."""

from collections.abc import Callable
from dataclasses import dataclass

from psc_capture.text.template import QUESTION, Message, Options, TemplateError

_SHORT_CHAT = 24
"""Up to so many messages, a chat is rendered whole."""


@dataclass(frozen=True)
class _Rendered:
    messages: list[Message]
    options: Options
    text: str
    next_check: int
    """The number of messages at which the chat is next rendered whole."""


class ChatRenderer:
    """Finds what new messages change by rendering an excerpt of the chat with and without them.

    The excerpt is the chat's opening and its latest messages. Its change is applied to the last
    turn's text only if that ends as the excerpt does. A template could still treat a message by how
    long ago it was, so the result is compared with a whole rendering whenever the chat has doubled.
    """

    def __init__(self, render: Callable[[list[Message], Options], str]) -> None:
        self._render = render
        self._last: _Rendered | None = None
        self._excerpts_are_reliable = True

    def render(self, messages: list[Message], options: Options) -> str:
        last = self._last
        if last is None or not _goes_on_from(last, messages, options):
            return self._keep(messages, options, self._render(messages, options), next_check=0)
        if len(messages) == len(last.messages):
            return last.text

        extended = self._extend(last, messages)
        if extended is None:
            return self._keep(messages, options, self._render(messages, options), last.next_check)
        if len(messages) < last.next_check:
            return self._keep(messages, options, extended, last.next_check)

        whole = self._render(messages, options)
        if extended != whole:
            self._excerpts_are_reliable = False
            has_trusted_excerpts = last.next_check > 0
            if has_trusted_excerpts:
                raise TemplateError("it rewrites the early messages of a long chat.")
        return self._keep(messages, options, whole, next_check=2 * len(messages))

    def _keep(self, messages: list[Message], options: Options, text: str, next_check: int) -> str:
        self._last = _Rendered(list(map(dict, messages)), dict(options), text, next_check)
        return text

    def _extend(self, last: _Rendered, messages: list[Message]) -> str | None:
        """The last text as the new messages change it. None if an excerpt cannot show that."""
        if not self._excerpts_are_reliable or len(last.messages) < _SHORT_CHAT:
            return None
        new_messages = messages[len(last.messages) :]
        excerpt = _marked_excerpt(last.messages, new_messages)
        if excerpt is None:
            return None
        try:
            before = self._render(excerpt, last.options)
            after = self._render(excerpt + new_messages, last.options)
        except TemplateError:
            return None

        old_start, mark, old_end = before.rpartition(QUESTION)
        new_start, _, new_end = after.rpartition(QUESTION)
        if not mark or old_start != new_start or not last.text.endswith(old_end):
            return None
        return last.text.removesuffix(old_end) + new_end


def abridged(messages: list[Message]) -> list[Message]:
    """A chat's opening and its last two exchanges, which decide how a template goes on from it."""
    responses = [place for place, message in enumerate(messages) if message["role"] == "assistant"]
    if len(responses) <= 2:
        return messages
    return [*messages[: responses[0]], *messages[responses[-2] :]]


def _goes_on_from(last: _Rendered, messages: list[Message], options: Options) -> bool:
    return options == last.options and messages[: len(last.messages)] == last.messages


def _marked_excerpt(messages: list[Message], new_messages: list[Message]) -> list[Message] | None:
    """The chat's opening and its latest messages, with a mark before all that may change.

    When a user speaks, many templates drop the reasoning since she last did. The mark then stands
    in her message before that one.
    """
    roles = [message["role"] for message in messages]
    user_speaks = any(message["role"] == "user" for message in new_messages)
    markable = ("user",) if user_speaks else ("user", "tool")
    places = [place for place, role in enumerate(roles) if role in markable]
    if len(places) < 2:
        return None
    marked_place = places[-2]
    responses = [place for place in range(marked_place) if roles[place] == "assistant"]
    if not responses:
        return None

    # Templates look at how a message starts and ends, so the mark goes into its middle.
    content = messages[marked_place]["content"]
    middle = len(content) // 2
    marked = messages[marked_place] | {"content": content[:middle] + QUESTION + content[middle:]}
    opening = messages[: responses[0]]
    return [
        *opening,
        *messages[responses[-1] : marked_place],
        marked,
        *messages[marked_place + 1 :],
    ]
