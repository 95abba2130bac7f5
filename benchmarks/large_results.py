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


def write_predictions(path: Path) -> None:
    """The Nth decoder gets the first N words of each reference right."""
    draw = random.Random(0)
    vocabulary = [f"word{number}" for number in range(200)]
    rows = []
    for number in range(EXAMPLES):
        reference = draw.choices(vocabulary, k=draw.randint(3, 50))
        example = {
            "example": str(number),
            "document": str(number // 8),
            "paragraph": number % 8,
            "reference": " ".join(reference),
        }
        for right_words, decoder in enumerate(DECODERS):
            guess = reference[:right_words] + draw.choices(vocabulary, k=draw.randint(3, 50))
            rows.append(example | {"decoder": decoder, "text": " ".join(guess)})
    pq.write_table(pa.Table.from_pylist(rows), path)


def main(folder: Path) -> None:
    predictions = folder / "predictions.parquet"
    db = folder / "results.duckdb"
    page = folder / "report.html"
    write_predictions(predictions)
    scorers = [f"-s{name}" for name in ("bleu", "rouge", "length", "repetition")]
    scoring = psc("eval", predictions, "--db", db, *scorers)
    # The second time every score is cached, which leaves reading the file and the statistics.
    summary = psc("eval", predictions, "--db", db, *scorers)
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
