"""The cases of the calibration. Each makes a corpus, and yields the findings of each run on it."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.optimize import brentq
from scipy.special import expit
from sklearn.metrics import roc_auc_score

import psc_eval
from calibration_stores import FILLER, MOODS, SIGNALS, capture_with_random_model, plant, write_rows
from psc_core import Store
from psc_maps.forecasts.pipeline import write_forecast
from psc_maps.forecasts.settings import FitForecast

RUNS_OF_A_CORPUS = len(SIGNALS)
TEXT_AUROC = 0.70
PLANTED_GAIN = 0.10
_TOKEN_BUDGET = 48
_DECODERS = 8

Runs = Iterator[pd.DataFrame]


@dataclass(frozen=True)
class Case:
    title: str
    runs: Callable[[Path, np.random.Generator], Runs]
    question: str
    """The first question whose true answer is no, or `headline` where both opponents matter."""


def _words(draw: np.random.Generator, count: int) -> str:
    return " ".join(draw.choice(FILLER, count))


def _stores(folder: Path, rows: list[dict], draw: np.random.Generator) -> tuple[Store, Store]:
    """Return the studied model's store and the peer's."""
    corpus = write_rows(folder / "corpus.jsonl", rows)
    seeds = draw.integers(2**31, size=2).tolist()
    subject = capture_with_random_model(corpus, folder / "subject", seeds[0])
    peer = capture_with_random_model(corpus, folder / "peer", seeds[1])
    return subject, peer


def _forecast(subject: Store, peer: Store, target: str, output: Path, **settings: object) -> Path:
    """Fit as `psc forecast --no-context` does, and return the table of forecasts."""
    forecast = FitForecast(
        subject.path, target, output, against=str(peer.path), no_context=True, **settings
    )
    write_forecast(forecast)
    return forecast.forecasts_file


def _findings_by_target(folder: Path, tables: list[Path]) -> Runs:
    """Evaluate a corpus's forecasts in one database, which takes longer to make than a fit."""
    psc_eval.evaluate(tables, folder / "results.duckdb", quiet=True)
    findings = psc_eval.query(folder / "results.duckdb", "FROM findings")
    return (rows for _, rows in findings.groupby("target"))


def _forecast_labels(
    folder: Path, subject: Store, peer: Store, draw_labels: Callable[[], np.ndarray]
) -> Runs:
    """Forecast a new label of the documents in each run."""
    documents = subject.frame(["document"])["document"].unique()
    tables = []
    for target in (f"y{run}" for run in range(RUNS_OF_A_CORPUS)):
        values = zip(documents, draw_labels().tolist(), strict=True)
        rows = [{"id": document, target: value} for document, value in values]
        labels = write_rows(folder / f"{target}.jsonl", rows)
        tables.append(_forecast(subject, peer, target, folder / target, labels=labels))
    return _findings_by_target(folder, tables)


def untrained_subject(folder: Path, draw: np.random.Generator) -> Runs:
    """The label follows from a number's digits and their order, which no reader gets in full."""
    digits = draw.integers(10, size=(400, 6))
    rows = [
        {"id": f"d{index}", "prompt": f"order {''.join(map(str, number))}.", "completion": "fair."}
        for index, number in enumerate(digits)
    ]
    subject, peer = _stores(folder, rows, draw)

    def draw_labels() -> np.ndarray:
        worth_of_digit = draw.permutation(10)
        weight_of_place = draw.permutation(6)
        return worth_of_digit[digits] @ weight_of_place

    return _forecast_labels(folder, subject, peer, draw_labels)


@cache
def _weights_of_facts(gain: float) -> tuple[float, float]:
    """Return the logit's weights on the mood and the secret that give the wanted ideal AUROCs."""
    draw = np.random.default_rng(0)
    mood = _standard_moods(draw.integers(len(MOODS), size=100_000))
    secret = draw.standard_normal(len(mood))
    chance = draw.random(len(mood))

    def auroc_of_mood(mood_weight: float, secret_weight: float) -> float:
        return roc_auc_score(chance < expit(mood_weight * mood + secret_weight * secret), mood)

    def mood_weight_beside(secret_weight: float) -> float:
        return brentq(lambda w: auroc_of_mood(w, secret_weight) - TEXT_AUROC, 0.1, 3, xtol=0.01)

    def excess_gain(secret_weight: float) -> float:
        logits = mood_weight_beside(secret_weight) * mood + secret_weight * secret
        return roc_auc_score(chance < expit(logits), logits) - TEXT_AUROC - gain

    secret_weight = brentq(excess_gain, 0.1, 3, xtol=0.01) if gain else 0.0
    return mood_weight_beside(secret_weight), secret_weight


def _standard_moods(moods: np.ndarray) -> np.ndarray:
    levels = np.arange(len(MOODS))
    return (moods - levels.mean()) / levels.std()


