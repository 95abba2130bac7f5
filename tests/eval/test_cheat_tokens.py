"""A decoder's place on the curve of cheats, and what a gap in that curve leaves open."""

import numpy as np
import pytest
from scipy.interpolate import PchipInterpolator
from scipy.optimize import brentq

from psc_eval import Results
from psc_eval.statistics.cheat_tokens import place_on_curve

COSINE_OF_K = [0.032, 0.088, 0.356, 0.560, 0.665, 0.735, 0.78, 0.81, 0.83, 0.845, 0.856]
"""About how the cosine of SmolLM2-135M rises with the true tokens that it is given."""


def rows_of_levels(levels):
    noise = np.random.default_rng(0).normal(0, 0.05, (len(levels), 60))
    return [
        {"decoder": name, "example": n, "text": str(level + error)}
        for (name, level), errors in zip(levels.items(), noise, strict=True)
        for n, error in enumerate(errors - errors.mean())
    ]


def cheats(ks):
    return {f"cheat-{k}" if k else "blank": COSINE_OF_K[k] for k in ks}


def test_a_decoder_is_placed_on_the_monotone_cubic_through_the_cheats(scored):
    ks = [0, 1, 2, 3, 5, 10]
    sql = scored(rows_of_levels(cheats(ks) | {"mid": 0.47, "high": 0.95}))
    high, mid = sql("FROM cheat_tokens ORDER BY decoder").to_dict("records")
    curve = PchipInterpolator(ks, [COSINE_OF_K[k] for k in ks])
    assert mid["tokens"] == pytest.approx(brentq(lambda k: curve(k) - 0.47, 0, 10), abs=0.01)
    assert 2.3 < mid["ci_low"] < mid["tokens"] < mid["ci_high"] < 2.7
    assert (high["tokens"], high["off_curve"]) == (10, "above")


def test_a_cross_validated_decoder_is_never_worth_fewer_than_no_tokens(scored):
    rows = rows_of_levels(cheats([0, 1, 2, 3]) | {"weak": 0.04})
    for row in rows:
        row["fold"] = row["example"] % 5 if row["decoder"] == "weak" else None
    [weak] = scored(rows)("FROM cheat_tokens").to_dict("records")
    assert weak["ci_low"] == 0 < weak["tokens"]


@pytest.mark.parametrize("ks", [(0, 10), (0, 1, 10), (0, 1, 5, 10), (0, 1, 2, 3, 5, 10)])
def test_each_cheat_that_is_held_out_has_its_own_k_in_its_interval(scored, ks):
    held_out = {str(k): level for k, level in enumerate(COSINE_OF_K)}
    rows = scored(rows_of_levels(cheats(ks) | held_out))("FROM cheat_tokens")
    assert len(rows) == len(held_out)
    for row in rows.itertuples():
        assert row.ci_low <= int(row.decoder) <= row.ci_high


@pytest.mark.parametrize(
    ("ks", "words"),
    [
        ((0, 1, 5), "Add `cheat-2`, `cheat-3` and `cheat-4` to place it"),
        ((0, 1, 2, 3, 5), "first 3.0 true tokens"),
    ],
)
def test_a_gap_too_wide_to_place_a_decoder_names_the_cheats_to_add(scored, db, ks, words):
    scored(rows_of_levels(cheats(ks) | {"three": COSINE_OF_K[3]}))
    assert words in repr(Results(db))


def test_a_flat_stretch_is_read_where_it_first_reaches_the_decoder():
    curves = np.array([[2, 2, 4.0]] * 3)
    assert list(place_on_curve(np.array([0, 1, 5]), np.array([1.5, 2, 4]), curves)) == [0, 0, 5]
