"""Prompts, documents and the carrier, in the tokens of one model."""

import re
from collections.abc import Sequence
from functools import cached_property
from itertools import accumulate
from typing import Any

from tokenizers.decoders import DecodeStream

from psc_capture.text.literals import Literals
from psc_capture.text.template import Template
from psc_core import Division, Document, Rendering, TokenizedDocument
from psc_core.kit import Markers, find_boundaries, find_sections

_ANY_TEMPLATE = re.compile(
    r"\s*(<s>|<bos>)?\s*(<\|\w+\|>|<start_of_turn>|\[INST]).*(assistant|model|INST])\W*(<\|\w+\|>)?\s*",
    re.DOTALL,
)
_HEADER = 6
"""So many characters before a prompt are the template's, and show where the prompt starts."""


class Tokenization:
    def __init__(self, tokenizer: Any, context: int, end_tokens: Sequence[int] = ()) -> None:
        self.tokenizer, self.context = tokenizer, context
        self._literals = Literals(tokenizer)
        self.template = Template(tokenizer, self._literals)

    def tokenize(self, text: str) -> list[int]:
        return self._literals.encode(text)[0]

    def detokenize(self, tokens: Sequence[int]) -> str:
        return self.tokenizer.backend_tokenizer.decode(list(tokens), skip_special_tokens=False)

    def tokenize_prompt(self, prompt: str | Document) -> list[int]:
        document = Document(prompt=prompt) if isinstance(prompt, str) else prompt
        return self._open_ended(self.template.prompt(document))

    def _open_ended(self, text: str) -> list[int]:
        """The tokens of `text` as they are when more follows.

        GPT-2 writes a break as one token at the very end of a text, and as two everywhere else.
        """
        (tokens, offsets), size = self._literals.encode(text + "A"), len(Literals.unguard(text))
        return tokens[:-1] if offsets[-1] == (size, size + 1) else self.tokenize(text)

    @cached_property
    def carrier(self) -> list[int]:
        word = self.tokenize("a")
        paragraph_break = self._open_ended("a\n\n")[len(word) :]
        # Without a BOS the end-of-text token stands in: the first position is an attention sink.
        starts = [self.tokenizer.bos_token_id, self.tokenizer.eos_token_id]
        return [token for token in starts if token is not None][:1] + paragraph_break

    def tokenize_document(self, document: Document) -> TokenizedDocument:
        return find_boundaries(self.render(document), Division(), document.finished)

    def render(self, document: Document, markers: str | None = None) -> Rendering:
        own = Markers.parse(markers) if markers else self.template.markers
        tokens, remarks = self._own_tokens(document, own or Markers()), []
        if tokens and (pieces := self._pieces(tokens)):
            text, ends = "".join(pieces), _ends(pieces)
            start = len("".join(pieces[: len(document.prompt_ids or ())]))
            sections = find_sections(text, start, own or Markers())
        else:
            guarded, sections = self.template.whole(document, own or Markers())
            # Whole, never a unit at a time: tokens depend on what stands on both sides.
            tokens, offsets = self._literals.encode(guarded)
            text, ends = Literals.unguard(guarded), list(accumulate((b for _, b in offsets), max))
            if document.prompt_ids:
                remarks.append("have token ids that do not spell their text, so the text was used")
        if self.template.is_templated(document):
            if not document.templated:
                remarks.append(
                    "have a prompt that holds the chat template, which was not added again"
                )
            elif self.template.source and not self._literals.pattern.search(document.prompt):
                remarks.append("are marked as templated, but hold no special token of this model")
        elif _ANY_TEMPLATE.fullmatch(document.prompt):
            remarks.append(
                "have a prompt that seems to hold another chat template, and was read as text"
            )
        return Rendering(text, tokens, ends, sections, self.context, own, remarks)

    def _own_tokens(self, document: Document, markers: Markers) -> list[int]:
        """The document's ids, if they are this tokeniser's and still spell its text."""
        given, written = document.prompt_ids, document.completion_ids
        if not given or written is None or max(given + written) >= 2**32:
            return []
        seen, spelt = self.detokenize(given), self.detokenize(written)
        if spelt != document.completion or document.reasoning:
            # A server takes the markers and the last token out of the text, but not of the ids.
            if written and self._literals.pattern.fullmatch(self.detokenize(written[-1:])):
                written, spelt = written[:-1], self.detokenize(written[:-1])
            for marker in markers:
                spelt = spelt.replace(marker, "", 1)
            if "".join(spelt.split()) != "".join(
                (document.reasoning + document.completion).split()
            ):
                return []
        now = self.detokenize(self.tokenize_prompt(document))
        return given + written if seen == now or self._holds(seen, now, document) else []

    def _holds(self, seen: str, now: str, document: Document) -> bool:
        """Ids from elsewhere may have another date, or a system message that their row lacks."""
        start = now.rfind(document.prompt.strip()) - _HEADER
        if not (document.prompt.strip() and self.template.source and start >= 0):
            return False
        texts = [
            text for one in document.messages if (text := one["content"].strip()) and text in now
        ]
        framed = (
            now[max(0, now.find(t) - _HEADER) : now.find(t) + len(t) + _HEADER] for t in texts
        )
        return seen.endswith(now[start:]) and all(one in seen for one in framed)

    def _pieces(self, tokens: list[int]) -> list[str]:
        """The text that each token completes: none, if it stops inside a character."""
        stream, backend = DecodeStream(skip_special_tokens=False), self.tokenizer.backend_tokenizer
        try:
            pieces = [stream.step(backend, token) or "" for token in tokens]
        except Exception:  # With byte fallback, a stray byte changes text that was already given.
            return []
        # What the stream still holds back at the end is a broken character, and what came with it.
        pieces[-1] += self.detokenize(tokens)[sum(map(len, pieces)) :]
        return pieces


def _ends(pieces: list[str]) -> list[int]:
    """A token that completes nothing has read into the text that the next piece ends with."""
    ends, read = [], sum(map(len, pieces))
    end = read
    for piece in reversed(pieces):
        end = read if piece else end
        ends.append(end)
        read -= len(piece)
    return ends[::-1]
