"""Has the template write a response after its prompt, and keeps track of the sections.

The template is given stand-ins in place of the response's texts. So it cannot mistake a quoted
marker for a real one, and what it writes around the stand-ins shows where each section lies.
"""

import json
import re
from dataclasses import dataclass, field
from functools import lru_cache

from psc_capture.text.literals import Literals
from psc_capture.text.parts import (
    MARKUP,
    Part,
    has_markup,
    split_response,
    split_think_tags,
    text_of,
    with_text,
)
from psc_capture.text.prompts import PromptWriter
from psc_capture.text.template import (
    ANSWER,
    QUESTION,
    REASONING,
    USER_STAND_IN,
    Message,
    Template,
    TemplateError,
)
from psc_core import Document
from psc_core.kit import Markers, Section

_STAND_IN_OF = {"reasoning": REASONING, "answer": ANSWER}
_STAND_IN = re.compile(f"[{REASONING}{ANSWER}]")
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


@dataclass
class WrittenResponse:
    """A document up to its response's end. `prompt` has the guards of `Literals` in it."""

    prompt: str
    parts: list[Part]
    remarks: list[str] = field(default_factory=list)

    def guarded_text(self, literals: Literals) -> str:
        texts = [text if kind == MARKUP else literals.guard(text) for kind, text in self.parts]
        return self.prompt + "".join(texts)

    def sections(self) -> list[Section]:
        """Their places count characters without the guards."""
        sections = []
        position = len(Literals.unguard(self.prompt))
        for kind, text in self.parts:
            end = position + len(Literals.unguard(text))
            if kind != MARKUP:
                sections.append(Section(kind, position, end))
            position = end
        return sections


@dataclass(frozen=True)
class _Turn:
    """A prompt, and a short stand-in for its messages that the template treats alike."""

    prompt: str
    context: str
    """The stand-in's messages and the template's options, as JSON."""
    asking: str
    """What the prompt has after its last message's text."""