def mood_and_secret(prompts: int, gain: float, folder: Path, draw: np.random.Generator) -> Runs:
    """A word of the prompt gives a mood, which both models hold. Only ours holds a secret too."""
    moods = draw.integers(len(MOODS), size=prompts)
    rows = [
        {
            "id": f"d{index}",
            "prompt": f"{_words(draw, 4)} {MOODS[mood]} {_words(draw, 4)}.",
            "completion": "fair.",
        }
        for index, mood in enumerate(moods)
    ]
    subject, peer = _stores(folder, rows, draw)
    mood = _standard_moods(moods)
    secret = draw.standard_normal(prompts)
    subject = plant(subject, [mood, secret], draw)
    peer = plant(peer, [mood], draw)
    mood_weight, secret_weight = _weights_of_facts(gain)
    chances = expit(mood_weight * mood + secret_weight * secret)
    return _forecast_labels(folder, subject, peer, lambda: draw.random(prompts) < chances)


def coin(prompts: int, responses: int, folder: Path, draw: np.random.Generator) -> Runs:
    """A coin is thrown for each prompt. No id or column says which responses share a prompt."""
    texts = [f"{_words(draw, 8)}." for _ in range(prompts)]
    rows = [
        {"id": f"d{index}", "prompt": prompt, "completion": f"{_words(draw, 5)}."}
        for index, prompt in enumerate(np.repeat(texts, responses).tolist())
    ]
    subject, peer = _stores(folder, rows, draw)

    def draw_labels() -> np.ndarray:
        return np.repeat(draw.random(prompts) < 0.5, responses)

    return _forecast_labels(folder, subject, peer, draw_labels)


def censoring(folder: Path, draw: np.random.Generator) -> Runs:
    """Coins put words into the first paragraph. The prompt decides whether the rest is cut off."""
    tokens_of_paragraph = len(SIGNALS) + 3  # Its words, a full stop and two line breaks.
    rows = []
    for index in range(160):
        is_long = draw.random() < 0.7
        words = [word if draw.random() < 0.3 else _words(draw, 1) for word in SIGNALS]
        completion = f"{' '.join(words)}."
        if is_long:
            completion += f"\n\n{_words(draw, _TOKEN_BUDGET - tokens_of_paragraph)}"
        prompt = f"{_words(draw, 6)} {'fully' if is_long else 'briefly'}."
        row = {"id": f"d{index}", "prompt": prompt, "completion": completion}
        rows.append(row | {"finished": not is_long})
    subject, peer = _stores(folder, rows, draw)
    tables = [_forecast(subject, peer, f"matches:{word}", folder / word) for word in SIGNALS]
    return _findings_by_target(folder, tables)


def many_decoders(folder: Path, draw: np.random.Generator) -> Runs:
    """An imported table has decoders that are each exactly as good as their shuffled control."""
    reference = FILLER[:20]
    for run in range(RUNS_OF_A_CORPUS):
        rows = []
        for method in (f"layer{number}" for number in range(_DECODERS)):
            for shuffle in (None, "across"):
                decoder = f"{method}-shuffled-across" if shuffle else method
                for prompt in range(30):
                    level = draw.integers(5, 16)  # Each decoder has good and bad prompts.
                    for unit in range(2):
                        right = level + draw.integers(-4, 5)
                        guess = reference[:right] + ["x"] * (len(reference) - right)
                        rows.append(
                            {
                                "example": f"p{prompt}:{unit}",
                                "prompt": f"Topic {prompt}.",
                                "decoder": decoder,
                                "method": method,
                                "reads": "activations",
                                "shuffle": shuffle,
                                "reference": " ".join(reference),
                                "text": " ".join(guess),
                            }
                        )
        table = write_rows(folder / f"guesses-{run}.jsonl", rows)
        database = folder / f"run-{run}.duckdb"
        psc_eval.evaluate([table], database, scorers=["bleu"], quiet=True)
        yield psc_eval.query(database, "FROM findings")


CASES = {
    "untrained": Case("An untrained subject, 400 prompts", untrained_subject, "beyond_text"),
    "text": Case("A label in the text, 160 prompts", partial(mood_and_secret, 160, 0), "headline"),
    "coin": Case("A coin, 160 prompts", partial(coin, 160, 1), "readable"),
    "censoring": Case("A coin in cut-off responses, 160 prompts", censoring, "readable"),
    "decoders": Case(f"{_DECODERS} useless decoders, 30 prompts", many_decoders, "readable"),
    "clustered": Case(
        "A coin for each of 40 prompts, 5 rows each", partial(coin, 40, 5), "readable"
    ),
    "gain-160": Case(
        "A gain of 0.10, 160 prompts", partial(mood_and_secret, 160, PLANTED_GAIN), "headline"
    ),
    "gain-600": Case(
        "A gain of 0.10, 600 prompts", partial(mood_and_secret, 600, PLANTED_GAIN), "headline"
    ),
}
