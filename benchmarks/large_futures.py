"""A million rollouts: the time and memory to take them in, with their curves and effects.

uv run python benchmarks/large_futures.py
"""

from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pyarrow as pa

from measuring import psc
from psc_core import Futures, internal, kit
from psc_eval import query

DOCUMENTS = 1000
BOUNDARIES = 20
SAMPLES = 50
TOKENS_PER_UNIT = 10
SETTINGS = {"outcome": "answer", "unit": "sentence"}


def boundaries_of(document: int) -> list[dict]:
    return [
        {
            "example": f"{document}:{unit}",
            "document": str(document),
            "group": str(document),
            "paragraph": unit,
            "section": "answer",
            "turn": 0,
            "prompt": "A task.",
            "reference": "A step.",
            "written": TOKENS_PER_UNIT * unit,
            "remaining": TOKENS_PER_UNIT * (BOUNDARIES - unit),
            "actual": "0",
            "settles": unit == BOUNDARIES - 1,
        }
        for unit in range(BOUNDARIES)
    ]


def rollouts_of(document: int) -> Iterator[pa.Table]:
    """A response has four outcomes up to some boundary, and one from there on."""
    generator = np.random.default_rng(document)
    settled_from = generator.integers(BOUNDARIES)
    for unit, boundary in enumerate(boundaries_of(document)):
        tokens = generator.integers(50_000, size=(SAMPLES, boundary["remaining"]), dtype=np.int32)
        outcomes = generator.integers(4 if unit < settled_from else 1, size=SAMPLES)
        columns = {
            "example": [boundary["example"]] * SAMPLES,
            "document": [boundary["document"]] * SAMPLES,
            "condition": ["plain"] * SAMPLES,
            "sample": range(SAMPLES),
            "tokens": list(tokens),
            "text": [row.astype(np.uint16).tobytes().hex() for row in tokens],
            "finished": [True] * SAMPLES,
            "outcome": outcomes.astype(str),
            "inserted": [None] * SAMPLES,
        }
        yield pa.table(columns, internal.ROLLOUTS_SCHEMA)


def write_futures(futures: Futures) -> None:
    schema = internal.BOUNDARIES_SCHEMA
    pieces = (pa.Table.from_pylist(boundaries_of(number), schema) for number in range(DOCUMENTS))
    header = kit.Provenance(format="boundaries", settings=SETTINGS)
    kit.write_table(futures.boundaries_file, pieces, schema, header)
    pieces = (pa.concat_tables(rollouts_of(number)) for number in range(DOCUMENTS))
    header = kit.Provenance(format="rollouts", settings=SETTINGS)
    kit.write_table(futures.rollouts_file, pieces, internal.ROLLOUTS_SCHEMA, header)


def main(folder: Path) -> None:
    write_futures(Futures(folder))
    db = folder / "results.duckdb"
    taking_in = psc("eval", folder, "--db", db, "--quiet")
    [size] = query(
        db, "SELECT count(*) AS n, sum(token_count) AS tokens FROM rollouts"
    ).itertuples()
    print(
        f"{size.n:,} rollouts of {size.tokens:,.0f} tokens in {taking_in.seconds:.0f} s "
        f"({taking_in.processor_seconds:.0f} s of processor time) and {taking_in.peak_gb:.1f} GB"
    )


if __name__ == "__main__":
    with TemporaryDirectory() as temporary:
        main(Path(temporary))
