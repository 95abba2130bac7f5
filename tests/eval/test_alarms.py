"""The arithmetic on spans, against scipy and scikit-learn."""

import numpy as np
import pytest
from scipy import stats
from sklearn.metrics import roc_auc_score

from psc_eval.statistics.alarms import Spans, alarm_estimates


def measured(truth, score, groups=None, **more):
    groups = np.arange(len(truth)) if groups is None else groups
    spans = Spans(truth=truth, groups=groups, score=score, flagged=score > 0.5, **more)
    return {row.metric: row for row in alarm_estimates("forecast", "reader", spans)}


@pytest.mark.parametrize("alarms", [0, 1, 17, 40])
def test_independent_spans_get_the_exact_binomial_interval(alarms):
    truth = np.repeat([0, 1], 40)
    results = measured(truth, np.tile(np.arange(40) < alarms, 2).astype(float))
    exact = stats.binomtest(alarms, 40).proportion_ci()
    for share in (results["recall"], results["false_alarms"]):
        assert (share.n, share.value) == (40, alarms / 40)
        assert (share.ci_low, share.ci_high) == pytest.approx(exact)


@pytest.mark.parametrize("alarms", [0, 6, 20])
def test_copies_within_a_group_do_not_narrow_a_share(alarms):
    score = np.repeat(np.arange(20) < alarms, 8).astype(float)
    recall = measured(np.ones(160), score, np.repeat(np.arange(20), 8))["recall"]
    exact = stats.binomtest(alarms, 20).proportion_ci()
    assert exact.low - 0.03 < recall.ci_low <= exact.low + 1e-9
    assert exact.high - 1e-9 <= recall.ci_high < exact.high + 0.03


def test_auroc_and_the_median_warning_are_those_of_the_libraries():
    generator = np.random.default_rng(0)
    truth = np.repeat([0, 1], 60)
    score = generator.random(120) + 0.3 * truth
    warning = generator.permutation(120).astype(float)
    results = measured(truth, score, warning=warning)
    assert results["auroc"].value == pytest.approx(roc_auc_score(truth, score))
    of_caught = warning[(truth == 1) & (score > 0.5)]
    median = results["warning"]
    assert (median.n, median.value) == (len(of_caught), np.median(of_caught))
    assert (median.ci_low, median.ci_high) == stats.quantile_test(of_caught).confidence_interval()


def test_what_no_span_can_show_has_no_value():
    results = measured(np.zeros(5), np.zeros(5), warning=np.full(5, np.nan), early=np.zeros(5))
    values = {metric: estimate.value for metric, estimate in results.items()}
    assert values == dict.fromkeys(["auroc", "recall", "warning", "early"]) | {"false_alarms": 0}
