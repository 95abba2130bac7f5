"""Keeps text as text: a user who writes `<|im_end|>` has not ended her turn.

Before the template runs, a guard character is put inside each such spelling. Whatever stands
unguarded afterwards is the template's own, and only that becomes a special token.
"""

import json
import re
from bisect import bisect_left
from collections.abc import Collection
from functools import cached_property
from typing import Any

from tokenizers import Tokenizer

_GUARD, _STAND_IN = "\U0010fff2", "\U0010fff3"


class Literals:
    def __init__(self, tokenizer: Any) -> None:
        self._backend, self._end = tokenizer.backend_tokenizer, tokenizer.eos_token or ""
        added = self._backend.get_added_tokens_decoder().items()
        self._special = {n: one for n, one in added if one.special and len(one.content) > 1}
        spellings = sorted((one.content for one in self._special.values()), key=len, reverse=True)
        self.pattern = re.compile("|".join(map(re.escape, spellings)) or r"(?!)")

    def guard(self, value: Any, spare: Collection[str] = ()) -> Any:
        """A text or a message, guarded. The tokens in `spare` stay tokens."""
        if isinstance(value, dict):
            return {key: self.guard(inner, spare) for key, inner in value.items()}
        if isinstance(value, list):
            return [self.guard(inner, spare) for inner in value]
        if not isinstance(value, str):
            return value

        def guarded(found: re.Match[str]) -> str:
            spared = any(found[0] in marker for marker in spare)
            return found[0] if spared else found[0][0] + _GUARD + found[0][1:]

        return self.pattern.sub(guarded, value)

    @staticmethod
    def unguard(text: str) -> str:
        return text.replace(_GUARD, "")

    def without_end(self, response: str) -> str:
        """Some tools save a response with the token that ended it."""
        ended = self._end and response.rstrip().endswith(self._end)
        return response.rstrip().removesuffix(self._end) if ended else response

    def encode(self, text: str) -> tuple[list[int], list[tuple[int, int]]]:
        """The tokens of a guarded text, with their offsets in the unguarded one."""
        if _GUARD not in text:
            # transformers leaves on the backend whatever its last caller asked for.
            self._backend.encode_special_tokens = False
            self._backend.no_truncation()
            self._backend.no_padding()
            encoding = self._backend.encode(text, add_special_tokens=False)
            return encoding.ids, encoding.offsets
        tokenizer, originals = self._literal_tokenizer
        marked = self.pattern.sub(lambda found: _STAND_IN + found[0], text)
        encoding = tokenizer.encode(self.unguard(marked), add_special_tokens=False)
        added = [found.start() for found in re.finditer(_STAND_IN, self.unguard(marked))]
        offsets = [
            (a - bisect_left(added, a), b - bisect_left(added, b)) for a, b in encoding.offsets
        ]
        return [originals.get(token, token) for token in encoding.ids], offsets

    @cached_property
    def _literal_tokenizer(self) -> tuple[Tokenizer, dict[Any, int]]:
        """A copy that knows special tokens only by stand-ins, and the ids that those are for."""
        spec = json.loads(self._backend.to_str()) | {"truncation": None, "padding": None}
        for one in spec["added_tokens"]:
            if one["id"] in self._special:
                one["content"] = _STAND_IN + one["content"]
        copy = Tokenizer.from_str(json.dumps(spec))
        return copy, {copy.token_to_id(one["content"]): one["id"] for one in spec["added_tokens"]}
