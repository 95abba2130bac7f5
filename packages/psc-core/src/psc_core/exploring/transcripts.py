"""The stored transcripts that an `Explorer` can open."""

import json
from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
from pydantic import BaseModel

from psc_core.base.errors import PscError
from psc_core.corpus.turn_ids import conversation_of
from psc_core.model.token_text import TokenText
from psc_core.model.tokenizer import Tokenizer
from psc_core.store.example import Example
from psc_core.store.folds import Folds, Placement
from psc_core.store.reader import Store

_COLUMNS = ("document", "paragraph", "split", "prompt", "reference", "shard")


class Transcript(BaseModel):
    """A stored response that an `Explorer` can open."""

    id: str
    """The document's id. With several stores, the start of its store's id stands before it."""
    prompt: str
    start: str
    """The response's first unit."""
    split: str
    labels: dict[str, Any]


@dataclass(frozen=True)
class StoredResponse:
    store: Store
    examples: list[Example]

    def prompt_length(self, tokenizer: Tokenizer) -> int:
        """How many of its tokens come before the response, and before any reasoning."""
        first = self.examples[0]
        if not first.sections:
            return first.position + 1
        ends = first.token_ends or TokenText(tokenizer.detokenize, first.seen_tokens).ends
        return min(first.position + 1, bisect_right(ends, first.sections[0].start))


class Transcripts:
    """The documents of some stores. Any thread may search them."""

    def __init__(self, stores: Sequence[Store]) -> None:
        self._stores = {
            f"{store.id[:6]}/" if len(stores) > 1 else "": store.with_cut_units()
            for store in stores
        }
        self._placements: dict[tuple[str, str], dict[str, Placement]] = {}

    @cached_property
    def _tables(self) -> dict[str, pa.Table]:
        return {
            prefix: store.rows([*_COLUMNS, *store.labels.names])
            for prefix, store in self._stores.items()
        }

    def __len__(self) -> int:
        return sum(len(table["document"].unique()) for table in self._tables.values())

    def search(self, text: str, limit: int | None) -> list[Transcript]:
        """The transcripts that have a text in their id, their prompt or a unit, in any case."""
        transcripts: list[Transcript] = []
        for prefix, table in self._tables.items():
            rows = table.filter(pc.equal(table["paragraph"], 0))
            if text:
                rows = rows.filter(pc.is_in(rows["document"], _documents_with(table, text)))
            if limit is not None:
                rows = rows.slice(0, limit - len(transcripts))
            for row in rows.to_pylist():
                labels = {name: value for name, value in row.items() if name not in _COLUMNS}
                transcript = Transcript(
                    id=prefix + row["document"],
                    prompt=row["prompt"],
                    start=row["reference"],
                    split=row["split"],
                    labels=as_plain_data(labels),
                )
                transcripts.append(transcript)
        return transcripts

    def placement(self, transcript: str | None, name: str, folds: Folds | None) -> Placement | None:
        """Which version of the cross-validated decoder of a name is meant for a transcript."""
        for prefix, store in self._stores.items():
            if folds and transcript and transcript.startswith(prefix):
                if (prefix, name) not in self._placements:
                    self._placements[prefix, name] = folds.place(store)
                return self._placements[prefix, name].get(transcript.removeprefix(prefix))
        return None

    def prompt_keys(self, transcript: str) -> set[str]:
        """The `prompt_key` of the prompt that opens a transcript's conversation."""
        return {
            key
            for prefix, store in self._stores.items()
            for document, key in store.prompt_keys().items()
            if key and conversation_of(prefix + document) == conversation_of(transcript)
        }

    def read(self, transcript: str) -> StoredResponse:
        for prefix, table in self._tables.items():
            document = transcript.removeprefix(prefix)
            shards = table.filter(pc.equal(table["document"], document))["shard"]
            if transcript.startswith(prefix) and len(shards):
                store = self._stores[prefix]
                return StoredResponse(
                    store, store.limited_to([document]).examples(shards[0].as_py())
                )
        raise PscError(f"No store that is open has the transcript {transcript[:80]!r}.")


def _documents_with(table: pa.Table, text: str) -> pa.Array:
    matches = pa.scalar(False)
    for column in ("document", "prompt", "reference"):
        matches = pc.or_kleene(matches, pc.match_substring(table[column], text, ignore_case=True))
    return table.filter(matches)["document"].unique()


def as_plain_data(labels: dict[str, Any]) -> dict[str, Any]:
    """Labels as JSON holds them: a date becomes text, and NaN becomes None."""
    return json.loads(json.dumps(labels, default=str), parse_constant=lambda name: None)
