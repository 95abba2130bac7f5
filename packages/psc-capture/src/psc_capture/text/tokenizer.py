"""Prompts, documents and the carrier, in the tokens of one model."""

import re
from collections.abc import Sequence
from datetime import date
from functools import cached_property
from typing import Any

from tokenizers.decoders import DecodeStream

from psc_capture.text.boundaries import find_boundaries
from psc_core import Document, TokenizedDocument

# Llama's chat template prints today's date, which would make every day's prompts different.
_TEMPLATE_DATE = date(2024, 7, 26)
_TODAY = re.compile(r"""strftime_now\(\s*["']([^"']*)["']\s*\)""")


class Tokenization:
    def __init__(self, tokenizer: Any, context: int) -> None:
        self.tokenizer, self.context = tokenizer, context

    def tokenize(self, text: str) -> list[int]:
        return self._encode(text).input_ids

    def detokenize(self, tokens: Sequence[int]) -> str:
        return self.tokenizer.decode(list(tokens), clean_up_tokenization_spaces=False)

    def _encode(self, text: str) -> Any:
        return self.tokenizer(
            text, add_special_tokens=False, return_offsets_mapping=True, verbose=False
        )

    def _template(self, prompt: str) -> str:
        if not self.tokenizer.chat_template:
            return self._started(prompt + "\n\n")
        return self.tokenizer.apply_chat_template(
            [{"role": "user", "content": prompt}],
            add_generation_prompt=True,
            tokenize=False,
            chat_template=self._dateless_template,
        )

    @cached_property
    def _dateless_template(self) -> str:
        template = self.tokenizer.get_chat_template()
        return _TODAY.sub(lambda call: repr(_TEMPLATE_DATE.strftime(call[1])), template)

    def _started(self, text: str) -> str:
        """With one BOS in front, if this tokeniser puts one before plain text."""
        return self._automatic_bos + text.removeprefix(self._automatic_bos)

    @cached_property
    def _automatic_bos(self) -> str:
        adds = self.tokenizer("a").input_ids[0] == self.tokenizer.bos_token_id
        return self.tokenizer.bos_token if adds else ""

    def tokenize_prompt(self, prompt: str) -> list[int]:
        return self._open_ended(self._template(prompt))

    def _open_ended(self, text: str) -> list[int]:
        """The tokens of `text` as they are when more follows.

        GPT-2 writes a break as one token at the very end of a text, and as two everywhere else.
        """
        longer = self._encode(text + "A")
        if longer.offset_mapping[-1] == (len(text), len(text) + 1):
            return longer.input_ids[:-1]
        return self.tokenize(text)

    @cached_property
    def carrier(self) -> list[int]:
        word = self.tokenize("a")
        paragraph_break = self._open_ended("a\n\n")[len(word) :]
        # Without a BOS the end-of-text token stands in: the first position is an attention sink.
        starts = [self.tokenizer.bos_token_id, self.tokenizer.eos_token_id]
        return [token for token in starts if token is not None][:1] + paragraph_break

    def tokenize_document(self, document: Document) -> TokenizedDocument:
        tokens = [*(document.prompt_ids or ()), *(document.completion_ids or ())]
        if self.wrote(document) and (pieces := self._pieces(tokens)):
            text, ends = "".join(pieces), _ends(pieces)
            start = len("".join(pieces[: len(document.prompt_ids or ())]))
        else:
            prompt = (self._started if document.templated else self._template)(document.prompt)
            # Whole, never a paragraph at a time: tokens depend on what stands on both sides.
            text, start = prompt + document.completion, len(prompt)
            encoding = self._encode(text)
            tokens, ends = encoding.input_ids, [end for _, end in encoding.offset_mapping]
        return find_boundaries(
            text, start, tokens, ends, finished=document.finished, context=self.context
        )

    def wrote(self, document: Document) -> bool:
        """Whether the document has token ids, and they are this tokeniser's."""
        if not document.prompt_ids or document.completion_ids is None:
            return False
        return self.detokenize(document.completion_ids) == document.completion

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
