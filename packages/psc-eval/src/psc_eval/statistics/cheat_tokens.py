"""Equivalent cheat tokens: how many true tokens a decoder's guess is worth."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from psc_eval.statistics.comparison import Comparison
from psc_eval.statistics.estimate import Estimate
from psc_eval.statistics.score_table import ScoreTable

METRICS_OF_FORM = {"perplexity", "repetition", "rubric_coherence"}
"""Metrics that judge a guess by itself, and not by its closeness to the reference."""


def cheat_tokens(table: ScoreTable, comparison: Comparison, metric: str) -> Iterator[Estimate]:
    """Yield the place of each decoder on the curve that `blank` and the cheats draw."""
    better = table.run.better[metric]
    cheats = {name: k for name, k in table.run.true_tokens.items() if name in table.decoders}
    ks = sorted(set(cheats.values()))
    if len(ks) < 2 or metric in METRICS_OF_FORM or better == "neither":
        return
    for decoder in table.decoders:
        counted = comparison.answered_by(decoder, *cheats)
        if decoder in cheats or not counted.any():
            continue
        columns = [comparison.resample(decoder, counted)]
        for k in ks:
            names = sorted(name for name in cheats if cheats[name] == k)
            columns.append(np.mean([comparison.resample(name, counted) for name in names], axis=0))
        means = np.column_stack(columns)
        if better == "lower":
            means = -means
        yield replace(
            comparison.summarise(decoder, place_on_curve(np.array(ks), means), counted),
            statistic="cheat_tokens",
            lower_is_better=False,
            off_curve=_off_curve(means[0, 0], means[0, 1:]),
        )


def _off_curve(score: float, curve: np.ndarray) -> str | None:
    if score < curve[0]:
        return "below"
    if score > curve.max():
        return "above"
    return None


def place_on_curve(ks: np.ndarray, means: np.ndarray) -> np.ndarray:
    """Return the least K at which the curve reaches the decoder, for rows of `[decoder, *curve]`.

    The curve is straight between its points, is kept from falling, and is not extended.
    """
    score = means[:, :1]
    curve = np.maximum.accumulate(means[:, 1:], axis=1)
    above_start = score - curve[:, :-1]
    rise = np.diff(curve)
    # A flat segment is passed wholly or not at all.
    passed = np.divide(above_start, rise, out=(above_start > 0).astype(float), where=rise != 0)
    return ks[0] + passed.clip(0, 1) @ np.diff(ks)
