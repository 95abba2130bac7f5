"""From what a user types to tokens: a prompt or a conversation, and a response begun by hand."""

from bisect import bisect_right
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from psc_core.base.errors import PscError
from psc_core.corpus.columns import TextColumns, holds_messages
from psc_core.corpus.document import Document
from psc_core.corpus.messages import Message
from psc_core.corpus.rows import row_documents
from psc_core.corpus.transcripts import read_entries, read_messages
from psc_core.model.token_text import BROKEN_CHARACTER
from psc_core.model.tokenizer import Tokenizer
from psc_core.text.scripts import encodable

Objects = str | list[dict[str, Any]]
"""A list of messages or of tools, or its JSON."""
_ANCHOR_TOKENS = 4
"""So many tokens before a text stand for all that decides how its start is tokenised."""


@dataclass(frozen=True)
class Opening:
    """All that the model reads before it writes."""

    document: Document
    """The prompt or the conversation, without any response."""
    prompt: list[int]
    begun: list[int]
    """The tokens of the response that was begun by hand."""


def read_prompt(
    prompt: Objects, response: str, tools: Objects | None
) -> tuple[Document, Message | None]:
    """Return a prompt or a conversation as a corpus would give it, and any begun response.

    A last message of the assistant is a begun response too.
    """
    begun: Message | None = {"content": response} if response.strip() else None
    row: dict[str, Any] = {"prompt": prompt, "tools": tools, "messages": None}
    try:
        if not isinstance(prompt, str) or holds_messages(prompt):
            messages = read_messages(read_entries(prompt), cut_off=True)
            if messages and messages[-1]["role"] == "assistant":
                if begun:
                    raise ValueError("it ends with a response, and another one is begun")
                begun = messages.pop()
            row["messages"] = messages
        [document] = row_documents(row, TextColumns.named("prompt", prompts=True), "The prompt")
    except ValueError as error:
        raise PscError(f"Cannot read the prompt: {error}.") from None
    require_characters([document.messages, document.template_options, begun])
    return document, begun


def require_characters(value: Any) -> None:
    """Refuse a text, or any text within a value, that has half of a surrogate pair."""
    if isinstance(value, Mapping):
        value = list(value.items())
    if isinstance(value, list | tuple):
        for inner in value:
            require_characters(inner)
    elif isinstance(value, str) and encodable(value) != value:
        raise PscError(f"The text {encodable(value)[:40]!r} holds half of a character. Remove it.")


def tokenize_opening(
    tokenizer: Tokenizer, document: Document, begun: Message | None, markers: str | None
) -> Opening:
    """Put a prompt and a begun response through the chat template, as `psc capture` would."""
    prompt = tokenizer.tokenize_prompt(document)
    written: list[int] = []
    if begun:
        prompt, written = _with_response(tokenizer, document, begun, prompt, markers)
    require_room(tokenizer, len(prompt) + len(written))
    return Opening(document, prompt, written)


def require_room(tokenizer: Tokenizer, length: int) -> None:
    """Refuse a text of so many tokens if the model could not write another after it."""
    context = tokenizer.render_any_prompt().context
    if length >= context:
        raise PscError(
            f"The prompt and the response have {length:,} tokens, which leaves no room in the "
            f"model's context of {context:,}. Shorten them."
        )


def _with_response(
    tokenizer: Tokenizer, document: Document, begun: Message, prompt: list[int], markers: str | None
) -> tuple[list[int], list[int]]:
    words = begun["content"].rstrip()
    fields = {
        "completion": words,
        "reasoning": begun.get("reasoning_content", ""),
        "tool_calls": begun.get("tool_calls", []),
        "finished": False,
    }
    rendering = tokenizer.render(document.model_copy(update=fields), markers)
    tokens = rendering.tokens
    start = len(prompt)
    if tokens[:start] != prompt and rendering.sections:
        start = bisect_right(rendering.ends, rendering.sections[0].start)

    # Some templates strip a message. A last space is left out, since it is the next token's.
    line_breaks = begun["content"][len(words) :].rstrip(" ")
    if line_breaks and words and not fields["tool_calls"]:
        last = text_after(tokenizer, tokens[:-1], tokens[-1:])
        if last and BROKEN_CHARACTER not in last:  # It may merge with the break.
            tokens, line_breaks = tokens[:-1], last + line_breaks
        tokens = tokens + tokens_after(tokenizer, tokens, line_breaks, markers)
    return tokens[:start], tokens[start:]


def text_after(tokenizer: Tokenizer, before: Sequence[int], tokens: Sequence[int]) -> str:
    """The text that some tokens add to those before them."""
    anchor = before[-_ANCHOR_TOKENS:]
    return tokenizer.detokenize([*anchor, *tokens])[len(tokenizer.detokenize(anchor)) :]


def tokens_after(
    tokenizer: Tokenizer, before: Sequence[int], text: str, markers: str | None
) -> list[int]:
    """The tokens that add a text to some others, which stay as they are.

    A text alone may get a leading space. So it is tokenised after an anchor, with which it must not
    merge: the text before it if possible.
    """
    for anchor in (tokenizer.detokenize(before[-_ANCHOR_TOKENS:]), "\n", "a", ""):
        anchor_length = len(tokenizer.tokenize_within_response(anchor, markers)) if anchor else 0
        tokens = tokenizer.tokenize_within_response(anchor + text, markers)[anchor_length:]
        if text_after(tokenizer, before, tokens) == text:
            return tokens
    return tokens  # The tokeniser normalises this text.
