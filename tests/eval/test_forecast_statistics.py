"""The metrics of forecasts against scikit-learn's and scipy's, and what their intervals cover."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from scipy.stats import spearmanr
from sklearn.metrics import r2_score, roc_auc_score, roc_curve

from psc_core import kit
from psc_eval.findings.forecasts import earliness_of
from psc_eval.report.chapters.forecast import how_early
from psc_eval.statistics import weighted_metrics
from psc_eval.statistics.estimate import Estimate
from psc_eval.statistics.forecasts import against_chance, compare_readers, forecast_estimates
from support.labelled import labelled_store


def recall(truth, forecast):
    false, found, _ = roc_curve(truth, forecast, drop_intermediate=False)
    return found[false <= 0.01].max()


@pytest.mark.parametrize(
    ("name", "reference"),
    [
        ("auroc", roc_auc_score),
        ("recall_at_1pct", recall),
        ("spearman", lambda *pair: spearmanr(*pair)[0]),
        ("r2", r2_score),
    ],
)
def test_a_weighted_metric_is_the_metric_of_repeated_rows(name, reference):
    generator = np.random.default_rng(0)
    truth = generator.integers(0, 5 if name in ("spearman", "r2") else 2, 500).astype(float)
    forecast, weights = (
        (truth + generator.normal(size=500)).round(1),
        generator.poisson(1, (3, 500)),
    )
    expected = [reference(truth.repeat(one), forecast.repeat(one)) for one in weights]
    assert getattr(weighted_metrics, name)(truth, forecast, 1.0 * weights) == pytest.approx(
        expected
    )


def table(truth, group, ahead=1.0, **forecasts):
    shared = {"target": "t", "reads": "", "classes": 2, "truth": 1.0 * truth, "group": group}
    shared |= {"example": range(len(truth)), "ahead": ahead}
    return pd.concat(
        pd.DataFrame(shared | {"reader": name, "forecast": one}) for name, one in forecasts.items()
    )


@pytest.mark.parametrize("groups", [14, 40])
def test_intervals_cover_chance_95_times_in_100_where_a_group_shares_a_coin(groups):
    """The forecasts follow the group too, so intervals by example would cover about half."""
    generator, covered, gains = np.random.default_rng(0), [], []
    group = np.arange(groups).repeat(4)
    while len(covered) < 200:
        coins = generator.random(groups) < 0.5
        if 1 < coins.sum() < groups - 1:
            a, b = generator.normal(size=(2, groups))[:, group] + generator.normal(
                0, 0.3, (2, len(group))
            )
            comparison = compare_readers(table(coins[group], group, a=a, b=b), "auroc")
            auroc, gain = comparison.estimate("a"), comparison.contrast("a", "b")
            covered.append(auroc.ci_low <= 0.5 <= auroc.ci_high)
            gains.append(gain.ci_low <= 0 <= gain.ci_high)
    assert 0.92 <= np.mean(covered) <= 0.99
    assert 0.92 <= np.mean(gains) <= 0.99


def test_a_perfect_auroc_on_four_groups_is_not_above_chance():
    group = np.arange(4).repeat(50)
    comparison = compare_readers(table(group > 1, group, a=group, b=0 * group), "auroc")
    auroc, gain = against_chance(comparison, "a"), comparison.contrast("a", "b")
    assert gain.ci_low < 0 < gain.value
    assert (auroc.value, auroc.above_chance) == (1, False)


def test_examples_without_an_event_are_the_negatives_at_every_distance():
    index = np.arange(600)
    truth = index % 2 == 1
    ahead = np.where(truth, index, np.nan)
    rows = table(truth, index, ahead, a=index // 2 % 10 + 10 * (ahead < 240))
    stretches = [value for value in forecast_estimates(rows) if value.nearest is not None]
    assert [(value.n, value.above_chance) for value in stretches] == [
        (360, n < 2) for n in range(5)
    ]


@pytest.mark.parametrize(
    ("above", "ending"),
    [
        ([0, 0, 0], "nearest to the end do not show it by themselves."),
        ([1, 1, 0], "19 tokens before the end, where they reach 0.80 (95% interval 0.60 to 1.00)."),
        ([1, 0, 1], "They are so again in 1 of the 2 stretches further from it."),
    ],
)
def test_how_early_follows_the_stretches_that_are_above_chance(above, ending):
    shared = {"kind": "forecast", "statistic": "value", "method": "a", "metric": "auroc", "n": 9}
    shared |= {"value": 0.8, "ci_low": 0.6, "ci_high": 1.0}
    stretches = [
        Estimate(**shared, nearest=10 * n, furthest=10 * n + 9, above_chance=is_above)
        for n, is_above in enumerate(above)
    ]
    assert how_early(earliness_of(stretches), "the end").endswith(ending)


@pytest.mark.parametrize(
    ("effects", "answer"),
    [
        ({"up": 3, "down": -3}, "Yes, it changes"),
        ({"up": -3, "down": 3}, "against the forecast"),
        ({"up": 1, "down": -1, "random-1 up": 2}, "not clearly more than random"),
        ({}, "may only predict"),
    ],
)
def test_the_report_says_whether_a_direction_is_used_or_only_predicts(
    psc, tmp_path, effects, answer
):
    store = labelled_store(tmp_path / "store", groups=40)
    psc("forecast", store, "--target", "remaining", "-o", "out", "--no-context")
    noise, shared = np.random.default_rng(0), {"target": "remaining", "outcome": "remaining"}
    rows = pa.Table.from_pylist(
        [
            shared
            | {"example": str(n), "group": str(n), "direction": one, "finished": True}
            | {"value": n + effects.get(one, 0) + noise.normal()}
            for n in range(30)
            for one in (
                "none",
                "up",
                "down",
                *(f"random-{n} {way}" for n in (1, 2) for way in ("up", "down")),
            )
        ]
    )
    header = kit.Provenance(format="steering", settings={})
    kit.write_table(tmp_path / "steering.parquet", [rows], rows.schema, header)
    assert answer in psc("eval", "steering.parquet", "--db", "out/results.duckdb").out
