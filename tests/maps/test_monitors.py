"""Pooling over a response's boundaries, and the threshold for a rate of false alarms."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, logit, softmax
from sklearn.linear_model import Ridge
from sklearn.metrics import roc_auc_score

import psc_maps
from psc_core import PscError, internal, load_forecast
from psc_maps.forecasts.alarm_spans import AlarmSpans
from psc_maps.forecasts.question import read_question
from psc_maps.forecasts.responses import (
    ResponseLayout,
    written_in_conversation,
    written_in_response,
)
from psc_maps.forecasts.settings import POOLINGS, FitForecast
from psc_maps.readers.attention import fit_query
from psc_maps.readers.blocks import block_of
from psc_maps.readers.folds import FoldFitter
from psc_maps.readers.problem import NEVER_SCORED, Monitoring, Problem
from psc_maps.readers.search import Term
from psc_maps.readers.solvers import ExactSolver, IterativeSolver
from psc_maps.readers.spans import Spans
from support.labelled import labelled_store

LIGHT = {"no_context": True, "against": "none", "layers": "1", "folds": 2}
LENGTHS = (1, 9, 2, 17)
PLACES = np.concatenate([np.arange(length) for length in LENGTHS])
LOGITS, RELEVANCE = np.random.default_rng(0).normal(size=(2, len(PLACES)))
BY_RESPONSE = pd.Series(LOGITS).groupby(np.repeat(np.arange(len(LENGTHS)), LENGTHS))


@pytest.fixture(autouse=True)
def workspace(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_fully_correlated_boundaries_are_averaged_as_pandas_does():
    means = internal.Pooling(name="mean", base=-1).apply(LOGITS, PLACES)
    np.testing.assert_allclose(means, BY_RESPONSE.expanding().mean())
    peaks = internal.Pooling(name="moving_average", decay=0.8).apply(LOGITS, PLACES)
    expected = BY_RESPONSE.transform(lambda logits: logits.ewm(alpha=0.2).mean().cummax())
    np.testing.assert_allclose(peaks, expected)


def test_independent_boundaries_add_up_their_evidence():
    pooled = internal.Pooling(name="mean", base=-1, correlation=0).apply(LOGITS, PLACES)
    np.testing.assert_allclose(pooled, BY_RESPONSE.cumsum() + PLACES)


def test_attention_weighs_the_boundaries_so_far_by_a_softmax():
    pooled = internal.Pooling(name="attention").apply(LOGITS, PLACES, RELEVANCE)
    so_far = [slice(row - place, row + 1) for row, place in enumerate(PLACES)]
    np.testing.assert_allclose(pooled, [softmax(RELEVANCE[rows]) @ LOGITS[rows] for rows in so_far])


def whole_block(features):
    return block_of("test", "features", features, np.ones(len(features), bool))


def test_left_out_scores_are_those_of_scikit_learn_without_the_group():
    draw = np.random.default_rng(0)
    block = whole_block(draw.normal(size=(40, 6)))
    features, targets = block.rows(np.arange(40)), draw.normal(size=(40, 1))
    groups = draw.integers(12, size=40).astype(str)
    weights = draw.uniform(1, 3, 40) * (groups != "3")
    rows = np.flatnonzero(weights)

    def without(is_left_out, factor=1):
        kept = factor * weights * ~is_left_out
        return Ridge(0.5).fit(features, targets[:, 0], kept).predict(features)

    exact = ExactSolver([Term(block, 2)], targets).left_out(weights, groups)
    expected = [without(groups == groups[row])[row] for row in rows]
    np.testing.assert_allclose(exact[rows, 0], expected, atol=1e-6)

    folds = np.full(40, -1)
    folds[rows] = internal.folds_of_examples(groups[rows])
    iterative = IterativeSolver([Term(block, 2)], targets).left_out(weights, groups)
    for fold in range(internal.FOLDS):
        in_fold = folds == fold
        factor = np.sqrt(weights.sum() / weights[~in_fold].sum())
        expected = without(in_fold, factor)[in_fold]
        np.testing.assert_allclose(iterative[in_fold, 0], expected, atol=1e-3)


def test_a_span_is_scored_by_its_highest_forecast_and_is_positive_by_any_boundary():
    draw = np.random.default_rng(0)
    rows = pd.DataFrame({"span": draw.integers(40, size=120), "truth": draw.random(120) < 0.2})
    rows["forecast"] = (draw.random(120) + 0.3 * rows["truth"]).round(1)
    spans = Spans(*(rows[name].to_numpy() for name in ("span", "span", "truth")))
    highest = rows.groupby("span").max()
    expected = roc_auc_score(highest["truth"], highest["forecast"])
    assert spans.separation(rows["forecast"].to_numpy()).auroc == pytest.approx(expected)


@pytest.mark.parametrize(
    ("negatives", "per_group", "asked", "flagged", "promised"),
    [
        (299, 1, 0.01, 2, 0.01),
        (298, 1, 0.01, 1, 0.01),
        (19, 1, 0.01, 0, 0.05),
        (156, 4, 0.05, 4, 0.05),
        (156, 4, 0.01, 0, 0.025),
    ],
)
def test_the_threshold_counts_one_more_group_as_false_alarms(
    negatives, per_group, asked, flagged, promised
):
    spans = np.arange(negatives)
    scores = np.random.default_rng(0).random(negatives)
    alarm = Spans(spans, spans // per_group, np.zeros(negatives)).alarm(scores, asked)
    assert (scores > alarm.threshold).sum() == flagged
    assert (alarm.negatives, alarm.false_alarms) == (negatives, pytest.approx(promised))


def simulated(signal, responses=150, length=6, seed=0):
    """Return the features, and a problem that scores the last third of the responses."""
    draw = np.random.default_rng(seed)
    spans = np.repeat(np.arange(responses), length)
    places = np.tile(np.arange(length), responses)
    truths = (draw.random(responses) < 0.5)[spans]
    is_chosen = places == draw.integers(length, size=responses)[spans]
    features = draw.normal(size=(len(spans), 3))
    if signal == "everywhere":
        features[:, 0] += truths
    elif signal == "marked":
        features[:, 0] += 2.5 * (2 * truths - 1) * is_chosen
        features[:, 1] += 5 * is_chosen
    elif signal == "last":
        features[:, 0] += 8 * truths * (places == length - 1)
    problem = Problem(
        indices=np.arange(len(spans)),
        targets=truths[:, None].astype(float),
        weights=np.ones(len(spans)),
        groups=spans.astype(str),
        folds=np.where(spans >= 2 * responses / 3, 0, NEVER_SCORED),
        classes=2,
        monitoring=Monitoring(places=places, spans=spans, poolings=POOLINGS, false_alarms=0.1),
    )
    return features, problem


def fitted(features, problem):
    """Return the scored fold's results, and the forecast that would be saved."""
    fitter = FoldFitter(replace(problem, is_held_out=True), with_everything=True)
    blanks = [training.blank for training in fitter.training_sets]
    mixtures = fitter.extend("test", blanks, [lambda: whole_block(features)])
    return fitter.score(mixtures), fitter.probe(next(mixtures))


