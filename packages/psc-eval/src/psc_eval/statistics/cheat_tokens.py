"""Equivalent cheat tokens: how many true tokens a decoder's guess is worth."""

from collections.abc import Iterator

import numpy as np

from psc_core.kit import Row
from psc_eval.statistics.bootstrap import interval
from psc_eval.statistics.score_table import ScoreTable

OF_FORM = {"perplexity", "repetition", "rubric_coherence"}
"""Metrics that do not measure closeness to the reference."""


def cheat_tokens(table: ScoreTable) -> Iterator[Row]:
    on_curve = np.array([table.cheats.get(name, -1) for name in table.decoders])
    ks = np.unique(on_curve[on_curve >= 0])
    if len(ks) < 2:
        return
    for index in np.flatnonzero(on_curve < 0):
        decoder = table.decoders[index]
        for place, metric in enumerate(table.metrics):
            if metric in OF_FORM or table.better[metric] == "neither":
                continue
            scores = table.values[:, :, place] * (-1 if table.better[metric] == "lower" else 1)
            points = (scores[:, on_curve == k].mean(1) for k in ks)
            values = np.stack([scores[:, index], *points], axis=1)
            values[np.isnan(values).any(1)] = np.nan
            found = table.bootstrap.means(values)
            if not found.n[0]:
                continue
            own, cheats = found.mean[0], found.mean[1:]
            low, high = interval(place_on_curve(ks, found.replicates), found.groups[0])
            off_curve = "below" if own < cheats[0] else "above" if own > cheats.max() else None
            yield {
                "decoder": decoder,
                "metric": metric,
                "n": found.n[0],
                "tokens": place_on_curve(ks, found.mean[None])[0],
                "ci_low": low,
                "ci_high": high,
                "off_curve": off_curve,
            }


def place_on_curve(ks: np.ndarray, means: np.ndarray) -> np.ndarray:
    """For each row of `[decoder, *curve]`, the least K at which the curve reaches the decoder.

    The curve is straight between its points, is kept from falling, and is not extended.
    """
    own, curve = means[:, :1], np.maximum.accumulate(means[:, 1:], axis=1)
    above, rise = own - curve[:, :-1], np.diff(curve)
    shares = np.divide(above, rise, out=(above > 0).astype(float), where=rise != 0)
    return ks[0] + shares.clip(0, 1) @ np.diff(ks)
