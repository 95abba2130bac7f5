"""Reads prompts into the prompt cache: each token once, with no padding, a pass at a time.

A pass is a flat run of tokens, from as many prompts as fill it or from a part of a long one. Its
attention goes in strips of queries, each against only the columns that it sees.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import TypedDict

import torch

from psc_capture.engine.attention import Scoring, attend_to_all, score_mask
from psc_capture.engine.prompt_cache import PromptCache
from psc_capture.engine.sharing import Entry
from psc_capture.tracing.prompts import Patches, Transplant, gather_patches
from psc_capture.tracing.tensors import upload, upload_all

_STRIPS_IN_A_PASS = 12


class Text(Entry):
    """An entry that has a column of the prompt cache for each of its tokens."""

    columns: torch.Tensor


class Piece(TypedDict):
    """The tokens of a text from `start` up to `end`."""

    text: Text
    start: int
    end: int


class _Strip(TypedDict):
    columns: torch.Tensor | slice
    key_positions: torch.Tensor
    query_positions: torch.Tensor
    visible: torch.Tensor
    """`[queries, columns]`"""


class Prefiller:
    """Takes entries in their order, and cuts them into passes of about `pass_tokens`."""

    def __init__(self, pass_tokens: int) -> None:
        self.cache = PromptCache()
        self._pass_tokens = pass_tokens
        self._latest_columns = torch.zeros(0, dtype=torch.long)
        """Those of the latest entry, which the next one may reuse."""

    def groups(self, entries: list[Entry]) -> Iterator[list[Entry]]:
        """Runs of entries that fill a pass. What a run does not share can then be let go."""
        group: list[Entry] = []
        tokens = 0
        for entry in entries:
            group.append(entry)
            tokens += _new_tokens(entry)
            if tokens >= self._pass_tokens:
                yield group
                group, tokens = [], 0
        if group:
            yield group

    def place(self, entries: list[Entry], texts_in_use: list[torch.Tensor]) -> list[Text]:
        """Find columns for the entries. Any that `texts_in_use` lack may be overwritten."""
        count = sum(map(_new_tokens, entries))
        free = self.cache.free_columns(count, [*texts_in_use, self._latest_columns])
        # Shared tokens fill the cache from its start, so that no others come between them.
        low, high = 0, len(free)
        texts: list[Text] = []
        for entry in entries:
            staying = max(0, entry["shared"] - entry["reused"])
            leaving = _new_tokens(entry) - staying
            reused = self._latest_columns[: entry["reused"]]
            columns = torch.cat([reused, free[low : low + staying], free[high - leaving : high]])
            low += staying
            high -= leaving
            self.cache.positions[columns] = torch.arange(len(columns))
            self._latest_columns = columns
            texts.append({**entry, "columns": columns})
        return texts

    def passes(self, texts: list[Text]) -> Iterator[PrefillPass]:
        """Passes of about equal size, which must be run in their order."""
        total = sum(map(_new_tokens, texts))
        pass_size = total / max(1, round(total / self._pass_tokens))
        strips: list[list[Piece]] = []
        for strip in _cut_into_strips(texts, max(1, self._pass_tokens // _STRIPS_IN_A_PASS)):
            strips.append(strip)
            if sum(map(_size, strips)) >= pass_size:
                yield PrefillPass(self.cache, strips)
                strips = []
        if strips:
            yield PrefillPass(self.cache, strips)


def _new_tokens(entry: Entry) -> int:
    return len(entry["prompt"]["tokens"]) - entry["reused"]


def _size(pieces: list[Piece]) -> int:
    return sum(piece["end"] - piece["start"] for piece in pieces)


def _cut_into_strips(texts: list[Text], strip_tokens: int) -> list[list[Piece]]:
    """Long texts are cut evenly, and short ones share a strip."""
    strips: list[list[Piece]] = []
    room = 0
    for text in texts:
        tokens = _new_tokens(text)
        count = (tokens + strip_tokens - 1) // strip_tokens
        for number in range(count):
            start = text["reused"] + tokens * number // count
            end = text["reused"] + tokens * (number + 1) // count
            if end - start > room:
                strips.append([])
                room = strip_tokens
            strips[-1].append({"text": text, "start": start, "end": end})
            room -= end - start
    return strips


class PrefillPass:
    """The inputs of one pass, and its `Attention`."""

    def __init__(self, cache: PromptCache, strips: list[list[Piece]]) -> None:
        self._cache = cache
        self._pieces = [piece for strip in strips for piece in strip]
        tokens: list[int] = []
        for piece in self._pieces:
            tokens += piece["text"]["prompt"]["tokens"][piece["start"] : piece["end"]]
        self.tokens = torch.tensor(tokens)
        self._columns = _columns_of(self._pieces)
        self.positions = cache.positions[self._columns]
        self._strips = [self._plan_strip(strip) for strip in strips]
        self._ready: dict[tuple[torch.device, int | None], list[tuple[_Strip, torch.Tensor]]] = {}

    def _plan_strip(self, pieces: list[Piece]) -> _Strip:
        texts = [piece["text"]["columns"][: piece["end"]] for piece in pieces]
        has_column = self._cache.membership(texts)
        columns = has_column.any(0).nonzero()[:, 0]
        key_positions = self._cache.positions[columns]
        query_positions = self._cache.positions[_columns_of(pieces)]
        sizes = torch.tensor([_size([piece]) for piece in pieces])
        in_same_text = has_column[:, columns].repeat_interleave(sizes, 0)
        span = slice(int(columns[0]), int(columns[-1]) + 1)
        is_unbroken = span.stop - span.start == len(columns)
        return {
            "columns": span if is_unbroken else columns,
            "key_positions": key_positions,
            "query_positions": query_positions,
            "visible": in_same_text & (key_positions <= query_positions[:, None]),
        }

    def _offsets(self) -> Iterator[tuple[Piece, int]]:
        """Each piece, and what turns a position in its text into an index among the tokens."""
        first_index = 0
        for piece in self._pieces:
            yield piece, first_index - piece["start"]
            first_index += piece["end"] - piece["start"]

    def find(self, positions: dict[int, list[int]]) -> dict[tuple[int, int], int]:
        """The index among this pass's tokens of each entry's `positions` that it holds.

        Entries go by their `index`, and the result's keys are that and the position.
        """
        indices = {}
        for piece, offset in self._offsets():
            entry = piece["text"]["index"]
            for position in positions[entry]:
                if piece["start"] <= position < piece["end"]:
                    indices[entry, position] = position + offset
        return indices

    def patches(self) -> Patches:
        """The transplants in this pass, in which each token counts as a row of its own."""
        by_token: list[list[Transplant]] = [[] for _ in range(len(self.tokens))]
        for piece, offset in self._offsets():
            for transplant in piece["text"]["prompt"]["transplants"]:
                if piece["start"] <= transplant["position"] < piece["end"]:
                    by_token[transplant["position"] + offset].append({**transplant, "position": 0})
        return gather_patches(by_token)

    def attention(
        self,
        layer: int,
        queries: torch.Tensor,
        keys: torch.Tensor,
        values: torch.Tensor,
        scoring: Scoring,
    ) -> torch.Tensor:
        self._columns = upload(self._columns, keys.device)
        self._cache.write(layer, self._columns, keys, values)
        output = values.new_empty(*queries.shape[:2], values.shape[-1])
        start = 0
        for strip, mask in self._masked_strips(keys.device, scoring["window"]):
            rows = slice(start, start + len(mask))
            seen_keys, seen_values = (
                _select(buffer, strip["columns"]) for buffer in self._cache.layers[layer]
            )
            output[rows] = attend_to_all(queries[rows], seen_keys, seen_values, mask, scoring)
            start = rows.stop
        return output

    def _masked_strips(
        self, device: torch.device, window: int | None
    ) -> list[tuple[_Strip, torch.Tensor]]:
        if (device, window) not in self._ready:
            strips = upload_all(self._strips, device)
            masks = [
                score_mask(
                    strip["visible"], strip["query_positions"], strip["key_positions"], window
                )
                for strip in strips
            ]
            self._ready[device, window] = list(zip(strips, masks, strict=True))
        return self._ready[device, window]


def _columns_of(pieces: list[Piece]) -> torch.Tensor:
    return torch.cat([piece["text"]["columns"][piece["start"] : piece["end"]] for piece in pieces])


def _select(buffer: torch.Tensor, columns: torch.Tensor | slice) -> torch.Tensor:
    if isinstance(columns, slice):
        return buffer[columns]
    return buffer.index_select(0, columns)
