"""The decode loop: from a store, through a decoder, to a predictions file."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import pyarrow.compute as pc

from psc_core.decoders import READS, Decoder, Skip, Subject, build_decoder, guess
from psc_core.errors import PscError
from psc_core.factories import Recipe
from psc_core.models import ModelSpec
from psc_core.parts import ALONE, Workers, run_parts
from psc_core.predictions import PREDICTIONS_SCHEMA
from psc_core.provenance import Provenance, derive_seed
from psc_core.selection import Place, Selected, select
from psc_core.store import Store
from psc_core.table_output import TableOutput
from psc_core.tables import Row
from psc_core.terminal import note

MAX_SAMPLES = 10_000
_PART_ROWS, _PART_BYTES = 512, 2**29
_Item = tuple[Selected, int]


def decode(
    store: Store | str | Path,
    decoder: str,
    output: str | Path,
    *,
    options: Mapping[str, Any] | None = None,
    name: str | None = None,
    split: str = "test",
    limit: int | None = None,
    samples: int = 1,
    shuffle: str | None = None,
    seed: int = 0,
    model: ModelSpec | None = None,
    workers: Workers = ALONE,
) -> bool:
    """Write a registered decoder's guesses for a split of a store. Run it again to resume.

    `model` says where and how to run the store's model, if the decoder needs it. Returns whether
    the output is complete, which it is unless other shards have yet to finish.
    """
    if not 1 <= samples <= MAX_SAMPLES:
        raise PscError(f"--samples must be from 1 to {MAX_SAMPLES:,}.")
    store = store if isinstance(store, Store) else Store(store)
    recipe = Recipe.of("decoder", decoder, options)
    work = _Work(store, recipe, model or ModelSpec(name=store.model.name), name, shuffle, seed)
    selected = select(store, split, limit, shuffle, seed)
    if shuffle and "activations" not in work.decoder.reads:
        note(f"{decoder} reads no activations, so shuffling them changes nothing.")
    settings = {
        "store": store.origin,
        "examples": store.id,
        "model": {"name": store.model.name, "revision": store.model.revision},
        "decoder": recipe.settings,
        "dtype": work.spec.dtype,
        "name": work.label,
        "split": split,
        "limit": limit,
        "samples": samples,
        "shuffle": shuffle,
        "seed": seed,
        "probe": store.manifest.settings.get("probe"),
    }
    row_bytes = 4 * len(store.sites) * store.model.d_model
    size = workers.part_size or max(1, min(_PART_ROWS, _PART_BYTES // row_bytes))
    provenance = Provenance(format="predictions", settings=settings)
    return run_parts(
        work.label,
        work,
        ((one, sample) for one in selected for sample in range(samples)),
        total=len(selected) * samples,
        part_size=size,
        output=TableOutput(Path(output), PREDICTIONS_SCHEMA, provenance, size),
        workers=workers,
    )


@dataclass
class _Work:
    store: Store
    recipe: Recipe
    spec: ModelSpec
    name: str | None
    shuffle: str | None
    seed: int

    def __getstate__(self) -> dict[str, Any]:
        """A Ray worker builds its own decoder."""
        return {key: value for key, value in vars(self).items() if key != "decoder"}

    @cached_property
    def decoder(self) -> Decoder:
        return build_decoder(self.recipe, Subject.of(self.store, self.spec))

    @property
    def label(self) -> str:
        suffix = f"-shuffled-{self.shuffle}" if self.shuffle else ""
        return self.name or (self.decoder.label or self.recipe.name) + suffix

    def __call__(self, items: list[_Item]) -> list[Row]:
        rows = self._rows({one.place for one, _ in items})
        asked = [(rows[one.place], sample, one.donor) for one, sample in items if one.donor]
        answers: Iterator[str | Skip] = iter(())
        if asked:
            examples, samples, donors = zip(*asked, strict=True)
            seeds = [
                derive_seed(self.seed, row["example"], sample)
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
                "shuffle": self.shuffle,
            }
