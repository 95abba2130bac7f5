"""Tool calls in the text of a response: where each of them lies, and which tool it names."""

import json
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from itertools import pairwise
from typing import NamedTuple

import regex

from psc_core.text.markers import Markers
from psc_core.text.sections import Section
from psc_core.text.units import fenced_code, outside

TAG = regex.compile(r"<[^<>\n]+>|\[/?[A-Z_]+]")
"""A piece of a template's markup, such as `<tool_call>` or `[TOOL_CALLS]`."""
TOOL_NAME = r"[\w./:-]+"
_JSON_OPENING = regex.compile(r'(?s)(?P<before>.*?)\[?\s*\{\s*"(?P<key>\w+)"\s*:\s*"')
_PIECE = regex.compile(rf"{TAG.pattern}|\w+|\S")
_RECIPIENT = regex.compile(rf"\bto=({TOOL_NAME})")
_JSON_OBJECT = r"""\{\s*["']"""
_NOT_IN_CODE = r"(?<!(?:^|[\s(])`)"
_REACH = 300
"""The opening of a call, with its name, has fewer characters than this."""


class ToolCall(NamedTuple):
    """Where a call of a tool stands in a text, in characters, with the markup around it."""

    name: str
    """The tool's name. It is empty if the call breaks off before that, or is too malformed."""
    start: int
    end: int


class Layout(NamedTuple):
    """The sections of a response, and the calls that its answer holds."""

    sections: list[Section]
    calls: list[ToolCall]


@dataclass(frozen=True, kw_only=True)
class CallFormat:
    """How a model's chat template writes tool calls. White space in its fields is optional."""

    opening: str
    """What stands before the name in a response's first call, such as `<tool_call>{"name": "`."""
    after_name: str
    """What follows the name, up to the first argument."""
    next_opening: str
    """What stands before the name in a call that follows another."""
    closing: str = ""
    """The tag after the last call. Without one, a call ends where its brackets close."""
    quotes: str = ""
    """The quotation marks around an argument's text, inside which nothing is markup."""
    tags: tuple[str, ...] = ()
    """All the tags that the template writes in calls."""
    ends: tuple[str, ...] = ()
    """The tags that end a turn only after calls, such as gpt-oss's `<|call|>`."""
    recipients: tuple[str, ...] = ()
    """Where messages have headers, the recipients that are no tools, such as `user`."""

    def layout(
        self, text: str, sections: Sequence[Section], markers: Markers, over: bool = True
    ) -> Layout:
        """The calls in a response whose sections `find_sections` has found.

        Where a call is a message under a header, as gpt-oss writes it, its section grows to hold
        that header, which names the tool. Unless the response is `over`, more may follow.
        """
        if markers.channels:
            return self._layout_under_headers(text, sections, markers)
        calls = []
        for section in sections:
            if section.name == "answer":
                for name, start, end in self.find(text[section.start : section.end], over):
                    calls.append(ToolCall(name, section.start + start, section.start + end))
        return Layout(list(sections), calls)

    def find(self, answer: str, over: bool = True) -> Iterator[ToolCall]:
        """The calls in the text of an answer that has no headers."""
        position = 0
        while head := self._first_head(answer, position):
            starts, position = self._scan(answer, head, over)
            for start, end in zip(starts, [*starts[1:], position], strict=True):
                call = answer[start:end].rstrip()
                yield ToolCall(self._name_in(call), start, start + len(call))

    def without_begun_call(self, text: str, markers: Markers) -> str:
        """The text without an ending that may yet become the opening of a call."""
        if markers.channels:
            may_be_a_name = not self.opening and regex.fullmatch(rf"{TOOL_NAME}(<[^>]*)?", text)
            return "" if may_be_a_name else text
        pattern = _head_pattern(self, self.opening)
        for head in pattern.finditer(text, max(0, len(text) - _REACH), partial=True):
            if head.partial:
                return text[: head.start()]
        return text

    def _first_head(self, answer: str, position: int) -> regex.Match[str] | None:
        """The next opening of a call. One that has no tag is only an example in fenced code."""
        for head in _head_pattern(self, self.opening).finditer(answer, position):
            if TAG.search(self.opening) or list(outside([head.start()], fenced_code(answer))):
                return head
        return None

    def _scan(self, answer: str, head: regex.Match[str], over: bool) -> tuple[list[int], int]:
        """Where each call starts in the run of calls that `head` opens, and where that run ends."""
        starts = [head.start()]
        in_list = head["list"] is not None
        depth = 0
        for step in _step_pattern(self, over).finditer(answer, head.start("call")):
            is_later = step.start() >= head.end()
            if step["closing"] and is_later:
                return starts, step.end()
            if step["opening"] is not None and is_later:
                return starts, step.start()
            if step["next"] is not None:
                if is_later and (depth <= 0 or answer.startswith("<", step.start())):
                    starts.append(step.start())
                    depth = 0
            elif step["down"]:
                depth += 1
            elif step["up"]:
                depth -= 1
                if not self.closing and depth == (-1 if in_list else 0):
                    return starts, step.end()
        return starts, len(answer)

    def _name_in(self, call: str) -> str:
        as_json = _JSON_OPENING.fullmatch(self.opening)
        if as_json:
            return _name_in_json(call, as_json["key"])
        for opening in (self.opening, self.next_opening):
            if head := _head_pattern(self, opening).match(call):
                return head["name"]
        return ""

    def _layout_under_headers(
        self, text: str, sections: Sequence[Section], markers: Markers
    ) -> Layout:
        layout = Layout(list(sections[:1]), [])
        for before, section in pairwise(sections):
            header = text[before.end : section.start].rpartition(markers.close)[2]
            name = self._name_in_header(header)
            if name:
                start = section.start - len(header.lstrip())
                end = start + len(text[start : section.end].rstrip())
                layout.sections.append(Section("answer", start, section.end))
                layout.calls.append(ToolCall(name, start, end))
            else:
                layout.sections.append(section)
        return layout

    def _name_in_header(self, header: str) -> str:
        """The tool that a whole header addresses. Models put that before or after the channel."""
        if "to=" not in self.opening:
            head = _head_pattern(self, self.opening).match(header)
            return head["name"] if head else ""
        recipient = _RECIPIENT.search(header)
        is_whole = header.endswith(">")
        if not recipient or recipient[1] in self.recipients or not is_whole:
            return ""
        return recipient[1].removeprefix(self.opening.rpartition("to=")[2])