@pytest.mark.parametrize(
    ("signal", "winners"),
    [("everywhere", {"mean", "moving_average"}), ("marked", {"attention"}), ("last", {"last"})],
)
def test_the_pooling_that_suits_the_signal_is_chosen_and_saved(signal, winners):
    features, problem = simulated(signal)
    result, probe = fitted(features, problem)
    is_scored = problem.folds == 0
    assert probe.pooling.name in winners
    logits = (features @ probe.weights + probe.bias)[:, 0]
    relevance = None if probe.query is None else features @ probe.query[:-1] + probe.query[-1]
    pooled = probe.pooling.apply(logits, problem.monitoring.places, relevance)
    np.testing.assert_allclose(pooled[is_scored], result.monitors.logits[is_scored], atol=1e-4)


def test_a_folds_own_truths_change_neither_its_pooling_nor_its_threshold():
    features, problem = simulated("marked", responses=60)
    is_scored = problem.folds == 0
    flipped = np.where(is_scored[:, None], 1 - problem.targets, problem.targets)
    result, _ = fitted(features, problem)
    other, _ = fitted(features, replace(problem, targets=flipped))
    np.testing.assert_array_equal(result.monitors.logits, other.monitors.logits)
    np.testing.assert_array_equal(result.monitors.thresholds, other.monitors.thresholds)


def test_a_groups_truth_does_not_steer_the_attention_that_it_is_validated_with():
    features, problem = simulated("marked", responses=30)
    mixture = FoldFitter(problem, with_everything=True).training_sets[-1].blank
    block = whole_block(features)
    mixture = mixture.extended(block, mixture.screen(block))
    in_group = problem.groups == "0"
    flipped = np.where(in_group[:, None], 1 - problem.targets, problem.targets)
    relevance = [
        fit_query(replace(problem, targets=targets), mixture, problem.indices).left_out[in_group]
        for targets in (problem.targets, flipped)
    ]
    assert np.corrcoef(relevance)[0, 1] == pytest.approx(1, abs=1e-9)


def test_the_saved_threshold_keeps_its_rate_on_new_responses():
    features, fresh = simulated("everywhere", responses=2000, length=4, seed=99)
    is_negative = fresh.targets[::4, 0] == 0
    fresh_features = features[np.repeat(is_negative, 4)]
    places = np.tile(np.arange(4), is_negative.sum())
    rates = []
    for seed in range(20):
        features, problem = simulated("everywhere", responses=90, length=4, seed=seed)
        only_mean = replace(problem.monitoring, poolings=("mean",))
        _, probe = fitted(features, replace(problem, monitoring=only_mean))
        logits = probe.pooling.apply((fresh_features @ probe.weights + probe.bias)[:, 0], places)
        rates.append(np.mean(expit(logits).reshape(-1, 4).max(1) > probe.alarm.threshold))
    assert 0.05 < np.mean(rates) < 0.12


