"""Has the template write a response whose tool calls were saved apart from its text."""

import re

from psc_capture.text.call_messages import names_of, with_function
from psc_capture.text.literals import Literals
from psc_capture.text.parts import (
    MARKUP,
    Part,
    WrittenResponse,
    calls_in,
    split_foreign_markers,
    split_response,
    text_of,
)
from psc_capture.text.prompts import PromptWriter
from psc_capture.text.responses import ResponseWriter, fields_of
from psc_capture.text.spacing import (
    leading_space,
    trailing_space,
    without_leading,
    without_trailing,
)
from psc_capture.text.template import ANSWER, QUESTION, REASONING, Message, TemplateError
from psc_capture.text.turns import Turn, Turns
from psc_core import Document
from psc_core.internal import CallFormat
from psc_core.kit import Markers

_STAND_IN = re.compile(f"[{REASONING}{ANSWER}]")
_PLAIN_NAME = re.compile(r"[\w.-]+")
_WORDS_LEFT_OUT = "have words beside a tool call, which the template leaves out"


class CallWriter:
    """Writes a response with `tool_calls`. A template that would drop one is a `TemplateError`."""

    def __init__(
        self,
        prompts: PromptWriter,
        turns: Turns,
        responses: ResponseWriter,
        literals: Literals,
        call_format: CallFormat | None,
    ) -> None:
        self._prompts = prompts
        self._turns = turns
        self._responses = responses
        self._literals = literals
        self._format = call_format

    def write(self, document: Document, markers: Markers) -> WrittenResponse:
        if self._format is None:
            raise TemplateError(_left_out(document.tool_calls))
        spelt = calls_in(split_response(document.completion, markers), markers, self._format)
        if [call.name for call in spelt] == names_of(document.tool_calls):
            return self._responses.write(document, markers)  # The log has its calls both ways.

        reasoning, words = _reasoning_and_words(document, markers)
        # Nothing in the arguments may pass for markup.
        markup = [*markers.spellings, *self._format.tags]
        calls = [self._guarded(call, markup) for call in document.tool_calls]
        message = {"role": "assistant", "content": ANSWER if words else "", "tool_calls": calls}
        turn = self._turns.after(document, self._prompts.write(document))
        written = self._in_turn(turn, message, reasoning, markers) if turn else None
        written = written or self._after_reasoning(document, message, reasoning, markers)

        shown = [call.name for call in calls_in(written.parts, markers, self._format)]
        if not _are_same_calls(shown, names_of(calls)):
            raise TemplateError(_left_out(calls[len(shown) :] or calls))
        if words and not any(ANSWER in part.text for part in written.parts):
            written.remarks.append(_WORDS_LEFT_OUT)
        texts = {REASONING: reasoning, ANSWER: words}
        written.parts = [_filled(part, texts) for part in written.parts]
        return written

    def _guarded(self, call: Message, markup: list[str]) -> Message:
        arguments = self._literals.guard(call["function"]["arguments"], markup)
        return with_function(call, arguments=arguments)

    def _in_turn(
        self, turn: Turn, message: Message, reasoning: str, markers: Markers
    ) -> WrittenResponse | None:
        """The template's own text. None if that drops the reasoning, or contradicts the prompt."""
        if reasoning:
            message = message | {"reasoning_content": REASONING}
        text = turn.answering(message)
        if not text or (reasoning and REASONING not in text):
            return None
        header = turn.asking
        if not text.startswith(header) and markers.are_open_after(header):
            header = markers.before_markers(header)  # The response stands in place of the opening.
        if not text.startswith(header):
            return None
        parts = split_response(text.removeprefix(header), markers, markers.are_open_after(header))
        if reasoning and parts[0].kind == "answer" and parts[0].text.strip():
            parts[0] = Part(MARKUP, parts[0].text)  # A header that the prompt lacks.
        return WrittenResponse(turn.prompt.removesuffix(turn.asking) + header, parts)

    def _after_reasoning(
        self, document: Document, message: Message, reasoning: str, markers: Markers
    ) -> WrittenResponse:
        """The prompt and the reasoning as for any answer, and then the template's calls."""
        fields = {"reasoning": reasoning, "completion": ANSWER, "finished": True}
        written = self._responses.write(document.model_copy(update=fields), markers)
        *lead, answer = written.parts
        lead.append(Part("answer", answer.text.partition(ANSWER)[0]))

        question = Document(prompt=QUESTION, template_options=document.template_options)
        turn = self._turns.after(question, self._prompts.write(question))
        text = turn.answering(message) if turn else ""
        if turn is None or not text:
            raise TemplateError(self._prompts.objection(message, document.template_options))
        response = text.removeprefix(markers.before_markers(turn.asking))
        if markers.channels:
            before_header = "".join(part.text for part in lead).removesuffix(markers.answer_header)
            written.parts = split_response(before_header + response, markers)
        else:
            *_, calls = split_response(response, markers)
            written.parts = [*lead[:-1], Part("answer", lead[-1].text + calls.text.lstrip())]
        return written


def _are_same_calls(shown: list[str], names: list[str]) -> bool:
    """A name that a model made up may spoil the syntax of its call, and then be unreadable."""
    if len(shown) != len(names):
        return False
    pairs = zip(shown, names, strict=True)
    return all(read == name or not _PLAIN_NAME.fullmatch(name) for read, name in pairs)


def _reasoning_and_words(document: Document, markers: Markers) -> tuple[str, str]:
    """What the model thought and said before its calls. White space alone is nothing."""
    if document.reasoning.strip():
        reasoning, answer = fields_of(document, markers)
    else:
        completion = document.completion
        parts = split_foreign_markers(completion, markers) or split_response(completion, markers)
        reasoning, answer = text_of(parts, "reasoning"), text_of(parts, "answer")
    words = (answer or "").lstrip()
    return (reasoning if reasoning.strip() else ""), words


def _filled(part: Part, texts: dict[str, str]) -> Part:
    """A part with texts for its stand-ins. The line breaks that a server left are not doubled."""

    def fill(stand_in: re.Match[str]) -> str:
        before = trailing_space(part.text[: stand_in.start()])
        after = leading_space(part.text[stand_in.end() :])
        return without_leading(before, without_trailing(after, texts[stand_in[0]]))

    if part.kind == MARKUP:
        return part
    return Part(part.kind, _STAND_IN.sub(fill, part.text))


def _left_out(calls: list[Message]) -> str:
    return f"it would leave out the tool call {names_of(calls)[0]!r}."