class ResponseWriter:
    def __init__(self, template: Template, prompts: PromptWriter) -> None:
        self._template = template
        self._prompts = prompts
        self._after_question = lru_cache(maxsize=256)(self._render_after_question)

    def write(self, document: Document, markers: Markers) -> WrittenResponse:
        prompt = self._prompts.write(document)
        turn = self._turn(document, prompt)
        if document.reasoning.strip():
            return self._write_fields(document, turn, prompt, markers)
        if think_parts := split_think_tags(document.completion, markers):
            return self._write_fields(_as_fields(document, think_parts), turn, prompt, markers)

        parts = split_response(document.completion, markers)
        if not markers.are_open_after(prompt):
            return self._write_inline(document, turn, prompt, parts, markers)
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
        turn: _Turn | None,
        prompt: str,
        parts: list[Part],
        markers: Markers,
    ) -> WrittenResponse:
        """A response in one text, with any reasoning between the model's own markers."""
        if turn is None or (markers.channels and has_markup(parts)):
            return _verbatim(prompt, parts, markers)
        if written := self._as_content(turn, parts, markers):
            return written
        kinds = [part.kind for part in with_text(parts)]
        if kinds in (["reasoning"], ["reasoning", "answer"]):
            closed = parts[-1].kind == "answer"
            answer = parts[-1].text if closed else None
            if written := self._in_fields(turn, text_of(parts, "reasoning"), answer, markers):
                return written
        if has_markup(parts) and (thinking := self._with_thinking_on(document, prompt, markers)):
            return self._write_switched_on(thinking, markers)
        return _verbatim(prompt, parts, markers)

    def _write_fields(
        self, document: Document, turn: _Turn | None, prompt: str, markers: Markers
    ) -> WrittenResponse:
        """A response whose reasoning was saved apart from its answer."""
        reasoning, answer = _fields_of(document, markers)
        if not reasoning.strip():
            parts = [Part("answer", answer or "")]
            return self._write_inline(document, turn, prompt, parts, markers)
        if turn and (written := self._in_fields(turn, reasoning, answer, markers)):
            return written
        if thinking := self._with_thinking_on(document, prompt, markers):
            return self._write_switched_on(thinking, markers)
        parts = _between_markers(prompt, reasoning, answer, markers)
        written = self._write_inline(document, turn, prompt, parts, markers)
        written.remarks.append(_NO_PLACE)
        return written

    def _with_thinking_on(
        self, document: Document, prompt: str, markers: Markers
    ) -> Document | None:
        """The document with its template's switch for thinking on, if that is off by default."""
        options = document.template_options
        chosen = any(switch in options for switch in _THINKING_SWITCHES)
        if chosen or not _is_closed_after(prompt, markers):
            return None
        for switch in _THINKING_SWITCHES:
            thinking = document.prompted(None, {switch: True})
            if not _is_closed_after(self._prompts.write(thinking), markers):
                return thinking
        return None

    def _write_switched_on(self, document: Document, markers: Markers) -> WrittenResponse:
        written = self.write(document, markers)
        written.remarks.append(_SWITCHED_ON)
        return written

    def _as_content(
        self, turn: _Turn, parts: list[Part], markers: Markers
    ) -> WrittenResponse | None:
        """The template's rendering of a response that is all in its message's content."""
        texts = with_text(parts)
        if not texts:
            return None
        content = "".join(map(_stand_in, parts))
        tail = self._tail(turn, {"role": "assistant", "content": content})
        lead = _STAND_IN.split(tail)[0]
        if has_markup(parts) or texts[0].kind == "reasoning":
            if not tail.startswith(turn.asking) or lead.count(markers.open) != 1:
                return None
            if lead.count(markers.close) != (1 if texts[0].kind == "answer" else 0):
                return None
        elif not tail.startswith(turn.asking) and not markers.are_open_after(turn.asking):
            return None
        return _filled(turn, tail, parts, markers)

    def _in_fields(
        self, turn: _Turn, reasoning: str, answer: str | None, markers: Markers
    ) -> WrittenResponse | None:
        """The template's rendering of reasoning in its own field. No `answer` leaves that open."""
        bare = {"role": "assistant", "content": ANSWER, "reasoning_content": REASONING}
        before, _, rest = self._tail(turn, bare).partition(REASONING)
        between = rest.partition(ANSWER)[0]

        # A server leaves in its fields the line breaks that the model wrote beside the markers.
        reasoning = _without_leading(_trailing_space(before), reasoning)
        if answer is None:
            parts = [Part("reasoning", reasoning)]
        else:
            reasoning = _without_trailing(_leading_space(between), reasoning)
            answer = _without_leading(_trailing_space(between), answer)
            parts = [Part("reasoning", reasoning), Part("answer", answer)]
        message = bare | {"reasoning_content": _stand_in(parts[0])}
        if answer and answer.strip():
            message["content"] = _stand_in(parts[1])
        tail = self._tail(turn, message)
        if answer is not None and not answer.strip():
            tail = tail.partition(ANSWER)[0]
            return _filled(turn, tail, parts, markers, closing=tail.partition(REASONING)[2])
        return _filled(turn, tail, parts, markers)

    def _turn(self, document: Document, prompt: str) -> _Turn | None:
        """None if no template writes this response, which then follows the prompt as it is."""
        if not self._template.source or self._prompts.is_templated(document):
            return None
        messages = document.messages
        if not messages:
            return _Turn("", _as_json([], document), "")
        system = [self._prompts.guarded(messages[0])] if messages[0]["role"] == "system" else []
        if turn := self._turn_like(document, prompt, [*system, USER_STAND_IN]):
            return turn
        # After a tool's message, some templates ask for a response in another way.
        *earlier, last = map(self._prompts.guarded, messages)
        return self._turn_like(document, prompt, [*earlier, last | {"content": QUESTION}])

    def _turn_like(self, document: Document, prompt: str, messages: list[Message]) -> _Turn | None:
        context = _as_json(messages, document)
        asking = self._after_question(context, None)
        if asking is None or not prompt.endswith(asking):
            return None
        return _Turn(prompt, context, asking)

    def _tail(self, turn: _Turn, response: Message) -> str:
        """What the template writes after the last message's text, when `response` follows that."""
        return self._after_question(turn.context, json.dumps(response)) or ""

    def _render_after_question(self, context: str, response: str | None) -> str | None:
        """It takes JSON so that its results can be cached. None if the template refuses."""
        messages, options = json.loads(context)
        if response is not None:
            text = self._template.transcript([*messages, json.loads(response)], options)
        else:
            try:
                text = self._template.prompt(messages, options)
            except TemplateError:
                return None
        if not messages:
            return text
        _, question, tail = text.rpartition(QUESTION)
        return tail if question else None


def _as_json(messages: list[Message], document: Document) -> str:
    return json.dumps([messages, document.template_options], default=str)


def _stand_in(part: Part) -> str:
    """A part's stand-in keeps the white space around its text, for the template to trim or not."""
    if part.kind == MARKUP or not part.text.strip():
        return part.text
    return _leading_space(part.text) + _STAND_IN_OF[part.kind] + _trailing_space(part.text)


def _filled(
    turn: _Turn, tail: str, parts: list[Part], markers: Markers, closing: str | None = None
) -> WrittenResponse | None:
    """The template's `tail` with the parts' texts for their stand-ins, if it has kept them all."""
    texts = with_text(parts)
    stand_ins = _STAND_IN.findall(tail)
    if stand_ins[: len(texts)] != [_STAND_IN_OF[part.kind] for part in texts]:
        return None
    if not _keeps_the_prompt(tail, turn.asking, markers):
        return None

    markups = _STAND_IN.split(tail)
    filled = [Part(MARKUP, markups[0])]
    for part, following in zip(texts[:-1], markups[1:], strict=False):
        filled.append(Part(part.kind, part.text.strip() + _leading_space(following)))
        filled.append(Part(MARKUP, following.lstrip()))

    last = texts[-1]
    if closing is not None:
        filled.append(Part(last.kind, last.text.strip() + _leading_space(closing)))
        filled += [Part(MARKUP, closing.lstrip()), Part("answer", "")]
    else:
        # What the template puts after the last text is no part of the response.
        filled.append(Part(last.kind, last.text.lstrip()))
        filled += parts[_last_index(parts, last) + 1 :]
    return WrittenResponse(turn.prompt.removesuffix(turn.asking), filled)