def layout(document, turn, start, end):
    return ResponseLayout(
        document=document,
        conversation=document.partition("~")[0],
        group="group",
        turn=turn,
        start=start,
        boundaries=np.array([start, start + 4]),
        end_of_units=end,
        end=end,
        finished=True,
        follows_reasoning=False,
        lacks_cut_unit=False,
        labels=[],
    )


def test_a_conversations_label_is_monitored_by_the_conversation_and_pooled_by_the_response():
    responses = [layout("a~t0", 0, 10, 20), layout("a~t1", 1, 35, 41), layout("b~t0", 0, 10, 16)]
    spans = AlarmSpans.of(responses, written_in_conversation(responses, ["a", "a", "b"]))
    assert (spans.monitored, list(spans.names)) == ("conversation", list("aaaabb"))
    assert spans.places.tolist() == [0, 1] * 3
    assert spans.tokens_left.tolist() == [31, 27, 6, 2, 6, 2]
    spans = AlarmSpans.of(responses, written_in_response(responses))
    assert (spans.monitored, spans.tokens_left.tolist()) == ("response", [10, 6, 6, 2, 6, 2])

    by_turn = [layout("x", 0, 10, 20), layout("y", 1, 35, 41)]
    spans = AlarmSpans.of(by_turn, written_in_conversation(by_turn, ["group", "group"]))
    assert set(spans.names) == {"group"}


@pytest.fixture(scope="module")
def labelled(tmp_path_factory):
    return labelled_store(tmp_path_factory.mktemp("labelled"), groups=24, units=3)


def test_every_reader_is_pooled_and_the_forecast_keeps_its_threshold(labelled, capsys):
    forecast = psc_maps.forecast(labelled, "hidden", "out", pooling="mean", **LIGHT)
    table = pd.read_parquet("out/forecasts.parquet")
    assert set(table["pooling"]) == {"mean"}
    assert (table["alarm_span"] == table["document"]).all()
    assert (table["tokens_left"] + table["written"]).nunique() == 1
    assert set(table.groupby(["reader", "fold"])["alarm_threshold"].nunique()) == {1}
    first, later = table.query("written == 0"), table.query("written > 0")
    assert (first["forecast"] == first["unpooled"]).all()
    is_changed = (later["forecast"] != later["unpooled"]).groupby(later["reader"]).any()
    assert is_changed[["activations", "words", "text", "both", "text+untrained"]].all()

    negatives = labelled.frame().query("not hidden")["group"].nunique()
    settings = internal.earlier_provenance(Path("out/forecasts.parquet")).settings
    assert (settings["monitored"], settings["graded"]) == ("response", False)
    assert settings["monitor"]["threshold"] == forecast.threshold
    assert forecast.header.false_alarms == pytest.approx(1 / (negatives + 1))
    assert f"highest score of {2 * negatives} negative responses" in capsys.readouterr().err

    streams = labelled.activations("mlp.1")[:3]
    expected = forecast.header.pooling.apply(logit(forecast.read(streams)), np.arange(3))
    assert forecast.follow(streams) == pytest.approx(expit(expected))


def test_a_forecast_from_before_thresholds_opens_and_is_given_one_when_run_again(labelled):
    forecast = psc_maps.forecast(labelled, "hidden", "out", **LIGHT)
    recorded = forecast.header.model_dump(exclude={"is_outcome", "pooling", "monitored", "alarm"})
    del recorded["settings"]["pooling"], recorded["settings"]["false_alarms"]
    replace(forecast, header=internal.ForecastHeader(**recorded), query=None).save(Path("out"))
    older = load_forecast("out")
    streams = labelled.activations("mlp.1")[:3]
    assert older.follow(streams) == older.read(streams)
    with pytest.raises(PscError, match="run `psc forecast` again"):
        older.require_threshold()
    again = psc_maps.forecast(labelled, "hidden", "out", **LIGHT)
    assert again.threshold == forecast.threshold
    np.testing.assert_array_equal(again.weights, older.weights)


@pytest.mark.parametrize(
    ("target", "settings", "message"),
    [
        ("size", {"false_alarms": 0.1}, "--false-alarms needs a target of two classes"),
        ("colour", {"pooling": "mean"}, "has 3. Choose one with --positive"),
        ("last", {"pooling": "mean"}, "one value for a whole response"),
        ("hidden", {"false_alarms": 5}, "less than 1"),
    ],
)
def test_settings_that_cannot_take_effect_are_refused(labelled, target, settings, message):
    with pytest.raises(PscError, match=message):
        read_question(FitForecast(labelled, target, "out", **settings))


def test_a_target_of_single_boundaries_gets_a_threshold_but_no_pooling(labelled):
    settings = FitForecast(labelled, "last", "out")
    assert read_question(settings).problem(settings).monitoring.poolings == ("last",)
