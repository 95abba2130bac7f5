"""The decode loop: from a store, through a decoder, to a predictions file."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import pyarrow.compute as pc

from psc_core.console.terminal import note
from psc_core.contracts.decoder import READS, Decoder, Skip, Subject
from psc_core.contracts.model_spec import ModelSpec
from psc_core.decoding.guesses import build_decoder, guess
from psc_core.decoding.selection import Place, Selected, select
from psc_core.decoding.stages import Decode
from psc_core.formats.predictions import PREDICTIONS_SCHEMA
from psc_core.formats.provenance import Provenance, derive_seed
from psc_core.formats.store import Store
from psc_core.formats.table_reader import Row
from psc_core.formats.table_writer import TableOutput
from psc_core.jobs.parts import run_parts
from psc_core.registry.recipes import Recipe

_PART_ROWS, _PART_BYTES = 512, 2**29
_Item = tuple[Selected, int]


def write_predictions(stage: Decode) -> bool:
    store, recipe = Store(stage.store), Recipe.of("decoder", stage.decoder, stage.options)
    work = _Work(stage, store, recipe)
    selected = select(store, stage.split, stage.limit, stage.shuffle, stage.seed)
    if stage.shuffle and "activations" not in work.decoder.reads:
        note(f"{stage.decoder} reads no activations, so shuffling them changes nothing.")
    resolved = {
        "store": store.origin,
        "examples": store.id,
        "model": {"name": store.model.name, "revision": store.model.revision},
        "decoder": recipe,
        "dtype": ModelSpec.of(stage.model).dtype,
        "name": work.label,
        "probe": store.manifest.settings.get("probe"),
    }
    row_bytes = 4 * len(store.sites) * store.model.d_model
    size = stage.workers.part_size or max(1, min(_PART_ROWS, _PART_BYTES // row_bytes))
    provenance = Provenance.of(stage, resolved, format="predictions")
    output = TableOutput(Path(stage.output), PREDICTIONS_SCHEMA, provenance, size)
    items = ((one, sample) for one in selected for sample in range(stage.samples))
    return run_parts(work.label, work, items, len(selected) * stage.samples, output, stage.workers)


@dataclass
class _Work:
    stage: Decode
    store: Store
    recipe: Recipe

    def __getstate__(self) -> dict[str, Any]:
        """A Ray worker builds its own decoder."""
        return {key: value for key, value in vars(self).items() if key != "decoder"}

    @cached_property
    def decoder(self) -> Decoder:
        return build_decoder(self.recipe, Subject.of(self.store, self.stage.model))

    @property
    def label(self) -> str:
        suffix = f"-shuffled-{self.stage.shuffle}" if self.stage.shuffle else ""
        return self.stage.name or (self.decoder.label or self.recipe.name) + suffix

    def __call__(self, items: list[_Item]) -> list[Row]:
        rows = self._rows({one.place for one, _ in items})
        asked = [(rows[one.place], sample, one.donor) for one, sample in items if one.donor]
        answers: Iterator[str | Skip] = iter(())
        if asked:
            examples, samples, donors = zip(*asked, strict=True)
            seeds = [
                derive_seed(self.stage.seed, row["example"], sample)
                for row, sample in zip(examples, samples, strict=True)
            ]
            shards, places = zip(*donors, strict=True)
            answers = iter(
                guess(self.decoder, examples, seeds, lambda at: self.store.read(shards, places, at))
            )
        alone = Skip("no other activations to swap with")
        return [
            prediction
            for one, sample in items
            for prediction in self._predictions(
                rows[one.place], sample, next(answers) if one.donor else alone
            )
        ]

    def _rows(self, places: set[Place]) -> dict[Place, Row]:
        rows = {}
        for shard in {place.shard for place in places}:
            wanted = pc.field("row").isin([place.row for place in places if place.shard == shard])
            for row in self.store.rows(shards=[shard]).filter(wanted).to_pylist():
                rows[Place(shard, row["row"])] = row
        return rows

    def _predictions(self, row: Row, sample: int, answer: str | Skip) -> Iterator[Row]:
        """One row, or in a probe's store one for each text that the guess is compared with."""
        for target in row["targets"] or [{"reference": row["reference"]}]:
            yield {
                **{key: row[key] for key in ("example", "document", "paragraph", "repeats", "x")},
                **target,
                "decoder": self.label,
                "text": "" if isinstance(answer, Skip) else answer,
                "skipped": answer.reason if isinstance(answer, Skip) else None,
                "sample": sample,
                "method": self.recipe.name,
                "reads": "+".join(r for r in READS if r in self.decoder.reads) or "nothing",
                "shuffle": self.stage.shuffle,
            }