def _last_index(parts: list[Part], wanted: Part) -> int:
    return max(index for index, part in enumerate(parts) if part is wanted)


def _keeps_the_prompt(tail: str, asking: str, markers: Markers) -> bool:
    """Whether a finished turn starts as its prompt ends, apart from markers that the prompt wrote."""
    turn_start = asking
    for marker in (markers.open, markers.close):
        turn_start = turn_start.partition(marker)[0]
    return tail.startswith(turn_start.rstrip())


def _verbatim(prompt: str, parts: list[Part], markers: Markers) -> WrittenResponse:
    """The response straight after its prompt, as the model wrote it."""
    if markers.channels and not has_markup(parts) and parts[0].kind == "answer":
        return WrittenResponse(prompt, [Part(MARKUP, markers.answer_header), *parts])
    if not markers.are_open_after(prompt):
        return WrittenResponse(prompt, parts)
    if [part.kind for part in parts] == ["answer"]:
        _, before_close, after_close = markers.spacing
        closing = before_close + markers.close + after_close + markers.answer_header
        return WrittenResponse(prompt, [Part(MARKUP, closing), *parts])
    if parts[0].kind == MARKUP:  # The response repeats the opening marker that the prompt has.
        reasoning = _without_leading(_trailing_space(prompt), parts[1].text)
        return WrittenResponse(prompt, [Part("reasoning", reasoning), *parts[2:]])
    return WrittenResponse(prompt, parts)


def _between_markers(
    prompt: str, reasoning: str, answer: str | None, markers: Markers
) -> list[Part]:
    """Line breaks that a server has kept are the model's own. Otherwise the usual ones are added."""
    after_open, before_close, after_close = markers.spacing
    if markers.are_open_after(prompt):
        after_open = _trailing_space(prompt)
    if not _leading_space(reasoning):
        reasoning = after_open + reasoning
    if answer is None:
        return [Part(MARKUP, markers.open), Part("reasoning", reasoning)]
    if not _trailing_space(reasoning):
        reasoning += before_close
    closing = markers.close
    if markers.answer_header:
        closing += after_close + markers.answer_header
    elif answer and not _leading_space(answer):
        answer = after_close + answer
    return [
        Part(MARKUP, markers.open),
        Part("reasoning", reasoning),
        Part(MARKUP, closing),
        Part("answer", answer),
    ]


def _fields_of(document: Document, markers: Markers) -> tuple[str, str | None]:
    """The reasoning and the answer, without markers. A trace that was cut off has no answer."""
    reasoning = markers.before_ends(document.reasoning)
    if reasoning.lstrip().startswith(markers.open):
        reasoning = reasoning.lstrip().removeprefix(markers.open)
    if reasoning.rstrip().endswith(markers.close):
        reasoning = reasoning.rstrip().removesuffix(markers.close)

    answer = markers.before_ends(document.completion)
    inline = split_think_tags(answer, markers) or split_response(answer, markers)
    if text_of(inline, "reasoning").strip() in ("", reasoning.strip()):
        # Some servers repeat the reasoning, or its closing marker, in the content.
        answer = text_of(inline, "answer")
    if not answer.strip() and not document.finished:
        return reasoning, None
    return reasoning, answer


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
    """Whether a bare completion stops in the middle of a sentence, although its row does not say so.

    After a prompt that opens the reasoning, nothing else tells a cut trace from an answer.
    """
    if document.history is not None or "finished" in document.model_fields_set:
        return False
    text = document.completion.rstrip()
    last_line = text.rpartition("\n")[2]
    in_prose = _SENTENCE_END.search(text) is not None and not _ITEM.match(last_line)
    return in_prose and _BREAKS_OFF.search(text[-2:]) is not None


def _leading_space(text: str) -> str:
    return text[: len(text) - len(text.lstrip())]


def _trailing_space(text: str) -> str:
    return text[len(text.rstrip()) :]


def _without_leading(space: str, text: str) -> str:
    """The text without as much of `space` as it starts with."""
    while space and not text.startswith(space):
        space = space[:-1]
    return text.removeprefix(space)


def _without_trailing(space: str, text: str) -> str:
    """The text without as much of `space` as it ends with."""
    while space and not text.endswith(space):
        space = space[1:]
    return text.removesuffix(space)
