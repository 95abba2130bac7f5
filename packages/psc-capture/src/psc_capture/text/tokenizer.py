"""Prompts, documents and the carrier, in the tokens of one model."""

import re
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

from psc_capture.text.call_format import find_call_format
from psc_capture.text.call_writer import CallWriter
from psc_capture.text.encoder import Encoder
from psc_capture.text.exact_ids import spells_prompt, spells_response
from psc_capture.text.literals import Literals
from psc_capture.text.markup import find_ends, find_markers
from psc_capture.text.prompts import PromptWriter
from psc_capture.text.responses import ResponseWriter
from psc_capture.text.template import Template, TemplateError
from psc_capture.text.turns import Turns
from psc_core import Document, Rendering, Tokenizer
from psc_core.internal import CallFormat, TokenText, ends_of_whole_characters, find_layout
from psc_core.kit import Markers, Section, find_sections

# A prompt that looks as if some chat template has been applied to it already.
_ANY_TEMPLATE = re.compile(
    r"\s*(<s>|<bos>)?\s*(<\|\w+\|>|<start_of_turn>|\[INST]).*(assistant|model|INST])\W*(<\|\w+\|>)?\s*",
    re.DOTALL,
)


class Tokenization(Tokenizer):
    """A `Tokenizer` on a fast tokeniser of transformers and its chat template."""

    def __init__(self, tokenizer: Any, context: int, end_tokens: Sequence[int] = ()) -> None:
        """`end_tokens` are those of the model's generation config."""
        self.tokenizer = tokenizer
        self.context = context
        self.template = Template(tokenizer)
        self._declared_ends = {*end_tokens, tokenizer.eos_token_id} - {None}
        self._literals = Literals(tokenizer)
        self._encoder = Encoder(self._literals)

    @cached_property
    def _model_markers(self) -> Markers | None:
        return find_markers(self.template, self.tokenizer)

    @cached_property
    def _markers_of_answers(self) -> Markers:
        ends = find_ends(self.template, self.tokenizer, sorted(self._declared_ends))
        return replace(self._model_markers or Markers(), ends=ends)

    @cached_property
    def call_format(self) -> CallFormat | None:
        """How the model writes tool calls, if its template has a way."""
        return find_call_format(self.template, self._markers_of_answers)

    @cached_property
    def markers(self) -> Markers:
        """The model's markers, or `<think>` and `</think>` if it has none, with its ends."""
        markers = self._markers_of_answers
        after_calls = self.call_format.ends if self.call_format else ()
        return replace(markers, ends=tuple(sorted({*markers.ends, *after_calls})))

    @cached_property
    def end_tokens(self) -> set[int]:
        """The tokens at which the model stops writing, after an answer or after its calls."""
        after_calls = self.call_format.ends if self.call_format else ()
        added = {token for token, spelling in self._added_tokens.items() if spelling in after_calls}
        return self._declared_ends | added

    @cached_property
    def _prompts(self) -> PromptWriter:
        return PromptWriter(self.template, self._literals, self.markers, self.call_format)

    @cached_property
    def _responses(self) -> ResponseWriter:
        return ResponseWriter(self._prompts, self._turns)

    @cached_property
    def _calls(self) -> CallWriter:
        return CallWriter(
            self._prompts, self._turns, self._responses, self._literals, self.call_format
        )

    @cached_property
    def _turns(self) -> Turns:
        return Turns(self.template, self._prompts)

    def tokenize(self, text: str) -> list[int]:
        return self._literals.encode(text).tokens

    def detokenize(self, tokens: Sequence[int]) -> str:
        return self.tokenizer.backend_tokenizer.decode(list(tokens), skip_special_tokens=False)

    def tokenize_prompt(self, prompt: str | Document) -> list[int]:
        document = Document(prompt=prompt) if isinstance(prompt, str) else prompt
        self._prompts.tools.warn_of_hidden_definitions(document)
        return self._open_ended(self._prompts.write(document))

    def tokenize_within_response(self, text: str, markers: str | None = None) -> list[int]:
        tags = self.call_format.tags if self.call_format else ()
        markup = [*self.markers_for(markers).spellings, *tags]
        return self._open_ended(self._literals.guard_except(text, markup))

    def _open_ended(self, text: str) -> list[int]:
        """The tokens of `text` as they are when more follows.

        GPT-2 writes a break as one token at the very end of a text, and as two everywhere else.
        """
        continued = self._literals.encode(text + "A")
        length = len(Literals.unguard(text))
        if continued.offsets[-1] == (length, length + 1):
            return continued.tokens[:-1]
        return self.tokenize(text)

    def carrier(self) -> list[int]:
        return list(self._carrier)

    @cached_property
    def _carrier(self) -> list[int]:
        word = self.tokenize("a")
        paragraph_break = self._open_ended("a\n\n")[len(word) :]
        # Without a BOS the end-of-text token stands in: the first position is an attention sink.
        starts = [self.tokenizer.bos_token_id, self.tokenizer.eos_token_id]
        return [token for token in starts if token is not None][:1] + paragraph_break

    def render(self, document: Document, markers: str | None = None) -> Rendering:
        chosen = self.markers_for(markers)
        rendering = self._from_ids(document, chosen) or self._from_text(document, chosen)
        can_reason = markers is not None or self._model_markers is not None
        return replace(
            rendering,
            markers=chosen if can_reason else None,
            call_format=self.call_format,
            remarks=[
                *rendering.remarks,
                *self._remarks_on_prompt(document),
                *self._prompts.tools.remarks(document),
            ],
        )

    def markers_for(self, spelling: str | None) -> Markers:
        """The markers that `--markers` spells, or else the model's."""
        if not spelling:
            return self.markers
        named = Markers.parse(spelling)
        if (named.open, named.close) == (self.markers.open, self.markers.close):
            return self.markers
        return replace(named, ends=self.markers.ends)

    def _from_text(self, document: Document, markers: Markers) -> Rendering:
        writer = self._calls if document.tool_calls else self._responses
        try:
            written = writer.write(document, markers)
        except TemplateError as error:
            raise self._prompts.refusal(document, error) from error
        guarded, (sections, calls) = written.guarded(self._literals, markers, self.call_format)
        if len(calls) < len(document.tool_calls):
            reason = TemplateError("its tool calls cannot be told from the words before them.")
            raise self._prompts.refusal(document, reason)
        # Whole, never a unit at a time: tokens depend on what stands on both sides.
        encoded = self._encoder.encode(guarded)
        remarks = written.remarks
        if document.prompt_ids:
            remarks.append("have token ids that do not spell their text, so the text was used")
        text = Literals.unguard(guarded)
        return Rendering(
            text, encoded.tokens, encoded.ends, sections, self.context, remarks=remarks, calls=calls
        )

    def _from_ids(self, document: Document, markers: Markers) -> Rendering | None:
        """The document in its own ids, if they are this tokeniser's and still spell its text."""
        if not document.prompt_ids or document.completion_ids is None:
            return None
        if max(document.prompt_ids + document.completion_ids) >= 2**32:
            return None
        response_ids = self._without_ends(document.completion_ids, markers)
        if not self._ids_spell(document, document.prompt_ids, response_ids, markers):
            return None
        tokens = document.prompt_ids + response_ids
        pieces = self._pieces(tokens)
        if not pieces:
            return None

        text = "".join(pieces)
        ends = ends_of_whole_characters(pieces)
        start = sum(map(len, pieces[: len(document.prompt_ids)]))
        sections = find_sections(text, start, markers)
        for index in range(len(document.prompt_ids), len(tokens)):
            if self._is_end(tokens[index], markers):
                sections = _cut_out(sections, ends[index] - len(pieces[index]), ends[index])
        sections, calls = find_layout(text, sections, markers, self.call_format)
        return Rendering(text, tokens, ends, sections, self.context, calls=calls)

    def _ids_spell(
        self, document: Document, prompt_ids: list[int], response_ids: list[int], markers: Markers
    ) -> bool:
        prompt = self.detokenize(prompt_ids)
        opened = markers.are_open_after(prompt)
        # Some tools save the text without its special tokens.
        plain = self.tokenizer.backend_tokenizer.decode(response_ids, skip_special_tokens=True)
        spellings = self.detokenize(response_ids), plain
        if not any(
            spells_response(text, document, markers, opened, self.call_format) for text in spellings
        ):
            return False
        guarded = self._prompts.write(document)
        rendered = self.detokenize(self._open_ended(guarded))
        bos = self.tokenizer.bos_token or ""
        if prompt.removeprefix(bos) in (rendered, rendered.removeprefix(bos)):
            return True
        turn = self._turns.after(document, guarded)
        return turn is not None and spells_prompt(prompt, rendered, turn.asking, document, markers)

    def _is_end(self, token: int, markers: Markers) -> bool:
        return token in self._added_tokens and self._added_tokens[token] in markers.ends

    @cached_property
    def _added_tokens(self) -> dict[int, str]:
        return {token: spelling for spelling, token in self.tokenizer.get_added_vocab().items()}

    def _without_ends(self, tokens: list[int], markers: Markers) -> list[int]:
        length = len(tokens)
        while length > 0 and self._is_end(tokens[length - 1], markers):
            length -= 1
        return tokens[:length]

    def _pieces(self, tokens: list[int]) -> list[str]:
        """The text that each token completes: none, if it stops inside a character."""
        decoded = TokenText(self.detokenize, tokens)
        if decoded.was_revised:
            return []
        pieces = decoded.completed
        # What is still incomplete at the end is a broken character, and what came with it.
        pieces[-1] += self.detokenize(tokens)[sum(map(len, pieces)) :]
        return pieces

    def _remarks_on_prompt(self, document: Document) -> list[str]:
        if not self._prompts.is_templated(document):
            if _ANY_TEMPLATE.fullmatch(document.prompt):
                return [
                    "have a prompt that seems to hold another chat template, and was read as text"
                ]
        elif not document.templated:
            return ["have a prompt that holds the chat template, which was not added again"]
        elif self.template.source and not self._literals.pattern.search(document.prompt):
            return ["are marked as templated, but hold no special token of this model"]
        return []


def _cut_out(sections: list[Section], start: int, end: int) -> list[Section]:
    """The sections without some characters. One that holds them becomes two."""
    kept = []
    for section in sections:
        if section.start <= start and end <= section.end:
            kept += [section._replace(end=start), section._replace(start=end)]
        else:
            kept.append(section)
    return kept
