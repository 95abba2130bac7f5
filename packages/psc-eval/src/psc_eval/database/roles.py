"""Finds who says what in a transcript, by the markers of the common chat templates.

A store keeps a conversation only as the model read it, so its messages have to be found again.
"""

import re
from dataclasses import dataclass
from typing import Literal

Role = Literal["system", "user", "assistant", "tool", "text"]
"""`text` is of a transcript whose template is not known, or that has none."""

_OPENERS = [
    re.compile(pattern)
    for pattern in (
        r"<\|im_start\|>(\w+)(?:<\|im_sep\|>|\n)",
        r"<\|start_header_id\|>(\w+)<\|end_header_id\|>",
        r"<\|start_of_role\|>(\w+)<\|end_of_role\|>",
        r"(?:<start_of_turn>|<\|turn>)(\w+)\n",
        r"<\|start\|>(\w+)(?:<\|message\|>)?",
        r"<\|(system|user|assistant|tool|observation)\|>",
        r"<\|START_OF_TURN_TOKEN\|><\|([A-Z]+)_TOKEN\|>",
        r"<\uff5c(System|User|Assistant|tool)(?:\u2581outputs\u2581begin)?\uff5c>",
        r"\[(SYSTEM_PROMPT|AVAILABLE_TOOLS|/?INST|/?TOOL_RESULTS)\]",
    )
]
"""How each family of templates opens a message. The group is its name for the role."""
_ROLE_OF_NAME: dict[str, Role] = {
    "system": "system",
    "developer": "system",
    "system_prompt": "system",
    "available_tools": "system",
    "user": "user",
    "inst": "user",
    "assistant": "assistant",
    "model": "assistant",
    "chatbot": "assistant",
    "/inst": "assistant",
    "/tool_results": "assistant",
}
"""Any other name, such as `ipython` or `observation`, is that of a tool."""
_FRAME = r"""<\|(?:im_end|eot_id|eom_id|eot|eom|end|call|return|endoftext|begin_of_text|end_of_text
        |END_OF_TURN_TOKEN)\|>
    | </?s> | <[be]os> | <end_of_turn> | <turn\|> | <BOS_TOKEN> | \[gMASK\]<sop>
    | <\uff5c(?:begin|end)\u2581of\u2581sentence\uff5c> | \[/(?:SYSTEM_PROMPT|AVAILABLE_TOOLS)\]"""
_FRAME_AT_START = re.compile(rf"\A(?:\s*(?:{_FRAME}))+", re.VERBOSE)
_FRAME_AT_END = re.compile(rf"(?:{_FRAME})\Z", re.VERBOSE)
_LONGEST_MARKER = 30
_TOOL_RESULT = re.compile(r"\s*<tool_(?:response|result)>")
"""Many templates give a tool's result to the model as a message of the user."""
_PLAIN_RESULT = "Result: "
"""So starts a tool's result in psc's template for SmolLM2."""


@dataclass(frozen=True)
class MessageSpan:
    """Where the content of a message lies in a transcript."""

    role: Role
    start: int
    end: int


def find_messages(text: str) -> list[MessageSpan]:
    """Split a transcript into its messages. The model's messages in a row count as one."""
    openers = _openers_in(text)
    if not openers:
        return [MessageSpan("text", 0, len(text))]
    messages = [MessageSpan("system", 0, openers[0].start())]
    ends = [opener.start() for opener in openers[1:]] + [len(text)]
    for opener, end in zip(openers, ends, strict=True):
        role = _ROLE_OF_NAME.get(opener[1].lower(), "tool")
        if role == "user" and _is_tool_result(text, opener.end(), messages[-1]):
            role = "tool"
        start = opener.end()
        if role == messages[-1].role == "assistant":
            start = messages.pop().start
        messages.append(MessageSpan(role, start, end))
    return messages


def _is_tool_result(text: str, start: int, previous: MessageSpan) -> bool:
    """Return whether a user's message that begins at `start` is really a tool's result."""
    if _TOOL_RESULT.match(text, start):
        return True
    if not text.startswith(_PLAIN_RESULT, start):
        return False
    follows_call = without_frame(text[previous.start : previous.end]).endswith("</tool_call>")
    return follows_call or previous.role == "tool"


def _openers_in(text: str) -> list[re.Match[str]]:
    """Go by the family whose marker comes first, since a message may quote those of another."""
    first_matches = [match for pattern in _OPENERS if (match := pattern.search(text))]
    if not first_matches:
        return []
    earliest = min(first_matches, key=lambda match: match.start())
    return list(earliest.re.finditer(text))


def without_frame(text: str) -> str:
    """Return a part of a transcript without the markers that start a text or end a message."""
    text = _FRAME_AT_START.sub("", text).strip()
    while marker := _FRAME_AT_END.search(text, max(len(text) - _LONGEST_MARKER, 0)):
        text = text[: marker.start()].rstrip()
    return text
