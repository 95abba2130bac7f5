"""`psc eval -s bleu -s rouge`, start-up and statistics included, against a loop over the libraries.

uv run python benchmarks/overlap_speed.py PREDICTIONS
"""

import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import sacrebleu
from rouge_score.rouge_scorer import RougeScorer

from measuring import psc, timed
from psc_core import Prediction, read_predictions
from psc_eval import query

Scores = dict[tuple[str, str, int, str], float]
"""The value for each example, decoder, sample and metric."""


def plain_scores(predictions: list[Prediction]) -> Scores:
    rouge = RougeScorer(["rouge1", "rouge2", "rougeL"], use_stemmer=True)
    scores = {}
    for prediction in predictions:
        guess = prediction.example, prediction.decoder, prediction.sample
        for metric, score in rouge.score(prediction.reference, prediction.text).items():
            scores[*guess, metric] = score.fmeasure
        bleu = sacrebleu.sentence_bleu(prediction.text, [prediction.reference])
        scores[*guess, "bleu"] = bleu.score
    return scores


def main(file: str) -> None:
    with TemporaryDirectory() as folder:
        db = Path(folder, "results.duckdb")
        fast = psc("eval", file, "-s", "bleu", "-s", "rouge", "--db", db).seconds
        table = query(db, "SELECT example, decoder, sample, metric, value FROM scores")
    psc_scores = {tuple(key): value for *key, value in table.values}
    answered = [prediction for prediction in read_predictions(file) if not prediction.skipped]
    expected, slow = timed(lambda: plain_scores(answered))
    different = sum(abs(psc_scores[key] - value) > 1e-9 for key, value in expected.items())
    print(f"{len(answered):,} rows: psc {fast:.0f} s, plain {slow:.0f} s, {slow / fast:.1f} times")
    print(f"{different} of {len(expected):,} values differ")


if __name__ == "__main__":
    main(sys.argv[1])
