"""Has the template write a response, and finds where its reasoning and its answer then lie.

The template is given stand-ins in place of the response's texts. So it cannot mistake a quoted
marker for a real one, and what it writes around the stand-ins shows where each section lies.
"""

import json
import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache, partial

from psc_capture.text.long_chats import abridged
from psc_capture.text.parts import MARKUP, Part, WrittenResponse, has_markup, with_text
from psc_capture.text.prompts import PromptWriter
from psc_capture.text.spacing import (
    leading_space,
    trailing_space,
    without_leading,
    without_trailing,
)
from psc_capture.text.template import (
    ANSWER,
    QUESTION,
    REASONING,
    TRACE_STAND_IN,
    USER_STAND_IN,
    Message,
    Template,
    TemplateError,
)
from psc_core import Document
from psc_core.kit import Markers

_STAND_IN_OF = {"reasoning": REASONING, "answer": ANSWER}
_STAND_IN = re.compile(f"[{REASONING}{ANSWER}]")


@dataclass(frozen=True)
class Turn:
    """How the template writes a response after one prompt.

    Its methods give None if the template would change or drop a part of the response.
    """

    prompt: str
    asking: str
    """What the prompt has after its last message's text."""
    answering: Callable[[Message], str]
    """What the template writes in place of `asking`, when it is given a response."""

    def as_content(self, parts: list[Part], markers: Markers) -> WrittenResponse | None:
        """The response as the template writes it when all of it is the message's content."""
        texts = with_text(parts)
        if not texts:
            return None
        written = self.answering({"role": "assistant", "content": "".join(map(_stand_in, parts))})
        if has_markup(parts) or texts[0].kind == "reasoning":
            is_sound = self._keeps_inline_reasoning(written, texts[0], markers)
        else:
            # Where the prompt opens the reasoning, a bare answer stands in place of that opening.
            is_sound = written.startswith(self.asking) or markers.are_open_after(self.asking)
        return self._filled(written, parts, markers) if is_sound else None

    def _keeps_inline_reasoning(self, written: str, first_text: Part, markers: Markers) -> bool:
        """False if the template has put its own empty reasoning before the content's, or none."""
        lead = _STAND_IN.split(written)[0]
        wanted_closes = 1 if first_text.kind == "answer" else 0
        has_one_block = lead.count(markers.open) == 1 and lead.count(markers.close) == wanted_closes
        return has_one_block and written.startswith(self.asking)

    def in_fields(
        self, reasoning: str, answer: str | None, markers: Markers
    ) -> WrittenResponse | None:
        """The response as the template writes it from a field of reasoning and the content.

        Without an `answer` the reasoning stays open.
        """
        before, _, rest = self.answering(TRACE_STAND_IN).partition(REASONING)
        between = rest.partition(ANSWER)[0]

        # A server leaves in its fields the line breaks that the template is about to add.
        reasoning = without_leading(trailing_space(before), reasoning)
        if answer is None:
            thought = Part("reasoning", reasoning)
            written = self.answering(TRACE_STAND_IN | {"reasoning_content": _stand_in(thought)})
            return self._filled(written, [thought], markers)
        thought = Part("reasoning", without_trailing(leading_space(between), reasoning))
        said = Part("answer", without_leading(trailing_space(between), answer))

        # An empty answer needs a stand-in too, since templates write nothing around no text.
        is_empty = not said.text.strip()
        if is_empty:
            said = Part("answer", ANSWER)
        fields = {"reasoning_content": _stand_in(thought), "content": _stand_in(said)}
        response = self._filled(self.answering(TRACE_STAND_IN | fields), [thought, said], markers)
        if response and is_empty:
            response.parts[-1] = Part("answer", "")
        return response

    def _filled(self, written: str, parts: list[Part], markers: Markers) -> WrittenResponse | None:
        """What the template has `written`, with the parts' texts in place of their stand-ins."""
        texts = with_text(parts)
        stand_ins = _STAND_IN.findall(written)
        if stand_ins[: len(texts)] != [_STAND_IN_OF[part.kind] for part in texts]:
            return None
        if not written.startswith(markers.before_markers(self.asking)):
            return None

        lead, *gaps = _STAND_IN.split(written)
        filled = [Part(MARKUP, lead)]
        for part, gap in zip(texts[:-1], gaps, strict=False):
            filled.append(Part(part.kind, part.text.strip() + leading_space(gap)))
            filled.append(Part(MARKUP, gap.lstrip()))

        # The response ends as it was saved, since the template's end of the turn is no part of it.
        last = max(index for index, part in enumerate(parts) if part is texts[-1])
        filled.append(Part(parts[last].kind, parts[last].text.lstrip()))
        filled += parts[last + 1 :]
        return WrittenResponse(self.prompt.removesuffix(self.asking), filled)


class Turns:
    """Finds a document's `Turn` from a short chat that the template treats like the real one."""

    def __init__(self, template: Template, prompts: PromptWriter) -> None:
        self._template = template
        self._prompts = prompts
        self._after_question = lru_cache(maxsize=256)(self._render_after_question)

    def after(self, document: Document, prompt: str) -> Turn | None:
        """The turn that follows a prompt. None if no template writes this response."""
        if not self._template.source or self._prompts.is_templated(document):
            return None
        messages = document.messages
        if not messages:
            return Turn("", "", partial(self._answering, _as_json([], document)))
        system = [self._prompts.guarded(messages[0])] if messages[0]["role"] == "system" else []
        turn = self._turn_like([*system, USER_STAND_IN], document, prompt)
        if turn:
            return turn
        # After a tool's message, some templates ask for a response in another way.
        *earlier, last = map(self._prompts.guarded, abridged(messages))
        return self._turn_like([*earlier, last | {"content": QUESTION}], document, prompt)

    def _turn_like(self, messages: list[Message], document: Document, prompt: str) -> Turn | None:
        chat = _as_json(messages, document)
        asking = self._after_question(chat, None)
        if asking is None or not prompt.endswith(asking):
            return None
        return Turn(prompt, asking, partial(self._answering, chat))

    def _answering(self, chat: str, response: Message) -> str:
        return self._after_question(chat, json.dumps(response)) or ""

    def _render_after_question(self, chat: str, response: str | None) -> str | None:
        """What the template writes after the last message's text, or None if it refuses.

        The arguments are JSON, so that the results can be cached.
        """
        messages, options = json.loads(chat)
        if response is not None:
            text = self._template.transcript([*messages, json.loads(response)], options)
        else:
            try:
                text = self._template.prompt(messages, options)
            except TemplateError:
                return None
        if not messages:
            return text
        _, question, after = text.rpartition(QUESTION)
        return after if question else None


def _as_json(messages: list[Message], document: Document) -> str:
    return json.dumps([messages, document.template_options], default=str)


def _stand_in(part: Part) -> str:
    """A part's stand-in keeps the white space around its text, for the template to trim or not."""
    if part.kind == MARKUP or not part.text.strip():
        return part.text
    return leading_space(part.text) + _STAND_IN_OF[part.kind] + trailing_space(part.text)
