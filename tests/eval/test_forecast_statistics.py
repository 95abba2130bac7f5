"""The metrics of forecasts against scikit-learn's and scipy's, their intervals and their power."""

import numpy as np
import pytest
from scipy.special import ndtri
from scipy.stats import spearmanr
from sklearn.metrics import balanced_accuracy_score, r2_score, roc_auc_score, roc_curve

from psc_eval.statistics import weighted_metrics
from psc_eval.statistics.bootstrap import Bootstrap
from psc_eval.statistics.comparison import Comparison, Metric
from psc_eval.statistics.forecast_table import ForecastTable
from psc_eval.statistics.forecasts import against_chance
from support.forecast_tables import SETTINGS, example_rows


def compare(examples, **outputs):
    table = ForecastTable("wrong", SETTINGS, examples, outputs)
    return table.compare(table.metric(table.leading, table.strata))


def sample(classes):
    """Return truths, forecasts with ties, and three weightings."""
    generator = np.random.default_rng(0)
    truth = generator.integers(0, classes, 500).astype(float)
    forecast = (truth + generator.normal(size=500)).round(1)
    return truth, forecast, generator.poisson(1, (500, 3))


@pytest.mark.parametrize(
    ("name", "classes", "reference"),
    [("auroc", 2, roc_auc_score), ("spearman", 5, lambda *pair: spearmanr(*pair)[0])],
)
def test_a_weighted_metric_is_the_metric_of_repeated_rows(name, classes, reference):
    truth, forecast, weights = sample(classes)
    expected = [reference(truth.repeat(times), forecast.repeat(times)) for times in weights.T]
    measured = getattr(weighted_metrics, name)(truth, forecast, 1.0 * weights, np.zeros(500, int))
    assert measured == pytest.approx(expected)


def test_weighted_r2_and_informedness_are_scikit_learns():
    truth, forecast, weights = sample(2)
    expected = [r2_score(truth, forecast, sample_weight=column) for column in weights.T]
    assert weighted_metrics.r2(truth, forecast, 1.0 * weights) == pytest.approx(expected)
    named = 1.0 * (forecast > 0.8)
    expected = [
        balanced_accuracy_score(truth, named, sample_weight=column, adjusted=True)
        for column in weights.T
    ]
    measured = weighted_metrics.informedness(truth, named, 1.0 * weights, np.zeros(500, int))
    assert measured == pytest.approx(expected)


def test_auroc_within_strata_is_a_weighted_mean_of_each_stratums():
    truth, forecast, weights = sample(2)
    strata = np.repeat([2, 0, 1], [50, 150, 300])
    expected = []
    for times in weights.T:
        rows = [np.flatnonzero(strata == n).repeat(times[strata == n]) for n in range(3)]
        aurocs = [roc_auc_score(truth[row], forecast[row]) for row in rows]
        expected.append(np.average(aurocs, weights=[len(row) * truth[row].var() for row in rows]))
    measured = weighted_metrics.auroc(truth, forecast + 9 * strata, 1.0 * weights, strata)
    assert measured == pytest.approx(expected)


def test_the_rank_correlation_within_strata_is_the_mean_of_each_stratums():
    generator = np.random.default_rng(0)
    strata = np.arange(300) % 3
    truth = generator.normal(size=300) + 5 * strata
    forecast = truth + generator.normal(size=300)
    expected = np.mean([spearmanr(truth[strata == n], forecast[strata == n])[0] for n in range(3)])
    measured = weighted_metrics.spearman(truth, forecast, np.ones((300, 1)), strata)
    assert measured == pytest.approx(expected)


def test_to_name_each_stratums_commonest_class_is_not_informed():
    strata = np.arange(90) % 3
    truth = np.where(np.arange(90) < 60, strata, 0)
    assert weighted_metrics.informedness(truth, strata, np.ones((90, 1)), strata) == 0


def test_recall_counts_one_more_negative_as_a_false_alarm():
    truth, forecast, weights = sample(2)
    expected = []
    for times in weights.T:
        truths = np.append(truth.repeat(times), 0)
        forecasts = np.append(forecast.repeat(times), 99)
        false_alarms, recall, _ = roc_curve(truths, forecasts, drop_intermediate=False)
        expected.append(recall[false_alarms <= 0.01].max())
    measured = weighted_metrics.recall_at_rate(truth, forecast, 1.0 * weights, 0.01)
    assert measured == pytest.approx(expected)


