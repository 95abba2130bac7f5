"""Finds how a model writes tool calls, by giving its template some that are made up."""

import re
from os.path import commonprefix

from psc_capture.text.call_messages import FIRST_TOOL, KEY, SECOND_TOOL, VALUE, calling_stand_in
from psc_capture.text.template import (
    ANSWER,
    ANSWER_STAND_IN,
    QUESTION,
    USER_STAND_IN,
    Message,
    Template,
    TemplateError,
)
from psc_core.internal import TAG, CallFormat
from psc_core.kit import Markers

_PIECE = re.compile(rf"{TAG.pattern}|\w+|(?s:.)")
_RECIPIENT = re.compile(r"to=(\w+)")
_PYTHON_TAG, _END_OF_MESSAGE = "<|python_tag|>", "<|eom_id|>"
"""Llama 3 may write these around a call, although its template does so only for its own tools."""


def find_call_format(template: Template, markers: Markers) -> CallFormat | None:
    """How the template writes calls. None if it drops them, or does not mark where one starts."""
    single = _after_question(template, calling_stand_in("", FIRST_TOOL))
    before_name, name, after_name = single.partition(FIRST_TOOL)
    if not name:
        return None
    opening = _opening(template, before_name, markers)
    if not opening and not markers.channels:
        return None

    tail = _after_arguments(after_name)
    double = _after_question(template, calling_stand_in("", FIRST_TOOL, SECOND_TOOL))
    first_call, second_name, _ = double.partition(FIRST_TOOL)[2].partition(SECOND_TOOL)
    between = _after_arguments(first_call)
    end_of_call = _shared_start(tail, between)
    next_opening = opening
    if second_name and not markers.channels:
        next_opening = between.removeprefix(end_of_call).lstrip(", \n")

    if markers.channels:
        ends = TAG.findall(tail)[-1:]
        closing = ""
    else:
        is_one_of_a_series = bool(second_name) and next_opening == opening
        end_of_calls = end_of_call if is_one_of_a_series else markers.before_ends(tail)
        ends = TAG.findall(tail.removeprefix(end_of_calls))[:1]
        closing = _last_tag(end_of_calls)

    tags = TAG.findall(opening + after_name.removesuffix(tail) + markers.before_ends(tail))
    if _PYTHON_TAG in template.source:
        tags.append(_PYTHON_TAG)
        ends.append(_END_OF_MESSAGE)
    return CallFormat(
        opening=opening,
        after_name=after_name.partition(KEY)[0].rstrip('"'),
        next_opening=next_opening,
        closing=closing,
        quotes={'"': '"', "'": "'\""}.get(tail[:1], ""),
        tags=tuple(sorted(set(tags) - set(ends))),
        ends=tuple(end for end in ends if end not in markers.ends),
        recipients=_other_recipients(template, markers),
    )


def _after_question(template: Template, response: Message) -> str:
    return template.transcript([USER_STAND_IN, response], {}).partition(QUESTION)[2]


def _opening(template: Template, before_name: str, markers: Markers) -> str:
    """What stands before a call's name, but not before every response."""
    try:
        leads = [template.prompt([USER_STAND_IN], {}).partition(QUESTION)[2]]
    except TemplateError:
        return ""
    if not markers.channels:
        leads.append(_after_question(template, ANSWER_STAND_IN).partition(ANSWER)[0])
    start = max(len(_shared_start(before_name, lead)) for lead in leads)
    return before_name[start:].rpartition(markers.close)[2].lstrip()


def _after_arguments(after_name: str) -> str:
    return after_name.rpartition(VALUE)[2]


def _shared_start(first: str, second: str) -> str:
    """What two texts start with in common, in whole tags and words."""
    return "".join(commonprefix([_PIECE.findall(first), _PIECE.findall(second)]))  # noqa: RUF071


def _last_tag(text: str) -> str:
    """The tag with which a text ends, or nothing."""
    tags = TAG.findall(text)
    return tags[-1] if tags and text.rstrip().endswith(tags[-1]) else ""


def _other_recipients(template: Template, markers: Markers) -> tuple[str, ...]:
    """Whom the headers of reasoning, of an answer and of the words before a call address."""
    if not markers.channels:
        return ()
    before_words = _after_question(template, calling_stand_in(ANSWER, FIRST_TOOL)).rpartition(
        ANSWER
    )[0]
    headers = " ".join([markers.open, markers.answer_header, before_words])
    return tuple(sorted(set(_RECIPIENT.findall(headers))))
