"""The decode loop: from a store, through a decoder, to a predictions file."""

import shutil
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa

from psc_core.base.terminal import note
from psc_core.contracts.batch import READS
from psc_core.contracts.decoder import Decoder, Skip, Subject
from psc_core.decoding.guesses import build_decoder, decoder_recipe, guess
from psc_core.decoding.roles import describe_decoder
from psc_core.decoding.selection import Place, Selected, count_leaks, select
from psc_core.decoding.settings import Decode
from psc_core.io.files import lock
from psc_core.io.provenance import Provenance, derive_seed
from psc_core.io.table_reader import Row
from psc_core.io.table_writer import TableOutput, earlier_provenance, table_files
from psc_core.registry.recipes import Recipe
from psc_core.stages.parts import chunked, parts_left, run_parts
from psc_core.store.example import Example
from psc_core.store.old_formats import LEAKY_SHUFFLE, has_leaky_shuffle
from psc_core.store.predictions import PLACE_IN_TEXT, PREDICTIONS_SCHEMA, place_in_text
from psc_core.store.reader import Store
from psc_core.store.shards import PLACE_IN_CORPUS

_PART_ROWS, _PART_BYTES = 512, 2**29
_CONTEXT_TOKENS = 2**20
"""The most that one batch's contexts hold together. Each is a copy."""
_COPIED = ("example", "document", "paragraph", "repeats", "x", *PLACE_IN_CORPUS.names)
_Item = tuple[Selected, int]
"""An example, and the number of the sample to draw for it."""


class _Request(NamedTuple):
    """One guess to ask the decoder for."""

    example: Example
    seed: int
    donor: Place
    """Where the activations are read."""


def write_predictions(stage: Decode) -> bool:
    path = Path(stage.output)
    with lock(path):
        if _has_old_shuffle(stage) and not path.exists():
            note(f"Starting {path} again: {LEAKY_SHUFFLE}.")
            shutil.rmtree(table_files(path)[2])
    work, selected, output = _plan(stage)
    if _has_old_shuffle(stage):
        note(f"Warning: keeping {path}, but {LEAKY_SHUFFLE}. Delete it, or use --redo.")
    if stage.shuffle and "activations" not in work.decoder.reads:
        note(f"{stage.decoder} reads no activations, so shuffling them changes nothing.")
    if leaked := output.provenance.settings["leaked"]:
        note(
            f"Warning: {work.label} was trained on the prompts of {leaked:,} of these "
            f"{len(selected):,} examples. That leak flatters it."
        )
    items = ((one, sample) for one in selected for sample in range(stage.samples))
    return run_parts(work.label, work, items, len(selected) * stage.samples, output, stage.workers)


def predictions_status(stage: Decode) -> str:
    _, selected, output = _plan(stage)
    return (
        LEAKY_SHUFFLE
        if _has_old_shuffle(stage)
        else parts_left(output, len(selected) * stage.samples)
    )


def _has_old_shuffle(stage: Decode) -> bool:
    if not stage.shuffle:
        return False
    earlier = earlier_provenance(Path(stage.output))
    if earlier is None:
        return False
    examples = Store(stage.store).rows(["document", "group"], split=stage.split)
    return has_leaky_shuffle(earlier, stage.shuffle, examples)


