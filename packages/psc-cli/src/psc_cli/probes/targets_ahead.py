"""Stores that pair another store's activations with texts further ahead."""

import os
from collections.abc import Callable
from itertools import groupby
from pathlib import Path
from typing import Any

from psc_core import Store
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
    probe = {"name": "horizon", "x": "paragraphs ahead", "point": [condition, x]}
    manifest = store.manifest.model_copy(
        update={
            "settings": {"store": store.origin, "probe": probe | settings},
            "tensors": os.path.relpath(
                (store.path / store.manifest.tensors).resolve(), output.resolve()
            ),
            "counts": {},
        }
    )
    written = StoreOutput(output, manifest)
    for shard in (shard for shard in store.shards if not written.has(shard)):
        rows = []
        for _, members in groupby(
            store.rows(shards=[shard]).to_pylist(), lambda row: row["document"]
        ):
            document = list(members)
            for row, text in zip(document, choose(document), strict=False):
                target = {"condition": condition, "reference": text}
                # The new reference has no tokens here for a cheat to reveal.
                changes = {"reference": text, "end": row["position"] + 1, "repeats": None}
                rows.append(row | changes | {"x": x, "targets": [target]})
        written.write_rows(shard, rows)
    return Store(output)


def ahead(distance: int, furthest: int) -> Choice:
    """Paragraph n + `distance`, at the boundaries that have all up to n + `furthest`.

    So every point of the curve is about the same boundaries.
    """
    return lambda rows: [row["reference"] for row in rows[distance - 1 :]][
        : max(0, len(rows) - furthest + 1)
    ]


def last(rows: list[Row]) -> list[str]:
    """The final paragraph of a finished document, at the boundaries before its own."""
    return [rows[-1]["reference"]] * (len(rows) - 1) if rows[-1]["finished"] else []


def supplied(texts: dict[str, str]) -> Choice:
    return lambda rows: [texts[row["document"]] for row in rows if row["document"] in texts]