def find_layout(
    text: str,
    sections: Sequence[Section],
    markers: Markers,
    call_format: CallFormat | None,
    over: bool = True,
) -> Layout:
    """The sections and calls of a response. A model without a `call_format` makes no calls."""
    if call_format is None:
        return Layout(list(sections), [])
    return call_format.layout(text, sections, markers, over)


def _name_in_json(call: str, key: str) -> str:
    """Models also write the arguments before the name, and JSON that does not parse."""
    with suppress(ValueError, RecursionError):
        fields, _ = json.JSONDecoder().raw_decode(call, call.index("{"))
        if isinstance(fields.get(key), str):
            return fields[key]
    named = regex.search(rf"""["']{key}["']\s*:\s*["']({TOOL_NAME})["']""", call)
    return named[1] if named else ""


def _loosely(markup: str) -> str:
    """A pattern that matches some markup with any white space between its pieces."""
    return r"\s*".join(map(regex.escape, _PIECE.findall(markup)))


@cache
def _head_pattern(call_format: CallFormat, opening: str) -> regex.Pattern[str]:
    """Matches as much of a call as tells it from a mention. Its group `call` follows any list's."""
    as_json = _JSON_OPENING.fullmatch(opening)
    if as_json is None:
        before = opening.removesuffix("[")
        bracket = r"(?P<list>\[)\s*" if before != opening else "(?P<list>(?!))?"
        follower = _loosely(call_format.after_name.lstrip()[:1])
        named = rf"(?P<name>{TOOL_NAME})\s*(?:{follower}|<)"
        space = r"\s*" if opening else r"(?<![\w./:-])"
        return regex.compile(rf"{_NOT_IN_CODE}{_loosely(before)}{space}{bracket}(?P<call>){named}")
    if TAG.search(call_format.opening):
        before = _loosely(as_json["before"]) + r"\s*" if as_json["before"].strip() else ""
        rest = _JSON_OBJECT
    else:
        before = r"(?:<\|python_tag\|>)?" + _loosely(as_json["before"])
        name = rf'"{as_json["key"]}"\s*:\s*"{TOOL_NAME}'
        kind = r'(?:"type"\s*:\s*"function"\s*,\s*)?'
        rest = rf"\{{\s*{kind}{name}{_loosely(call_format.after_name.rstrip('{ '))}"
    return regex.compile(rf"{_NOT_IN_CODE}{before}(?:(?P<list>\[)\s*)?(?P<call>){rest}")


@cache
def _step_pattern(call_format: CallFormat, over: bool) -> regex.Pattern[str]:
    """Matches all that decides where a call ends: texts, tags, brackets and further calls."""
    never = "(?!)"
    opening = _head_pattern(call_format, call_format.opening).pattern
    following = _head_pattern(call_format, call_format.next_opening).pattern
    if _JSON_OPENING.fullmatch(call_format.opening):
        following = _JSON_OBJECT
    steps = [
        rf"(?P<closing>{regex.escape(call_format.closing) or never})",
        rf"(?P<opening>(?={opening if TAG.search(call_format.opening) else never}))",
        rf"(?P<next>(?={following}))",
        *(_text_pattern(mark, call_format, over) for mark in call_format.quotes),
        r"\[/?[A-Z_]+]",
        r"(?P<down>[(\[{])",
        r"(?P<up>[)\]}])",
    ]
    return regex.compile("|".join(steps))


def _text_pattern(mark: str, call_format: CallFormat, over: bool) -> str:
    """Matches an argument's text between quotation marks, or its start if more may follow."""
    unclosed = "(?!)" if over else r"\Z"
    if call_format.after_name.startswith("("):
        # Some templates write a call as Python, but escape nothing in its texts.
        start = rf"(?<=[=:,(\[{{]\s*){mark}"
        return rf"{start}(?s:[^\\]|\\.)*?(?:{mark}(?=\s*[,:)\]}}])|{unclosed})"
    # JSON has no line break in a text, so a missing quotation mark spoils only its own line.
    return rf"{mark}(?:[^{mark}\\\n]|\\.)*+(?:{mark}|{unclosed})"
