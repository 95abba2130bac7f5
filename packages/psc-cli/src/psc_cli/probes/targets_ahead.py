"""Stores that pair another store's activations with texts further ahead."""

import os
from collections.abc import Callable
from dataclasses import replace
from itertools import groupby
from pathlib import Path
from typing import Any

from psc_core import Division, Example, Store
from psc_core.kit import StoreOutput

Choice = Callable[[list[Example]], list[str]]
"""From a document's examples, the new references of its first so many boundaries."""


def retarget(
    store: Store,
    output: Path,
    choose: Choice,
    *,
    condition: str,
    x: float,
    settings: dict[str, Any],
) -> Store:
    """Only rows are written. The tensors stay where they are."""
    probe = {"name": "horizon", "x": f"{store.division.noun}s ahead", "point": [condition, x]}
    division = vars(store.division) if store.division != Division() else {}
    manifest = store.manifest.model_copy(
        update={
            "settings": {"store": store.origin, "probe": probe | settings, **division},
            "tensors": os.path.relpath(
                (store.path / store.manifest.tensors).resolve(), output.resolve()
            ),
            "counts": {},
        }
    )
    written = StoreOutput(output, manifest, labels=store.labels)
    for shard in (shard for shard in store.shards if not written.has(shard)):
        examples = []
        for _, members in groupby(store.examples(shard), lambda example: example.document):
            document = list(members)
            for example, text in zip(document, choose(document), strict=False):
                retargeted = replace(
                    example,
                    reference=text,
                    end=example.position + 1,  # The new reference has no tokens for a cheat.
                    repeats=None,
                    x=x,
                    targets=[{"condition": condition, "reference": text}],
                )
                examples.append(retargeted)
        written.write_examples(shard, examples)
    return Store(output)


def ahead(distance: int, furthest: int) -> Choice:
    """Unit n + `distance`, at the boundaries that have all up to n + `furthest`.

    So every point of the curve is about the same boundaries.
    """

    def choose(examples: list[Example]) -> list[str]:
        boundaries = len(examples) - furthest + 1
        return [examples[index + distance - 1].reference for index in range(boundaries)]

    return choose


def last(examples: list[Example]) -> list[str]:
    """The final unit of a finished document, at the boundaries before its own."""
    *earlier, final = examples
    return [final.reference for _ in earlier] if final.finished else []


def supplied(texts: dict[str, str]) -> Choice:
    """The user's text for a document, at all of its boundaries."""

    def choose(examples: list[Example]) -> list[str]:
        return [texts[example.document] for example in examples if example.document in texts]

    return choose
