"""Keeps text as text: a user who writes `<|im_end|>` has not ended her turn.

Before the template runs, a guard character is put inside each such spelling. Whatever stands
unguarded afterwards is the template's own, and only that becomes a special token.
"""

import json
import re
from bisect import bisect_left
from collections.abc import Collection, Iterable
from functools import cached_property
from typing import Any, NamedTuple

from tokenizers import Tokenizer

_GUARD = "\U0010fff2"
"""A private character that breaks up the spelling of a special token in a user's text."""
_STAND_IN = "\U0010fff3"
"""A private character that goes before each real special token, for `_literal_tokenizer`."""


class Encoding(NamedTuple):
    tokens: list[int]
    offsets: list[tuple[int, int]]
    """Each token's characters, counted without the guards."""
    words: list[int | None]
    """For each token, the number of its word. No token reaches across two words."""


class Literals:
    """Guards the spellings of special tokens in a text, and tokenises a text so guarded."""

    def __init__(self, tokenizer: Any) -> None:
        self._backend = tokenizer.backend_tokenizer
        added = self._backend.get_added_tokens_decoder()
        self.special_tokens = {
            number: token.content
            for number, token in added.items()
            if token.special and len(token.content) > 1
        }
        longest_first = sorted(self.special_tokens.values(), key=len, reverse=True)
        self.pattern = re.compile("|".join(map(re.escape, longest_first)) or r"(?!)")

    def guard(self, value: Any, markers: Collection[str] = ()) -> Any:
        """A text, or a message with all its texts, in which no spelling is a special token.

        A template finds none of the `markers` in it either.
        """
        if isinstance(value, dict):
            return {key: self.guard(inner, markers) for key, inner in value.items()}
        if isinstance(value, list):
            return [self.guard(inner, markers) for inner in value]
        if not isinstance(value, str):
            return value
        text = self.pattern.sub(lambda spelling: _guarded(spelling[0]), value)
        return self.guard_markers(text, markers)

    @staticmethod
    def guard_markers(text: str, markers: Collection[str]) -> str:
        """A text in which a template finds none of the markers."""
        for marker in markers:
            text = text.replace(marker, _guarded(marker))
        return text

    def guard_except(self, text: str, tags: Collection[str]) -> str:
        """A guarded text, in which only the special tokens that the tags hold stay special."""
        markup = "".join(tags)
        return self.pattern.sub(
            lambda spelling: spelling[0] if spelling[0] in markup else _guarded(spelling[0]), text
        )

    @staticmethod
    def join_guarded(pieces: Iterable[str]) -> str:
        """One text, in which no special token reaches from one of the pieces into the next."""
        return _GUARD.join(pieces)

    @staticmethod
    def unguard(text: str) -> str:
        return text.replace(_GUARD, "")

    @staticmethod
    def guarded_position(text: str, position: int) -> int:
        """Where the character at a position of the unguarded text stands in the guarded `text`."""
        guard = text.find(_GUARD)
        while 0 <= guard < position:
            position += 1
            guard = text.find(_GUARD, guard + 1)
        return position

    def encode(self, text: str) -> Encoding:
        """The tokens of a guarded text."""
        if _GUARD not in text:
            # transformers leaves on the backend whatever its last caller asked for.
            self._backend.encode_special_tokens = False
            self._backend.no_truncation()
            self._backend.no_padding()
            encoding = self._backend.encode(text, add_special_tokens=False)
            return Encoding(encoding.ids, encoding.offsets, encoding.word_ids)

        tokenizer, originals = self._literal_tokenizer
        marked = self.unguard(self.pattern.sub(lambda spelling: _STAND_IN + spelling[0], text))
        encoding = tokenizer.encode(marked, add_special_tokens=False)
        marks = [mark.start() for mark in re.finditer(_STAND_IN, marked)]
        offsets = [
            (start - bisect_left(marks, start), end - bisect_left(marks, end))
            for start, end in encoding.offsets
        ]
        tokens = [originals.get(token, token) for token in encoding.ids]
        return Encoding(tokens, offsets, encoding.word_ids)

    @cached_property
    def _literal_tokenizer(self) -> tuple[Tokenizer, dict[Any, int]]:
        """A copy that knows special tokens only by stand-ins, and the ids that those are for."""
        spec = json.loads(self._backend.to_str()) | {"truncation": None, "padding": None}
        added = spec["added_tokens"]
        for token in added:
            if token["id"] in self.special_tokens:
                token["content"] = _STAND_IN + token["content"]
        copy = Tokenizer.from_str(json.dumps(spec))
        return copy, {copy.token_to_id(token["content"]): token["id"] for token in added}


def _guarded(spelling: str) -> str:
    return spelling[0] + _GUARD + spelling[1:]
