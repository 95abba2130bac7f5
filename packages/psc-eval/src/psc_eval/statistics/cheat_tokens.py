"""Equivalent cheat tokens: how many true tokens a decoder's guess is worth."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import combinations, pairwise

import numpy as np

from psc_eval.statistics.comparison import Comparison
from psc_eval.statistics.estimate import Estimate
from psc_eval.statistics.score_table import ScoreTable

METRICS_OF_FORM = {"perplexity", "repetition", "rubric_coherence"}
"""Metrics that judge a guess by itself, and not by its closeness to the reference."""
PLACED = "placed"
"""The part of the examples that all cheats answered, on which a decoder is placed among them."""
_STEPS_BETWEEN_CHEATS = 16
_STEEPEST = 3
"""A monotone cubic is nowhere more than so many times as steep as the line between its ends."""


def cheat_tokens(table: ScoreTable, comparison: Comparison, metric: str) -> Iterator[Estimate]:
    """Yield the place of each decoder on the curve that `blank` and the cheats draw.

    The decoders' contrasts on the same examples come with it.
    """
    better = table.run.better[metric]
    cheats = {name: k for name, k in table.run.true_tokens.items() if name in table.decoders}
    ks = np.array(sorted(set(cheats.values())))
    if len(ks) < 2 or metric in METRICS_OF_FORM or better == "neither":
        return
    yield from _contrasts_where_placed(table, comparison, list(cheats))
    for decoder in table.decoders:
        counted = comparison.answered_by(decoder, *cheats)
        if decoder in cheats or not counted.any():
            continue
        columns = [comparison.resample(decoder, counted)]
        for k in ks:
            names = sorted(name for name in cheats if cheats[name] == k)
            columns.append(np.mean([comparison.resample(name, counted) for name in names], axis=0))
        means = np.column_stack(columns)
        means = means[~np.isnan(means).any(axis=1)]  # A resample may hold none of the examples.
        if better == "lower":
            means = -means

        scores = means[:, 0]
        curves = np.maximum.accumulate(means[:, 1:], axis=1)
        places = place_on_curve(ks, scores, curves)
        earliest, latest = _plausible_places(ks, scores, curves, places)
        tokens = replace(
            comparison.summarise(decoder, places, counted),
            statistic="cheat_tokens",
            lower_is_better=False,
            ci_low=comparison.summarise(decoder, earliest, counted).ci_low,
            ci_high=comparison.summarise(decoder, latest, counted).ci_high,
            off_curve=_off_curve(scores[0], curves[0]),
        )
        yield _covering_its_gap(_on_the_scale(tokens, ks), ks)


def _contrasts_where_placed(
    table: ScoreTable, comparison: Comparison, cheats: list[str]
) -> Iterator[Estimate]:
    placed = comparison.answered_by(*cheats)
    decoders = [name for name in table.decoders if name not in cheats]
    for decoder, other in combinations(decoders, 2):
        contrast = comparison.contrast(decoder, other, among=placed)
        if contrast.n:
            yield replace(contrast, part=PLACED)


def _on_the_scale(tokens: Estimate, ks: np.ndarray) -> Estimate:
    """Cut an interval that was widened for its folds back to the Ks that were measured."""
    if tokens.ci_low is None or tokens.ci_high is None:
        return tokens
    low, high = np.clip([tokens.ci_low, tokens.ci_high], ks[0], ks[-1]).tolist()
    return replace(tokens, ci_low=low, ci_high=high)


def _off_curve(score: float, curve: np.ndarray) -> str | None:
    if score < curve[0]:
        return "below"
    if score > curve[-1]:
        return "above"
    return None


def place_on_curve(ks: np.ndarray, scores: np.ndarray, curves: np.ndarray) -> np.ndarray:
    """Return the least K at which each curve reaches its score.

    `scores` is `[rows]` and `curves` is `[rows, ks]`, never falling. A curve is a monotone cubic
    between its points, and is not extended.
    """
    from scipy.interpolate import PchipInterpolator  # It is slow to import.

    steps = np.arange((len(ks) - 1) * _STEPS_BETWEEN_CHEATS + 1) / _STEPS_BETWEEN_CHEATS
    fine_ks = np.interp(steps, np.arange(len(ks)), ks)
    fine_curves = PchipInterpolator(ks, curves, axis=1)(fine_ks)
    fine_curves[:, ::_STEPS_BETWEEN_CHEATS] = curves  # Rounding must not break an exact tie.
    return ks[0] + _shares_passed(scores, fine_curves) @ np.diff(fine_ks)


def _shares_passed(scores: np.ndarray, curves: np.ndarray) -> np.ndarray:
    """Return `[rows, segments]`: what share of each segment's rise lies below the row's score."""
    above_start = scores[:, None] - curves[:, :-1]
    rise = np.diff(curves)
    # A flat segment is passed wholly or not at all.
    passed = np.divide(above_start, rise, out=(above_start > 0).astype(float), where=rise > 0)
    return passed.clip(0, 1)


def _plausible_places(
    ks: np.ndarray, scores: np.ndarray, curves: np.ndarray, places: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the earliest and the latest place that the unmeasured stretches of a curve allow.

    In a gap between two cheats, the curve may rise steeply and then level off. It may also start
    slowly, at a third of its mean slope, and catch up later.
    """
    widths = np.diff(ks)
    passed = _shares_passed(scores, curves)
    is_in_gap = (passed > 0) & (passed < 1) & (widths > 1)
    earliest = ks[:-1] + widths * passed / _STEEPEST
    latest = np.minimum(
        ks[:-1] + widths * passed * _STEEPEST, ks[1:] - widths * (1 - passed) / _STEEPEST
    )
    # A curve of whole tokens cannot rise sooner than at the gap's first, nor later than its last.
    earliest = np.maximum(earliest, ks[:-1] + passed)
    latest = np.minimum(latest, ks[1:] - (1 - passed))
    return (
        np.minimum(places, np.where(is_in_gap, earliest, np.inf).min(axis=1)),
        np.maximum(places, np.where(is_in_gap, latest, -np.inf).max(axis=1)),
    )


def _covering_its_gap(tokens: Estimate, ks: np.ndarray) -> Estimate:
    """Stretch an interval that lies between two cheats over every K that was not measured there."""
    if tokens.ci_low is None or tokens.ci_high is None:
        return tokens
    for below, above in pairwise(ks.tolist()):
        if above - below > 1 and below < tokens.ci_low and tokens.ci_high < above:
            low = min(tokens.ci_low, below + 1.0)
            high = max(tokens.ci_high, above - 1.0)
            return replace(tokens, ci_low=low, ci_high=high)
    return tokens
