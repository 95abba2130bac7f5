"""Folders of rollouts that are made up, as `psc resample` would write them. They need no model."""

from pathlib import Path

import numpy as np
import pyarrow as pa

from psc_core import Futures, internal, kit

SETTINGS = {
    "outcome": "answer",
    "store": "made-up store",
    "model": {"name": "made-up", "revision": None},
    "unit": "sentence",
    "sampling": {"temperature": 1.0},
    "whole_response": True,
    "remarks": [],
}
TOKENS_PER_UNIT = 10


def jump(before, after, at, boundaries):
    """Return `[boundaries, 2]`, where the second outcome's probability changes `at` a boundary."""
    second = np.where(np.arange(boundaries) < at, before, after)
    return np.column_stack([1 - second, second])


def boundary_rows(document, count, actual, **labels):
    """Return the rows of boundaries.parquet for a response whose last unit settles its outcome."""
    prompt = f"Task {document}."
    units = [f"This is step {unit} of {document}." for unit in range(count)]
    return [
        {
            "example": f"{document}:{unit}",
            "document": document,
            "group": document,
            "paragraph": unit,
            "section": "answer",
            "turn": 0,
            "prompt": prompt,
            "reference": units[unit],
            "written": TOKENS_PER_UNIT * unit,
            "remaining": TOKENS_PER_UNIT * (count - unit),
            "actual": actual,
            "settles": unit == count - 1,
            **labels,
            "seen_characters": len(" ".join([prompt, *units[:unit], ""])),
            "document_text": " ".join([prompt, *units]) if unit == 0 else None,
        }
        for unit in range(count)
    ]


def rollout_row(boundary, sample, outcome, **columns):
    return {
        "example": boundary["example"],
        "document": boundary["document"],
        "condition": "plain",
        "sample": sample,
        "tokens": [7] * boundary["remaining"],
        "text": f"So the answer is {outcome}.",
        "finished": outcome != internal.UNFINISHED,
        "outcome": outcome,
    } | columns


def write_futures(
    folder, probabilities, outcomes=("false", "true"), samples=20, seed=0, **settings
):
    """Draw rollouts from `probabilities`, which has `[boundaries, outcomes]` for each response.

    The responses are `d0`, `d1` and so on, and each really had the outcome that is likeliest at
    its last boundary. More `samples` add to the same draws.
    """
    boundaries, rollouts = [], []
    for number, table in enumerate(probabilities):
        rows = boundary_rows(f"d{number}", len(table), outcomes[np.argmax(table[-1])])
        boundaries += rows
        for unit, boundary in enumerate(rows):
            generator = np.random.default_rng([seed, number, unit])
            drawn = generator.choice(len(outcomes), samples, p=table[unit])
            for sample, index in enumerate(drawn):
                rollouts.append(rollout_row(boundary, sample, outcomes[index]))
    return write_futures_rows(folder, boundaries, rollouts, **settings)


def write_futures_rows(folder, boundaries, rollouts, returns=(), **settings):
    """Write given rows as a folder of rollouts. A boundary's unknown columns are its labels."""
    futures = Futures(Path(folder))
    futures.path.mkdir(parents=True, exist_ok=True)
    known = {*internal.BOUNDARIES_SCHEMA.names, *internal.PLACE_IN_TEXT.names}
    labels = [field for field in pa.Table.from_pylist(boundaries).schema if field.name not in known]
    with_labels = pa.schema([*internal.BOUNDARIES_SCHEMA, *labels, *internal.PLACE_IN_TEXT])
    for path, rows, schema in (
        (futures.boundaries_file, boundaries, with_labels),
        (futures.rollouts_file, rollouts, internal.ROLLOUTS_SCHEMA),
        (futures.returns_file, returns, internal.RETURNS_SCHEMA),
    ):
        if rows:
            header = kit.Provenance(format=path.stem, settings=SETTINGS | settings)
            kit.write_table(path, [pa.Table.from_pylist(rows, schema)], schema, header)
    return futures
