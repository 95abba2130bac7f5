"""Equivalent cheat tokens: how many true tokens a decoder's guess is worth."""

import re
from collections.abc import Iterator

import numpy as np

from psc_core.kit import Row
from psc_eval.statistics.bootstrap import interval
from psc_eval.statistics.score_table import ScoreTable

OF_FORM = {"length", "length_ratio", "perplexity", "repetition"}
OF_FORM |= {"rubric_complexity", "rubric_coherence"}
"""Metrics that do not measure closeness to the reference."""


def cheat_tokens(table: ScoreTable) -> Iterator[Row]:
    curve = {
        int(match[1] or 0): index
        for index, name in enumerate(table.decoders)
        if (match := re.fullmatch(r"blank|cheat-(\d+)", name))
    }
    if len(curve) < 2:
        return
    ks = np.array(sorted(curve), float)
    for index, decoder in enumerate(table.decoders):
        for place, metric in enumerate(table.metrics):
            if index in curve.values() or metric in OF_FORM:
                continue
            values = table.values[:, [index, *(curve[k] for k in sorted(curve))], place]
            values[np.isnan(values).any(1)] = np.nan
            found = table.bootstrap.means(values)
            if not found.n[0]:
                continue
            own, cheats = found.mean[0], found.mean[1:]
            low, high = interval(place_on_curve(ks, found.replicates), found.documents[0])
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
