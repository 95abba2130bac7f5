"""`psc eval -s bleu -s rouge`, start-up and statistics included, against a loop over the libraries.

uv run python benchmarks/overlap_speed.py PREDICTIONS
"""

import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import sacrebleu
from rouge_score.rouge_scorer import RougeScorer

from measuring import psc
from psc_core import read_predictions
from psc_eval import query


def main(file: str) -> None:
    with TemporaryDirectory() as folder:
        db = Path(folder, "results.duckdb")
        ours = psc("eval", file, "-s", "bleu", "-s", "rouge", "--db", db).seconds
        found = query(db, "SELECT example, decoder, sample, metric, value FROM scores")
    values = {tuple(row[:4]): row[4] for row in found.values}
    rows = [row for row in read_predictions(file) if not row.skipped]
    rouge, expected = RougeScorer(["rouge1", "rouge2", "rougeL"], use_stemmer=True), {}
    started = time.perf_counter()
    for row in rows:
        scores = {name: one.fmeasure for name, one in rouge.score(row.reference, row.text).items()}
        scores["bleu"] = sacrebleu.sentence_bleu(row.text, [row.reference]).score
        expected |= {(row.example, row.decoder, row.sample, name): v for name, v in scores.items()}
    plain = time.perf_counter() - started
    different = sum(abs(values[key] - value) > 1e-9 for key, value in expected.items())
    print(f"{len(rows):,} rows: psc {ours:.0f} s, plain {plain:.0f} s, {plain / ours:.1f} times")
    print(f"{different} of {len(expected):,} values differ")


if __name__ == "__main__":
    main(sys.argv[1])
