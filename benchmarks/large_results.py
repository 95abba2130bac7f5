"""A million score rows: the time for the statistics and the report, and the report's size.

uv run python benchmarks/large_results.py
"""

import random
from pathlib import Path
from tempfile import TemporaryDirectory

import pyarrow as pa
import pyarrow.parquet as pq

from measuring import psc
from psc_eval import query

DECODERS = ["blank", "cheat-1", "cheat-5", "cheat-10", *(f"decoder-{n}" for n in range(6))]
EXAMPLES = 12_500  # With eight metrics, a million rows.


def main(folder: Path) -> None:
    draw, words = random.Random(0), [f"word{n}" for n in range(200)]
    rows = []
    for n in range(EXAMPLES):
        reference = draw.choices(words, k=draw.randint(3, 50))
        shared = {"example": str(n), "document": str(n // 8), "reference": " ".join(reference)}
        for known, decoder in enumerate(DECODERS):
            text = " ".join(reference[:known] + draw.choices(words, k=draw.randint(3, 50)))
            rows.append(shared | {"decoder": decoder, "text": text, "paragraph": n % 8})
    pq.write_table(pa.Table.from_pylist(rows), folder / "predictions.parquet")
    db, page = folder / "results.duckdb", folder / "report.html"
    scorers = [f"-s{name}" for name in ("bleu", "rouge", "length", "repetition")]
    # The second time every score is cached, which leaves reading the file and the statistics.
    scoring, summary = (
        psc("eval", folder / "predictions.parquet", "--db", db, *scorers) for _ in range(2)
    )
    report = psc("report", "--db", db, "-o", page)
    count = query(db, "SELECT count(*) AS n FROM scores")["n"].item()
    print(f"{count:,} scores in {scoring.seconds:.0f} s")
    print(
        f"summary {summary.seconds:.0f} s, report {report.seconds:.0f} s "
        f"and {page.stat().st_size / 1e6:.1f} MB"
    )


if __name__ == "__main__":
    with TemporaryDirectory() as temporary:
        main(Path(temporary))
