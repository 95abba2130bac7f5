"""Decides whether a row's token ids still spell its text, so that they can be used as they are."""

import re
from collections.abc import Iterator

from psc_capture.text.call_messages import names_of
from psc_capture.text.parts import calls_in, split_response
from psc_core import Document
from psc_core.internal import CallFormat, find_layout
from psc_core.kit import Markers, find_sections

_BESIDE = 6
"""So many characters beside a message are the template's, and show where the message ends."""
_DIGIT = re.compile(r"\d")


def spells_response(
    spelt: str, document: Document, markers: Markers, opened: bool, call_format: CallFormat | None
) -> bool:
    """Whether `spelt`, the text of a response's ids, is the document's response.

    A server takes the markers, the end token and the calls out of the text, but not out of the ids.
    """
    if spelt == document.completion and not document.reasoning and not document.tool_calls:
        return True
    left_out = call_format if document.tool_calls else None
    if document.tool_calls:
        calls = calls_in(split_response(spelt, markers, opened), markers, call_format)
        if [call.name for call in calls] != names_of(document.tool_calls):
            return False
    reasoning = _section_texts(document.reasoning, markers, opened=True, left_out=None)
    completion = _section_texts(document.completion, markers, opened=False, left_out=left_out)
    return _section_texts(spelt, markers, opened, left_out) == reasoning + completion


def _section_texts(
    response: str, markers: Markers, opened: bool, left_out: CallFormat | None
) -> str:
    """The texts of a response's sections, without any calls in the format that is `left_out`."""
    sections = find_sections(response, 0, markers, opened)
    sections, calls = find_layout(response, sections, markers, left_out)
    texts = []
    for _, position, end in sections:
        for call in calls:
            if position <= call.start < end:
                texts.append(response[position : call.start])
                position = call.end
        texts.append(response[position:end])
    return "".join(text.strip() for text in texts)


def spells_prompt(
    spelt: str, rendered: str, asking: str, document: Document, markers: Markers
) -> bool:
    """Whether the ids' text holds the document's messages, each as the template frames it.

    `rendered` is the template's prompt, which ends with `asking`. Ids from a server may have
    another date, a system message that their row lacks, or thinking switched the other way.
    """
    header = markers.before_markers(asking)
    if not header or spelt.count(header) != rendered.count(header):
        return False
    spelt_messages, _, spelt_end = spelt.rpartition(header)
    rendered_messages = rendered.removesuffix(asking)
    if spelt_end.replace(markers.open, "").replace(markers.close, "").strip():
        return False

    last_text = document.prompt.strip()
    last_start = rendered_messages.rfind(last_text)
    if not last_text or last_start < 0:
        return False
    last_message = rendered_messages[max(0, last_start - _BESIDE) :]
    if not spelt_messages.endswith(last_message):
        return False
    texts = [message["content"].strip() for message in document.messages[:-1]]
    shown = [text for text in texts if text and text in rendered]
    return all(_is_framed_alike(text, spelt, rendered) for text in shown)


def _is_framed_alike(text: str, spelt: str, rendered: str) -> bool:
    """False where the ids' message goes on beyond the text, as after an edit of the row."""
    return set(_frames(text, rendered)) <= set(_frames(text, spelt))


def _frames(text: str, prompt: str) -> Iterator[tuple[str, str]]:
    """What stands before and after each place of a text, with any date's digits made alike."""
    start = prompt.find(text)
    while start >= 0:
        end = start + len(text)
        before = prompt[max(0, start - _BESIDE) : start]
        after = prompt[end : end + _BESIDE]
        is_inside_a_word = before[-1:].isalnum() or after[:1].isalnum()
        if not is_inside_a_word:
            yield _DIGIT.sub("0", before), _DIGIT.sub("0", after)
        start = prompt.find(text, end)
