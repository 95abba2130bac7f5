"""The statistics of a forecast of futures, against scikit-learn, scipy and known truths."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy.stats import pearsonr
from sklearn.metrics import brier_score_loss

from psc_eval.statistics import weighted_metrics
from psc_eval.statistics.forecast_commitment import before_commitment
from psc_eval.statistics.forecast_stopping import stopping_estimates
from psc_eval.statistics.forecast_worth import ceiling, worth_in_rollouts
from psc_eval.statistics.forecasts import against_chance
from support.simulated_futures import Simulated, two_classes, wandering


@pytest.fixture
def generator():
    return np.random.default_rng(0)


def brier_of(table):
    return table.metric(table.leading, table.strata, formula="brier")


def skills_of(table):
    return table.compare(table.metric(table.leading, table.strata))


@pytest.mark.parametrize("classes", [2, 3])
def test_brier_and_its_skill_are_scikit_learns_on_the_single_rollouts(generator, classes):
    simulated = Simulated.draw(generator, np.zeros((20, 3)))
    counts = generator.multinomial(6, generator.dirichlet(np.ones(classes), 60))
    simulated.examples["first_counts"] = list(counts)
    forecast = generator.dirichlet(np.ones(classes), 60)
    table = simulated.table({"reader": forecast})

    outcomes = np.concatenate([np.repeat(np.arange(classes), row) for row in counts])
    folds = simulated.examples["fold"].to_numpy()
    base_rates = np.array([counts[folds != fold].mean(0) / 6 for fold in folds])
    expected = brier_score_loss(outcomes, forecast.repeat(6, 0))
    chance = brier_score_loss(outcomes, base_rates.repeat(6, 0))
    brier = against_chance(table.compare(brier_of(table)), "reader")
    assert (brier.value, brier.chance) == pytest.approx((expected, chance))
    assert skills_of(table).estimate("reader").value == pytest.approx(1 - expected / chance)


def test_the_correlation_is_pearsons_after_each_stratum_is_centred(generator):
    strata, times = np.arange(90) % 3, generator.poisson(1, 90)
    shares = generator.random(90) / 2 + strata / 4
    forecast = shares + generator.normal(size=90)
    rows = pd.DataFrame({"shares": shares, "forecast": forecast}).loc[np.arange(90).repeat(times)]
    centred = rows - rows.groupby(strata.repeat(times)).transform("mean")

    def measured(values):
        weights = 1.0 * times[:, None]
        return weighted_metrics.correlation(
            two_classes(shares), two_classes(values), weights, strata
        )

    assert measured(forecast) == pytest.approx(pearsonr(centred["shares"], centred["forecast"])[0])
    assert measured(0.1 * strata) == 0


def test_adaptive_draws_leave_the_ceiling_unbiased(generator):
    simulated = Simulated.draw(generator, np.full((400, 20), 0.9), first=2, more=30)
    table = simulated.table({})
    [best] = ceiling(table, brier_of(table))
    assert best.value == pytest.approx(0.9 * 0.1, abs=0.006)

    simulated.examples["first_counts"] = simulated.examples["class_counts"]
    table = simulated.table({})
    [of_all_rollouts] = ceiling(table, brier_of(table))
    assert of_all_rollouts.value < 0.03


@pytest.mark.parametrize("rollouts", [1, 4, 12])
def test_a_forecast_made_of_k_rollouts_is_worth_k(generator, rollouts):
    chances = wandering(generator, 600, 10)
    forecast = generator.multinomial(rollouts, two_classes(chances)) / rollouts
    table = Simulated.draw(generator, chances, first=8, more=30).table({"reader": forecast})
    worth = next(worth_in_rollouts(table, brier_of(table)))
    assert worth.value == pytest.approx(rollouts, rel=0.15)
    assert worth.ci_low < rollouts < worth.ci_high


def test_the_worth_of_the_truth_has_no_upper_limit(generator):
    chances = wandering(generator, 100, 6)
    table = Simulated.draw(generator, chances).table({"reader": two_classes(chances)})
    worth = next(worth_in_rollouts(table, brier_of(table)))
    assert worth.ci_low > 10
    assert worth.ci_high == np.inf


def test_a_useless_reader_is_rarely_above_chance(generator):
    yeses = []
    for _ in range(100):
        simulated = Simulated.draw(generator, wandering(generator, 20, 5))
        noise = 0.5 + 0.02 * generator.normal(size=20).repeat(5)
        skills = skills_of(simulated.table({"noise": two_classes(noise)}))
        yeses.append(against_chance(skills, "noise").above_chance)
    assert np.mean(yeses) <= 0.05


def test_a_constant_that_beats_the_other_folds_base_rate_is_not_above_chance(generator):
    chances = np.where(np.arange(200) % 5 < 2, 0.8, 0.3)[:, None].repeat(3, 1)
    skills = skills_of(Simulated.draw(generator, chances).table({"half": np.full((600, 2), 0.5)}))
    half = against_chance(skills, "half")
    assert half.ci_low > 0
    assert not half.above_chance


def test_a_gain_of_the_detectable_size_is_shown_about_four_times_in_five(generator):
    def lead_of(spread):
        chances = (0.5 + spread * generator.choice([-1, 1], (100, 1))).repeat(4, 1)
        fates = 1.0 * (generator.random((100, 1)) < chances)
        outputs = {"ours": two_classes(chances), "flat": np.full((400, 2), 0.5)}
        table = Simulated.draw(generator, fates).table(outputs)
        return skills_of(table).contrast("ours", "flat")

    detectable = lead_of(0).detectable
    shown = [lead_of(np.sqrt(detectable) / 2).lead > 0 for _ in range(60)]
    assert 0.7 <= np.mean(shown) <= 0.95


def test_a_boundary_is_not_picked_as_undecided_by_its_own_rollouts(generator):
    chances = np.where(np.arange(10) < 6, 0.5, 1.0)[None]
    simulated = Simulated.draw(generator, chances, first=60)

    def picked():
        return list(before_commitment(replace(simulated.table({}), actual={"d00000": "true"})))

    assert picked() == [True] * 5 + [False] * 5
    simulated.examples.at[8, "class_counts"] = np.array([30, 30])
    assert picked()[7:] == [True, False, False]


def stopped_one_by_one(forced, signal, threshold, pays_everywhere):
    """Return the share of tokens saved and the accuracy, by walking through each response."""
    spent, full, right = 0, 0, []
    for _, rows in forced.assign(signal=signal).groupby("document"):
        length = rows["written"].iloc[0] + rows["remaining"].iloc[0]
        tokens, outcome = length, rows["actual"].iloc[0]
        for row in rows.itertuples():
            stops = row.signal >= threshold
            if stops or pays_everywhere:
                spent += row.cost
            if stops:
                tokens, outcome = row.written, row.outcome
                break
        spent, full = spent + tokens, full + length
        right.append(outcome == "true")
    return 1 - spent / full, np.mean(right)


@pytest.mark.parametrize("rule", ["activations", "forced", "confidence", "budget"])
def test_stopping_is_what_a_walk_through_each_response_gives(generator, rule):
    simulated = Simulated.draw(generator, wandering(generator, 40, 8))
    forced = simulated.forced(generator).assign(cost=generator.integers(2, 6, 320))
    forced["confidence"] = forced["confidence"].round(1)
    forecast = simulated.chances.ravel().round(1)
    outputs = dict.fromkeys(("activations", "forced"), two_classes(forecast))
    table = replace(simulated.table(outputs, forced_is_graded=False), forced=forced[::-1])
    estimates = {
        estimate.statistic: estimate.value
        for estimate in stopping_estimates(table)
        if (estimate.method, estimate.x, estimate.other) == (rule, 0.3, None)
    }

    signal = {"budget": forced["written"], "confidence": forced["confidence"]}.get(rule, forecast)
    pays_everywhere = rule in ("forced", "confidence")
    threshold = estimates["threshold"]
    higher = min(signal[signal > threshold], default=np.inf)
    savings, accuracies = zip(
        stopped_one_by_one(forced, signal, higher, pays_everywhere),
        stopped_one_by_one(forced, signal, threshold, pays_everywhere),
        strict=True,
    )
    assert savings[0] < 0.3 <= savings[1]
    assert estimates["mean"] == pytest.approx(np.interp(0.3, savings, accuracies))
