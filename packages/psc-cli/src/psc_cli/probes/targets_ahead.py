"""Stores that pair another store's activations with texts further ahead."""

import os
from collections.abc import Callable
from itertools import groupby
from pathlib import Path
from typing import Any

from psc_core import Division, Store
from psc_core.kit import Row, StoreOutput

Choice = Callable[[list[Row]], list[str]]
"""From a document's rows, the new references of its first so many boundaries."""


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
        rows = []
        for _, members in groupby(store.examples(shard), lambda row: row["document"]):
            document = list(members)
            for row, text in zip(document, choose(document), strict=False):
                target = {"condition": condition, "reference": text}
                # The new reference has no tokens here for a cheat to reveal.
                changes = {"reference": text, "end": row["position"] + 1, "repeats": None}
                rows.append(row | changes | {"x": x, "targets": [target]})
        written.write_rows(shard, rows)
    return Store(output)


def ahead(distance: int, furthest: int) -> Choice:
    """Unit n + `distance`, at the boundaries that have all up to n + `furthest`.

    So every point of the curve is about the same boundaries.
    """
    return lambda rows: [row["reference"] for row in rows[distance - 1 :]][
        : max(0, len(rows) - furthest + 1)
    ]


def last(rows: list[Row]) -> list[str]:
    """The final unit of a finished document, at the boundaries before its own."""
    return [rows[-1]["reference"]] * (len(rows) - 1) if rows[-1]["finished"] else []


def supplied(texts: dict[str, str]) -> Choice:
    return lambda rows: [texts[row["document"]] for row in rows if row["document"] in texts]
