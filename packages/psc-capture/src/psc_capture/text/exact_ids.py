"""Decides whether a row's token ids still spell its text, so that they can be used as they are."""

import re
from collections.abc import Iterator

from psc_capture.text.parts import MARKUP, split_response
from psc_core import Document
from psc_core.kit import Markers

_BESIDE = 6
"""So many characters beside a message are the template's, and show where the message ends."""
_DIGIT = re.compile(r"\d")


def spells_response(spelt: str, document: Document, markers: Markers, opened: bool) -> bool:
    """Whether `spelt`, the text of a response's ids, is the document's reasoning and completion.

    A server takes the markers and the end token out of the text, but not out of the ids.
    """
    if spelt == document.completion and not document.reasoning:
        return True
    reasoning = _section_texts(document.reasoning, markers, opened=True)
    completion = _section_texts(document.completion, markers, opened=False)
    return _section_texts(spelt, markers, opened) == reasoning + completion


def _section_texts(response: str, markers: Markers, opened: bool) -> str:
    parts = split_response(response, markers, opened)
    return "".join(part.text.strip() for part in parts if part.kind != MARKUP)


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