def _plan(stage: Decode) -> tuple["_Work", list[Selected], TableOutput]:
    store, recipe = Store(stage.store), decoder_recipe(stage.decoder, stage.options)
    path, work = Path(stage.output), _Work(stage, store, recipe)
    selected = select(store, stage.split, stage.limit, stage.shuffle, stage.seed)
    resolved = {
        "store": store.origin,
        "examples": store.id,
        "model": {"name": store.model.name, "revision": store.model.revision},
        "decoder": recipe,
        "name": work.label,
        "probe": store.manifest.settings.get("probe"),
    }
    # Whether a decoder runs the model shows only when it does. If it did before, it will again.
    earlier = earlier_provenance(path)
    ran = earlier and earlier.version > 1 and earlier.settings.get("dtype")
    observed = {
        "dtype": work.subject.model.info.dtype if ran else None,
        "files": recipe.files,
        "parameters": store.manifest.parameters,
        "made_with": work.decoder.provenance if isinstance(work.decoder.provenance, dict) else None,
        "leaked": count_leaks(store, selected, work.decoder.trained_on),
        **vars(store.division),
    }
    row_bytes = 4 * len(store.sites) * store.model.d_model
    size = stage.workers.part_size or max(1, min(_PART_ROWS, _PART_BYTES // row_bytes))
    method = describe_decoder(work.decoder, recipe, stage.shuffle, store.manifest.random_control)
    provenance = Provenance.of(
        stage, resolved, observed, format="predictions", methods={work.label: method}
    )
    schema = pa.schema([*PREDICTIONS_SCHEMA, *PLACE_IN_CORPUS, *store.labels, *PLACE_IN_TEXT])
    return work, selected, _Predictions(path, schema, provenance, size)


class _Predictions(TableOutput):
    def write(self, part: int, result: Any) -> None:
        """Takes the rows, and the precision that the model ran in for them, if it ran."""
        rows, dtype = result
        self.provenance.settings["dtype"] = dtype or self.provenance.settings["dtype"]
        super().write(part, rows)


@dataclass
class _Work:
    stage: Decode
    store: Store
    recipe: Recipe

    def __getstate__(self) -> dict[str, Any]:
        """A Ray worker builds its own decoder."""
        return {
            key: value for key, value in vars(self).items() if key not in ("subject", "decoder")
        }

    @cached_property
    def subject(self) -> Subject:
        return Subject.of(self.store, self.stage.model)

    @cached_property
    def decoder(self) -> Decoder:
        return build_decoder(self.recipe, self.subject)

    @property
    def label(self) -> str:
        suffix = f"-shuffled-{self.stage.shuffle}" if self.stage.shuffle else ""
        return self.stage.name or (self.decoder.label or self.recipe.name) + suffix

    def __call__(self, items: list[_Item]) -> tuple[list[Row], str | None]:
        """The rows of one part, and the precision that the model ran in, if it has run."""
        examples = self._read_examples({selected.place for selected, _ in items})
        requests = []
        for selected, sample in items:
            if selected.donor is not None:
                example = examples[selected.place]
                seed = derive_seed(self.stage.seed, example.id, sample)
                requests.append(_Request(example, seed, selected.donor))
        guesses = self._guess(requests)

        rows = []
        for selected, sample in items:
            example = examples[selected.place]
            answer = self._no_donor if selected.donor is None else next(guesses)
            place = place_in_text(example, first=selected.first and sample == 0)
            rows += [row | place for row in self._prediction_rows(example, sample, answer)]
        model_has_run = "model" in vars(self.subject)
        return rows, self.subject.model.info.dtype if model_has_run else None

    @property
    def _no_donor(self) -> Skip:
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
        batch_size = len(requests)
        if "context" in self.decoder.reads:
            longest_context = max(request.example.position + 1 for request in requests)
            batch_size = max(1, _CONTEXT_TOKENS // longest_context)
        for batch in chunked(requests, batch_size):
            examples = [request.example for request in batch]
            seeds = [request.seed for request in batch]
            shards = [request.donor.shard for request in batch]
            rows = [request.donor.row for request in batch]
            yield from guess(self.decoder, examples, seeds, partial(self.store.read, shards, rows))

    def _prediction_rows(self, example: Example, sample: int, answer: str | Skip) -> Iterator[Row]:
        """One row, or in a probe's store one for each text that the guess is compared with."""
        reads = [part for part in READS if part in self.decoder.reads]
        for target in example.targets or [{"reference": example.reference}]:
            yield {
                **{column: example[column] for column in _COPIED},
                **example.labels,
                **target,
                "decoder": self.label,
                "text": "" if isinstance(answer, Skip) else answer,
                "skipped": answer.reason if isinstance(answer, Skip) else None,
                "sample": sample,
                "method": self.recipe.name,
                "reads": "+".join(reads) or "nothing",
                "shuffle": self.stage.shuffle,
            }
