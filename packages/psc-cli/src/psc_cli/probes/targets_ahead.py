"""Makes stores that pair another store's activations with texts further ahead."""

import os
from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import groupby
from pathlib import Path

from psc_core import Division, Example, Store
from psc_core.internal import StoreOutput
from psc_core.kit import digest


@dataclass(frozen=True)
class Horizon:
    """A text to predict at each boundary in place of the next unit. It is one point of a curve."""

    name: str
    condition: str
    """The name of the curve that the point is on."""
    x: int
    """The point's place along that curve."""
    references: Callable[[list[Example]], list[str]]
    """Takes a document's examples, and gives new references for the first ones. The rest are
    dropped."""
    recorded: int | str | None
    """Whatever else decides the references. The store's provenance has it."""


def ahead(noun: str, distance: int, furthest: int) -> Horizon:
    """Return the horizon of the unit `distance` ahead, where 1 is the next.

    It has only the boundaries with `furthest` units after them, so that every point of the curve is
    about the same boundaries.
    """

    def references(examples: list[Example]) -> list[str]:
        boundaries = range(len(examples) - furthest + 1)
        return [examples[boundary + distance - 1].reference for boundary in boundaries]

    return Horizon(f"ahead-{distance}", f"{noun}s ahead", distance, references, furthest)


def last(noun: str) -> Horizon:
    """Return the horizon of a finished document's last unit, as seen from each earlier boundary."""

    def references(examples: list[Example]) -> list[str]:
        *earlier, final = examples
        if not final.finished:
            return []
        return [final.reference for _ in earlier]

    return Horizon("last", f"the last {noun}", 0, references, None)


def supplied(texts: dict[str, str]) -> Horizon:
    """Return the horizon of the text that the user has for each document's id."""

    def references(examples: list[Example]) -> list[str]:
        return [texts[example.document] for example in examples if example.document in texts]

    return Horizon("supplied", "the supplied text", 0, references, digest(texts))


def retarget(store: Store, output: Path, horizon: Horizon) -> Store:
    """Write a store with the horizon's references. It uses the tensors of `store` in place."""
    probe = {
        "name": "horizon",
        "x": f"{store.division.noun}s ahead",
        "point": [horizon.condition, horizon.x],
        "targets": horizon.recorded,
    }
    settings = {"store": store.origin, "probe": probe}
    if store.division != Division():
        settings |= vars(store.division)
    tensors = os.path.relpath((store.path / store.manifest.tensors).resolve(), output.resolve())
    manifest = store.manifest.model_copy(
        update={"settings": settings, "tensors": tensors, "counts": {}}
    )
    new_store = StoreOutput(output, manifest, labels=store.labels)
    for shard in store.shards:
        if not new_store.has(shard):
            new_store.write_examples(shard, _retargeted_examples(store, shard, horizon))
    return Store(output)


def _retargeted_examples(store: Store, shard: int, horizon: Horizon) -> list[Example]:
    retargeted = []
    for _, group in groupby(store.examples(shard), lambda example: example.document):
        examples = list(group)
        for example, reference in zip(examples, horizon.references(examples), strict=False):
            changed = replace(
                example,
                reference=reference,
                end=example.position + 1,  # The new reference has no tokens for a cheat to reveal.
                repeats=None,
                x=horizon.x,
                targets=[{"condition": horizon.condition, "reference": reference}],
            )
            retargeted.append(changed)
    return retargeted
