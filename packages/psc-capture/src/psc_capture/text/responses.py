"""Decides how a response follows its prompt, whichever way its reasoning was saved.

The template writes the response wherever it can. A response that it would change or drop, as many
templates drop reasoning, stands straight after the prompt instead, as the model wrote it.
"""

import re

from psc_capture.text.parts import (
    MARKUP,
    Part,
    WrittenResponse,
    has_markup,
    split_foreign_markers,
    split_response,
    text_of,
    with_text,
)
from psc_capture.text.prompts import PromptWriter
from psc_capture.text.spacing import leading_space, trailing_space, without_leading
from psc_capture.text.turns import Turn, Turns
from psc_core import Document
from psc_core.kit import Markers

_THINKING_SWITCHES = ("enable_thinking", "thinking")
_SENTENCE_END = re.compile(r"[.?!\u3002]\s")
_BREAKS_OFF = re.compile(r"[^\W\d_],?\Z")
_ITEM = re.compile(r"\s*(?:[-*+#|>\u2022]|\d+[.)]|\w[\w ]{0,30}:)")

_NO_REASONING = (
    "have no reasoning although the template opens it, and were read as answers. Mark a trace "
    "that was cut off with `finished` false"
)
_UNMARKED_CUT = "break off in the reasoning that the template opens, and were read as cut off"
_SWITCHED_ON = "have reasoning, so the template was told that thinking is on"
_NO_PLACE = "have reasoning that the template has no field for, so it stands between the markers"


class ResponseWriter:
    """Gives a document's prompt and response as the model reads them, cut into parts."""

    def __init__(self, prompts: PromptWriter, turns: Turns) -> None:
        self._prompts = prompts
        self._turns = turns

    def write(self, document: Document, markers: Markers) -> WrittenResponse:
        prompt = self._prompts.write(document)
        turn = self._turns.after(document, prompt)
        if document.reasoning.strip():
            return self._write_fields(document, turn, prompt, markers)
        foreign_parts = split_foreign_markers(document.completion, markers)
        if foreign_parts:
            return self._write_fields(_as_fields(document, foreign_parts), turn, prompt, markers)

        parts = split_response(document.completion, markers)
        *earlier, last = parts
        has_empty_reasoning = bool(earlier) and last.kind == "answer" and not with_text(earlier)
        if has_empty_reasoning and _is_closed_after(prompt, markers):  # The prompt has that too.
            parts = [Part("answer", last.text.lstrip())]
        if not markers.are_open_after(prompt):
            return self._write_inline(document, turn, prompt, parts, markers)
        return self._write_after_opening(document, turn, prompt, parts, markers)

    def _write_after_opening(
        self,
        document: Document,
        turn: Turn | None,
        prompt: str,
        parts: list[Part],
        markers: Markers,
    ) -> WrittenResponse:
        """A response to a prompt that has opened the reasoning.

        Without any marker it is either a trace that was cut off, or an answer that was saved
        without its reasoning.
        """
        if has_markup(parts) or not document.finished or turn is None:
            parts = split_response(document.completion, markers, opened=True)
            return self._write_inline(document, turn, prompt, parts, markers)
        if _is_unmarked_cut(document):
            return WrittenResponse(prompt, [Part("reasoning", parts[0].text)], [_UNMARKED_CUT])
        written = self._write_inline(document, turn, prompt, parts, markers)
        if document.history is None and with_text(parts):
            written.remarks.append(_NO_REASONING)
        return written

    def _write_inline(
        self,
        document: Document,
        turn: Turn | None,
        prompt: str,
        parts: list[Part],
        markers: Markers,
    ) -> WrittenResponse:
        """A response in one text, with any reasoning between the model's own markers."""
        if turn is None or (markers.channels and has_markup(parts)):
            return _verbatim(prompt, parts, markers)
        written = turn.as_content(parts, markers)
        if written:
            return written
        kinds = [part.kind for part in with_text(parts)]
        if kinds in (["reasoning"], ["reasoning", "answer"]):
            closed = parts[-1].kind == "answer"
            answer = parts[-1].text if closed else None
            written = turn.in_fields(text_of(parts, "reasoning"), answer, markers)
            if written:
                return written
        if has_markup(parts):
            written = self._write_with_thinking_on(document, prompt, markers)
            if written:
                return written
        return _verbatim(prompt, parts, markers)

    def _write_fields(
        self, document: Document, turn: Turn | None, prompt: str, markers: Markers
    ) -> WrittenResponse:
        """A response whose reasoning was saved apart from its answer."""
        reasoning, answer = fields_of(document, markers)
        if not reasoning.strip():
            parts = [Part("answer", answer or "")]
            return self._write_inline(document, turn, prompt, parts, markers)
        written = turn.in_fields(reasoning, answer, markers) if turn else None
        if written:
            return written
        written = self._write_with_thinking_on(document, prompt, markers)
        if written:
            return written
        parts = _between_markers(prompt, reasoning, answer, markers)
        written = self._write_inline(document, turn, prompt, parts, markers)
        written.remarks.append(_NO_PLACE)
        return written

    def _write_with_thinking_on(
        self, document: Document, prompt: str, markers: Markers
    ) -> WrittenResponse | None:
        """The response with its template's switch for thinking on, if that is off by default."""
        options = document.template_options
        chosen = any(switch in options for switch in _THINKING_SWITCHES)
        if chosen or not _is_closed_after(prompt, markers):
            return None
        for switch in _THINKING_SWITCHES:
            thinking = document.prompted(None, {switch: True})
            if not _is_closed_after(self._prompts.write(thinking), markers):
                written = self.write(thinking, markers)
                written.remarks.append(_SWITCHED_ON)
                return written
        return None


