"""Turns some of a store's examples into rows of predictions, by asking a decoder."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import groupby
from typing import Any, NamedTuple

from psc_core.contracts.batch import READS
from psc_core.contracts.decoder import Decoder, Skip, Subject
from psc_core.contracts.learnt_prompts import collecting_learnt_prompts
from psc_core.decoding.guesses import build_decoder, checkpoint_header, guess
from psc_core.decoding.selection import Place, Selected
from psc_core.decoding.settings import Decode
from psc_core.io.digests import derive_seed
from psc_core.io.part_sizes import sizes_of_whole_groups
from psc_core.io.table_reader import Row
from psc_core.registry.recipes import Recipe
from psc_core.stages.parts import cut
from psc_core.store.checkpoints import DecoderHeader
from psc_core.store.example import Example
from psc_core.store.predictions import place_in_text, without_label_fold
from psc_core.store.reader import Store
from psc_core.store.shards import PLACE_IN_CORPUS

_CONTEXT_TOKENS = 2**22
"""The most tokens that one batch's contexts hold together. Each context is a copy."""
_COPIED = ("example", "document", "paragraph", "repeats", "x", *PLACE_IN_CORPUS.names)
"""The columns that a prediction takes from its example."""


class Sample(NamedTuple):
    """One of the guesses that are to be made for an example."""

    selected: Selected
    number: int


class PredictedPart(NamedTuple):
    rows: list[Row]
    dtype: str | None
    """The precision that the studied model ran in, if the decoder has run it."""


class _Request(NamedTuple):
    """What the decoder needs to make one guess."""

    example: Example
    seed: int
    donor: Place
    """Where the activations are read."""
    fold: int | None


@dataclass
class Predictor:
    """Makes the rows for one part of a table, in this process or on a Ray worker."""

    stage: Decode
    store: Store
    recipe: Recipe

    def __getstate__(self) -> dict[str, Any]:
        """Leave out the decoder and the model, since a Ray worker builds its own."""
        return {"stage": self.stage, "store": self.store, "recipe": self.recipe}

    @cached_property
    def subject(self) -> Subject:
        return Subject.of(self.store, self.stage.model, self.stage.server)

    @cached_property
    def _built(self) -> tuple[Decoder, set[str]]:
        with collecting_learnt_prompts() as prompts_of_maps:
            decoder = build_decoder(self.recipe, self.subject, has_peer=True)
        return decoder, prompts_of_maps

    @property
    def decoder(self) -> Decoder:
        return self._built[0]

    @cached_property
    def training(self) -> DecoderHeader | None:
        """The header of the decoder's checkpoint, if `psc fit` has trained it."""
        return checkpoint_header(self.recipe)

    @cached_property
    def activations(self) -> Store:
        """The store that the activations are read from. For a control, it holds the peer's."""
        if self.training and self.training.peer:
            return self.training.peer.open(self.store, self.subject.spec)
        return self.store

    @property
    def trained_on(self) -> set[str]:
        """The prompts that the decoder has learnt from, by its own word or through a map."""
        decoder, prompts_of_maps = self._built
        return prompts_of_maps.union(decoder.trained_on)

    @cached_property
    def label_columns(self) -> dict[str, str]:
        """The column of each of the store's labels."""
        labels = self.store.labels.names
        return dict(zip(labels, without_label_fold(labels), strict=True))

    @property
    def label(self) -> str:
        """The decoder's name in the results."""
        if self.stage.name:
            return self.stage.name
        label = self.decoder.label or self.recipe.name
        if self.training and self.training.peer:
            label += "-peer"
        if self.training and self.training.settings.get("limit"):
            label += f"-{self.training.settings['limit']}"
        return f"{label}-shuffled-{self.stage.shuffle}" if self.stage.shuffle else label

    def __call__(self, samples: list[Sample]) -> PredictedPart:
        examples = self._read_examples({sample.selected.place for sample in samples})
        requests = []
        for selected, sample in samples:
            if selected.donor is not None:
                example = examples[selected.place]
                seed = derive_seed(self.stage.seed, example.id, sample)
                requests.append(_Request(example, seed, selected.donor, selected.fold))
        guesses = self._guess(requests)

        rows = []
        for selected, sample in samples:
            example = examples[selected.place]
            answer = self._skip_without_donor() if selected.donor is None else next(guesses)
            place = place_in_text(example, first=selected.first and sample == 0)
            for row in self._prediction_rows(example, sample, answer):
                rows.append(row | place | {"fold": selected.fold})
        model_has_run = "model" in vars(self.subject)  # It is a cached property.
        return PredictedPart(rows, self.subject.model.info.dtype if model_has_run else None)

    def _skip_without_donor(self) -> Skip:
        donor = "earlier boundary" if self.stage.shuffle == "within" else "other group"
        return Skip(f"no {donor} to take activations from")

    def _read_examples(self, places: set[Place]) -> dict[Place, Example]:
        examples = {}
        for shard in {place.shard for place in places}:
            rows = {place.row for place in places if place.shard == shard}
            for example in self.store.examples(shard, rows):
                examples[Place(shard, example.row)] = example
        return examples

    def _guess(self, requests: list[_Request]) -> Iterator[str | Skip]:
        if not requests:
            return
        for batch in cut(requests, self._batch_sizes(requests)):
            examples = [request.example for request in batch]
            seeds = [request.seed for request in batch]
            shards = [request.donor.shard for request in batch]
            rows = [request.donor.row for request in batch]
            folds = [request.fold for request in batch]
            read_activations = partial(self.activations.read, shards, rows)
            yield from guess(self.decoder, examples, seeds, read_activations, folds)

    def _batch_sizes(self, requests: list[_Request]) -> list[int]:
        """One batch, unless the contexts are too long. Then it is cut between documents."""
        if "context" not in self.decoder.reads:
            return [len(requests)]
        longest_context = max(request.example.position + 1 for request in requests)
        documents = groupby(request.example.document for request in requests)
        groups = [len(list(rows)) for _, rows in documents]
        return sizes_of_whole_groups(groups, max(1, _CONTEXT_TOKENS // longest_context))

    def _prediction_rows(self, example: Example, sample: int, answer: str | Skip) -> Iterator[Row]:
        """One row, or in a probe's store one for each text that the guess is compared with."""
        reads = [part for part in READS if part in self.decoder.reads]
        comparisons: Sequence[Mapping] = example.targets or [{"reference": example.reference}]
        for comparison in comparisons:
            yield {
                **{column: example[column] for column in _COPIED},
                **{column: example.labels.get(name) for name, column in self.label_columns.items()},
                **comparison,
                "decoder": self.label,
                "text": "" if isinstance(answer, Skip) else answer,
                "skipped": answer.reason if isinstance(answer, Skip) else None,
                "sample": sample,
                "method": self.recipe.name,
                "reads": "+".join(reads) or "nothing",
                "shuffle": self.stage.shuffle,
            }
