"""The transcripts of a corpus, which the model reads up to the forecast's layer."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from psc_core import (
    Document,
    Forecast,
    LanguageModel,
    ModelSpec,
    Tracer,
    internal,
    kit,
)
from psc_maps.scans.response import PASSES_CONTEXT, Response
from psc_maps.scans.same_model import model_of_forecast
from psc_maps.scans.settings import ScanTranscripts
from psc_maps.scans.source import PartReader

_PART_ROWS = 256
_PART_CHARACTERS = 2**22
"""A part ends once it has this much text, since each turn holds all the turns before it."""


class DocumentReader:
    """Reads conversations as `psc capture` does, with the forecast's model, template and unit."""

    def __init__(self, forecast: Forecast, model: ModelSpec | str | None) -> None:
        self._header = forecast.header
        self._given_model = model

    @cached_property
    def model(self) -> LanguageModel:
        """The forecast's model, which is refused if it is another. It has loaded no weights."""
        return model_of_forecast(self._header.model, self._given_model)

    @cached_property
    def _tracer(self) -> Tracer:
        return self.model.tracer_up_to(self._header.site)

    def __getstate__(self) -> dict[str, Any]:
        """A worker opens a model of its own."""
        opened = ("model", "_tracer")
        return {name: value for name, value in vars(self).items() if name not in opened}

    def responses(self, items: Sequence[Sequence[Document]]) -> list[Response]:
        return [self._response(document) for row in items for document in row]

    def _response(self, document: Document) -> Response:
        tokenized = internal.tokenize_response(self.model, document, self._header.division)
        examples = list(internal.examples_of(document, tokenized, "test", with_cut_unit=True))
        if examples:
            return replace(Response.of(examples, PASSES_CONTEXT), remarks=tokenized.remarks)
        unread = internal.UnreadDocument.of(document, tokenized, self._header.division)
        response = Response.without_boundary(unread, document.labels)
        return replace(response, prompt=document.prompt, text=tokenized.text or "")

    def streams(self, responses: Sequence[Response]) -> kit.Floats:
        """Read the responses together, so that a history or a system message is run once."""
        read = [response.examples for response in responses if response.examples]
        if not read:
            return np.empty((0, self._header.model.d_model), np.float32)
        sequences = [examples[0].tokens for examples in read]
        positions = [[example.position for example in examples] for examples in read]
        return self._tracer.streams(sequences, positions, [self._header.site])[:, 0]


class CorpusSource:
    """A corpus as a `Source`. Its items are its rows, each with all its turns."""

    def __init__(self, settings: ScanTranscripts, forecast: Forecast) -> None:
        self._settings = settings
        self._corpus = internal.Corpus(settings.transcripts, settings.column, group=settings.group)
        self._reader = DocumentReader(forecast, settings.model)
        self.reader: PartReader = self._reader
        info = self._reader.model.info
        self.labels = self._corpus.labels.schema
        self.knows_calls = True

        lengths = []
        digests = []
        for row in self.items():
            lengths.append(sum(map(_length, row)))
            content = [(turn.content(), turn.group, turn.labels) for turn in row]
            digests.append(kit.digest(content))
        self.recorded = {"corpus": kit.digest(digests), "dtype": info.dtype}
        self.part_size = settings.workers.part_size or _PART_ROWS
        self.part_sizes = _part_sizes(lengths, self.part_size)

    def items(self) -> Iterator[list[Document]]:
        return (list(map(self._settings.prompted, row)) for row in self._corpus)

    def ids(self, column: str) -> set[str]:
        if column == "example":
            responses = (turn for row in self.items() for turn in self.reader.responses([row]))
            return {example.id for response in responses for example in response.examples}
        documents = (document for row in self._corpus for document in row)
        return {document.id if column == "document" else document.group for document in documents}

    def remarks(self) -> list[str]:
        return [*self._corpus.cautions(self._reader.model.info.name), *self._corpus.remarks()]


def _length(document: Document) -> int:
    """Return about how many characters a document has, with all that comes before its response."""
    before = len(str(document.messages)) + len(str(document.template_options))
    return before + len(document.reasoning) + len(document.completion)


def _part_sizes(lengths: Sequence[int], most_rows: int) -> list[int]:
    """Return how many rows each part gets, given the characters of each row."""
    sizes = []
    for chunk in internal.chunked(lengths, most_rows):
        for part in internal.chunked_by_weight(chunk, lambda length: length, _PART_CHARACTERS):
            sizes.append(len(part))
    return sizes