def test_a_flat_reader_is_at_chance_though_each_fold_has_its_own_offset():
    truth = np.random.default_rng(0).random(100) < 0.5
    examples = example_rows(truth)
    flat = np.array([truth[examples["fold"] != fold].mean() for fold in examples["fold"]])
    assert roc_auc_score(truth, flat) < 0.45
    estimate = against_chance(compare(examples, flat=flat), "flat")
    assert (estimate.value, estimate.above_chance) == (0.5, False)


@pytest.mark.parametrize(("other", "widening"), [("chance", 2**0.5), ("b", 1.2)])
def test_folds_widen_an_interval_less_if_both_readers_are_fitted(other, widening):
    generator = np.random.default_rng(0)
    truth, (a, b) = generator.random(200) < 0.5, generator.normal(size=(2, 200))
    single, folded = (
        compare(example_rows(truth, fold=fold), a=a, b=b).contrast("a", other)
        for fold in (np.nan, 0)
    )
    widths = [contrast.ci_high - contrast.ci_low for contrast in (single, folded)]
    assert widths[1] / widths[0] == pytest.approx(widening)


@pytest.mark.parametrize("groups", [14, 40])
def test_intervals_cover_chance_95_times_in_100_where_a_group_shares_a_coin(groups):
    """The forecasts follow the group too, so intervals by example would cover about half."""
    generator, covered, gains = np.random.default_rng(0), [], []
    group = np.arange(groups).repeat(4)
    while len(covered) < 200:
        coins = generator.random(groups) < 0.5
        if 1 < coins.sum() < groups - 1:
            noise = generator.normal(0, 0.3, (2, len(group)))
            a, b = generator.normal(size=(2, groups))[:, group] + noise
            comparison = compare(example_rows(coins[group], 4, fold=np.nan), a=a, b=b)
            auroc, gain = comparison.estimate("a"), comparison.contrast("a", "b")
            covered.append(auroc.ci_low <= 0.5 <= auroc.ci_high)
            gains.append(gain.ci_low <= 0 <= gain.ci_high)
    assert 0.92 <= np.mean(covered) <= 0.99
    assert 0.92 <= np.mean(gains) <= 0.99


def test_a_perfect_auroc_on_four_groups_is_not_above_chance():
    group = np.arange(4).repeat(50)
    comparison = compare(example_rows(group > 1, 50, fold=np.nan), a=group, b=0 * group)
    auroc, gain = against_chance(comparison, "a"), comparison.contrast("a", "b")
    assert gain.ci_low < 0 < gain.value
    assert (auroc.value, auroc.above_chance) == (1, False)


def test_a_detectable_gain_is_found_four_times_in_five_though_the_two_readers_were_equal():
    generator = np.random.default_rng(0)

    def contrast(gain):
        """Give one reader the other's feature and an independent one, for this gain in AUROC."""
        truth = generator.random(160) < 0.5
        weak, strong = 2**0.5 * ndtri([0.7, 0.7 + gain])
        extra = np.sqrt(strong**2 - weak**2)
        text = weak * truth + generator.normal(size=160)
        both = weak * text + extra * (extra * truth + generator.normal(size=160))
        return compare(example_rows(truth), text=text, both=both).contrast("both", "text")

    equal = [contrast(0) for _ in range(10)]
    assert {(gain.ci_low, gain.ci_high) for gain in equal} == {(0, 0)}
    detectable = np.mean([gain.detectable for gain in equal])
    assert 0.7 <= np.mean([contrast(detectable).lead > 0 for _ in range(100)]) <= 0.92


def test_boundaries_that_share_their_truth_do_not_shrink_the_detectable_gain():
    generator = np.random.default_rng(0)
    truth = generator.random(200) < 0.5
    forecast = truth + generator.normal(size=200)
    gains = [
        compare(example_rows(truth.repeat(n), n), a=forecast.repeat(n)).contrast("a", "a")
        for n in (1, 8)
    ]
    assert gains[1].detectable == pytest.approx(gains[0].detectable, rel=0.1)


def test_the_detectable_gain_in_a_mean_is_that_of_a_t_test_and_never_zero():
    generator = np.random.default_rng(0)
    control = generator.normal(size=400)
    outputs = {"control": control, "noisy": control + generator.normal(size=400)}
    comparison = Comparison("decoder", Metric("cosine"), Bootstrap(np.arange(400)), outputs)
    assert comparison.contrast("noisy", "control").detectable == pytest.approx(2.8 / 20, rel=0.1)
    assert comparison.contrast("control", "control").detectable > 0.01
