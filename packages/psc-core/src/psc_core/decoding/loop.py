"""The decode loop: from a store, through a decoder, to a predictions file."""

import shutil
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import pyarrow as pa

from psc_core.base.terminal import note
from psc_core.contracts.decoder import READS, Decoder, Skip, Subject
from psc_core.decoding.guesses import build_decoder, decoder_recipe, guess
from psc_core.decoding.roles import describe_decoder
from psc_core.decoding.selection import Place, Selected, count_leaks, select
from psc_core.decoding.stages import Decode
from psc_core.io.files import lock
from psc_core.io.provenance import Provenance, derive_seed
from psc_core.io.table_reader import Row
from psc_core.io.table_writer import TableOutput, earlier_provenance, table_files
from psc_core.registry.recipes import Recipe
from psc_core.stages.parts import chunked, parts_left, run_parts
from psc_core.store.predictions import PLACE_IN_TEXT, PREDICTIONS_SCHEMA, place_in_text
from psc_core.store.reader import Store
from psc_core.store.shards import PLACE_IN_CORPUS

_PART_ROWS, _PART_BYTES = 512, 2**29
_CONTEXT_TOKENS = 2**20
"""The most that one batch's contexts hold together. Each is a copy."""
_COPIED = ("example", "document", "paragraph", "repeats", "x", *PLACE_IN_CORPUS.names)
_OLD_SHUFFLE = "an earlier release made it, whose shuffle could give the reference away"
_Item = tuple[Selected, int]


def write_predictions(stage: Decode) -> bool:
    path = Path(stage.output)
    with lock(path):
        if _has_old_shuffle(stage) and not path.exists():
            note(f"Starting {path} again: {_OLD_SHUFFLE}.")
            shutil.rmtree(table_files(path)[2])
    work, selected, output = _plan(stage)
    if _has_old_shuffle(stage):
        note(f"Warning: keeping {path}, but {_OLD_SHUFFLE}. Delete it, or use --redo.")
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
        _OLD_SHUFFLE
        if _has_old_shuffle(stage)
        else parts_left(output, len(selected) * stage.samples)
    )


def _has_old_shuffle(stage: Decode) -> bool:
    """In format 1, `within` took later boundaries too, and `across` other responses to a prompt."""
    earlier = stage.shuffle and earlier_provenance(Path(stage.output))
    if not earlier or earlier.version > 1 or earlier.settings.get("shuffle") != stage.shuffle:
        return False
    rows = Store(stage.store).rows(["document", "group"], split=stage.split)
    return stage.shuffle == "within" or len(rows["group"].unique()) < len(rows["document"].unique())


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
        rows = self._rows({one.place for one, _ in items})
        answers = self._guesses([(rows[one.place], n, one.donor) for one, n in items if one.donor])
        donor = "earlier boundary" if self.stage.shuffle == "within" else "other group"
        alone = Skip(f"no {donor} to take activations from")
        predictions = [
            prediction | place_in_text(rows[one.place], one.first and not sample)
            for one, sample in items
            for prediction in self._predictions(
                rows[one.place], sample, next(answers) if one.donor else alone
            )
        ]
        return predictions, self.subject.model.info.dtype if "model" in vars(self.subject) else None

    def _rows(self, places: set[Place]) -> dict[Place, Row]:
        return {
            Place(shard, row["row"]): row
            for shard in {place.shard for place in places}
            for row in self.store.examples(shard, {one.row for one in places if one.shard == shard})
        }

    def _guesses(self, asked: list[tuple[Row, int, Place]]) -> Iterator[str | Skip]:
        longest = max((row["position"] + 1 for row, _, _ in asked), default=1)
        size = _CONTEXT_TOKENS // longest if "context" in self.decoder.reads else len(asked)
        for batch in chunked(asked, max(1, size)):
            seeds = [derive_seed(self.stage.seed, row["example"], n) for row, n, _ in batch]
            read = partial(self.store.read, *zip(*(donor for _, _, donor in batch), strict=True))
            yield from guess(self.decoder, [row for row, _, _ in batch], seeds, read)

    def _predictions(self, row: Row, sample: int, answer: str | Skip) -> Iterator[Row]:
        """One row, or in a probe's store one for each text that the guess is compared with."""
        for target in row["targets"] or [{"reference": row["reference"]}]:
            yield {
                **{key: row[key] for key in _COPIED},
                **row["labels"],
                **target,
                "decoder": self.label,
                "text": "" if isinstance(answer, Skip) else answer,
                "skipped": answer.reason if isinstance(answer, Skip) else None,
                "sample": sample,
                "method": self.recipe.name,
                "reads": "+".join(r for r in READS if r in self.decoder.reads) or "nothing",
                "shuffle": self.stage.shuffle,
            }
