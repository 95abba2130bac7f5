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
    """A server takes the markers and the end token out of the text, but not out of the ids."""
    if spelt == document.completion and not document.reasoning:
        return True
    saved = _words(document.reasoning, markers, True) + _words(document.completion, markers, False)
    return _words(spelt, markers, opened) == saved


def _words(response: str, markers: Markers, opened: bool) -> str:
    parts = split_response(response, markers, opened)
    return "".join(word for part in parts if part.kind != MARKUP for word in part.text.split())


def spells_prompt(spelt: str, rendered: str, document: Document, markers: Markers) -> bool:
    """Whether the ids' text holds the document's messages, each as the template frames it.

    Ids from a server may have another date, a system message that their row lacks, or thinking
    switched the other way.
    """
    if spelt == rendered:
        return True
    last_text = document.prompt.strip()
    if not last_text or last_text not in rendered:
        return False
    texts = [message["content"].strip() for message in document.messages]
    for text in texts:
        if text and text in rendered and not _is_framed_alike(text, spelt, rendered):
            return False
    asking = _without_markers(rendered.rpartition(last_text)[2], markers)
    return _without_markers(spelt.rpartition(last_text)[2], markers) == asking


def _is_framed_alike(text: str, spelt: str, rendered: str) -> bool:
    """False where the ids' message goes on beyond the text, as after an edit of the row."""
    *_, frame = _frames(text, rendered)
    return frame in _frames(text, spelt)


def _frames(text: str, prompt: str) -> Iterator[tuple[str, str]]:
    """What stands before and after each place of a text, with any date's digits made alike."""
    start = prompt.find(text)
    while start >= 0:
        end = start + len(text)
        before = prompt[max(0, start - _BESIDE) : start]
        after = prompt[end : end + _BESIDE]
        yield _DIGIT.sub("0", before), _DIGIT.sub("0", after)
        start = prompt.find(text, end)


def _without_markers(text: str, markers: Markers) -> str:
    return "".join(text.replace(markers.open, "").replace(markers.close, "").split())