def _verbatim(prompt: str, parts: list[Part], markers: Markers) -> WrittenResponse:
    """The response straight after its prompt, as the model wrote it."""
    is_bare_answer = [part.kind for part in parts] == ["answer"]
    if markers.channels and is_bare_answer and with_text(parts):
        return WrittenResponse(prompt, [Part(MARKUP, markers.answer_header), *parts])
    if not markers.are_open_after(prompt):
        return WrittenResponse(prompt, parts)
    if is_bare_answer:
        _, before_close, after_close = markers.spacing
        closing = before_close + markers.close + after_close + markers.answer_header
        return WrittenResponse(prompt, [Part(MARKUP, closing), *parts])
    if parts[0].kind == MARKUP:  # The response repeats the opening marker that the prompt has.
        reasoning = without_leading(trailing_space(prompt), parts[1].text)
        return WrittenResponse(prompt, [Part("reasoning", reasoning), *parts[2:]])
    return WrittenResponse(prompt, parts)


def _between_markers(
    prompt: str, reasoning: str, answer: str | None, markers: Markers
) -> list[Part]:
    """Line breaks that a server has kept are the model's. Otherwise the usual ones are added."""
    after_open, before_close, after_close = markers.spacing
    if markers.are_open_after(prompt):
        after_open = trailing_space(prompt)
    if not leading_space(reasoning):
        reasoning = after_open + reasoning
    if answer is None:
        return [Part(MARKUP, markers.open), Part("reasoning", reasoning)]
    if not trailing_space(reasoning):
        reasoning += before_close
    closing = markers.close
    if markers.answer_header:
        closing += after_close + markers.answer_header
    elif answer and not leading_space(answer):
        answer = after_close + answer
    return [
        Part(MARKUP, markers.open),
        Part("reasoning", reasoning),
        Part(MARKUP, closing),
        Part("answer", answer),
    ]


def fields_of(document: Document, markers: Markers) -> tuple[str, str | None]:
    """The reasoning and the answer, without markers. A trace that was cut off has no answer."""
    reasoning = markers.before_ends(document.reasoning)
    if reasoning.lstrip().startswith(markers.open):
        reasoning = reasoning.lstrip().removeprefix(markers.open)
    if reasoning.rstrip().endswith(markers.close):
        reasoning = reasoning.rstrip().removesuffix(markers.close)

    answer = markers.before_ends(document.completion)
    answer = _without_repeated_reasoning(answer, reasoning, markers)
    if not answer.strip() and not document.finished:
        return reasoning, None
    return reasoning, answer


def _without_repeated_reasoning(content: str, reasoning: str, markers: Markers) -> str:
    """Some servers repeat the reasoning, or only its closing marker, before the answer."""
    *earlier, last = split_foreign_markers(content, markers) or split_response(content, markers)
    texts_before = [part.text.strip() for part in with_text(earlier)]
    if last.kind == "answer" and texts_before in ([], [reasoning.strip()]):
        return last.text
    return content


def _as_fields(document: Document, parts: list[Part]) -> Document:
    fields = {
        "reasoning": text_of(parts, "reasoning").strip(),
        "completion": text_of(parts, "answer").lstrip(),
        "finished": document.finished and parts[-1].kind == "answer",
    }
    return document.model_copy(update=fields)


def _is_closed_after(prompt: str, markers: Markers) -> bool:
    return not markers.channels and prompt.rstrip().endswith(markers.close)


def _is_unmarked_cut(document: Document) -> bool:
    """Whether a bare completion stops in mid-sentence, although its row does not say so.

    After a prompt that opens the reasoning, nothing else tells a cut trace from an answer.
    """
    if document.history is not None or "finished" in document.model_fields_set:
        return False
    text = document.completion.rstrip()
    last_line = text.rpartition("\n")[2]
    in_prose = _SENTENCE_END.search(text) is not None and not _ITEM.match(last_line)
    return in_prose and _BREAKS_OFF.search(text[-2:]) is not None
