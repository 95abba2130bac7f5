"""Forecasts of how rollouts are distributed, on stores where those distributions are planted."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, softmax
from sklearn.linear_model import LogisticRegression

import psc_eval
import psc_maps
from psc_core import PscError, internal, load_forecast
from psc_maps.forecasts.futures.classes import OWN_ANSWER, choose_classes
from psc_maps.forecasts.futures.question import read_futures_question
from psc_maps.forecasts.settings import FitForecast
from psc_maps.readers.calibration import calibrate
from support.labelled import labelled_store
from support.stored_futures import futures_of_store

LIGHT = "--no-context", "--no-weights", "--against", "none"


@pytest.fixture(scope="module")
def labelled(tmp_path_factory):
    return labelled_store(tmp_path_factory.mktemp("labelled"), groups=60, samples=1, units=2)


def chance_of_true(example):
    """It follows from a label that is in the activations alone."""
    return expit(1.5 * example.labels["size"])


def draws(samples=20, unfinished=0.0):
    def draw(example, generator):
        chance = chance_of_true(example)
        chances = [(1 - unfinished) * (1 - chance), (1 - unfinished) * chance, unfinished]
        return generator.choice(["false", "true", "unfinished"], samples, p=chances)

    return draw


def header():
    return internal.earlier_provenance(Path("out/forecasts.parquet"))


def errors_by_reader(store):
    """Return each reader's mean distance from the true probability of `true`."""
    chances = {
        example.id: chance_of_true(example)
        for shard in store.shards
        for example in store.examples(shard)
    }
    table = pd.read_parquet("out/forecasts.parquet")
    column = header().settings["classes"].index("true")
    forecasts = np.stack(table["class_probabilities"])[:, column]
    errors = (forecasts - table["example"].map(chances)).abs()
    return errors.groupby(table["reader"]).mean()


def test_the_activations_learn_a_distribution_that_the_text_does_not_hold(psc, labelled):
    futures = futures_of_store("futures", labelled, draws(unfinished=0.01))
    ran = psc("forecast", labelled, "--futures", futures.path, "-o", "out", *LIGHT)
    errors = errors_by_reader(labelled)
    assert errors["activations"] < 0.1 < 0.18 < errors["text"]
    assert header().settings["class_outcomes"] == [["false", "unfinished"], ["true"]]
    assert "The class 'not true' holds 'false'" in ran.err
    assert "'unfinished' 1." in ran.err
    assert "not compared with `entropy`" in ran.err
    of_rollouts = "When does the model settle"
    assert of_rollouts not in ran.out
    assert of_rollouts in Path("out/report.html").read_text()

    table = pd.read_parquet("out/forecasts.parquet").query("reader == 'both'").set_index("example")
    rollouts = pd.read_parquet(futures.rollouts_file)
    trues = (rollouts["outcome"] == "true").groupby(rollouts["example"]).sum()[table.index]
    assert np.stack(table["class_counts"]).tolist() == [[20 - n, n] for n in trues]
    np.testing.assert_allclose(table["truth"], trues / 20)
    counted = psc_eval.query("out/results.duckdb", "SELECT count(*) AS n FROM rollouts")
    assert counted["n"][0] == len(rollouts)

    saved = np.array(load_forecast("out").read(labelled.activations("mlp.1")))
    assert np.abs(saved - expit(1.5 * labelled.frame()["size"])).mean() < 0.1

    futures_of_store("futures", labelled, draws(samples=21, unfinished=0.01))
    again = psc("forecast", labelled, "--futures", futures.path, "-o", "out", *LIGHT, fails=True)
    assert "was made with other settings: futures was" in again.err


def test_stopping_early_where_the_rollouts_agree_does_not_make_the_forecast_overconfident(
    tmp_path, monkeypatch
):
    def draw(example, generator):
        chance = 0.8 if example.labels["hidden"] else 0.2
        outcomes = generator.choice(["false", "true"], 40, p=[1 - chance, chance])
        return outcomes[:2] if outcomes[0] == outcomes[1] else outcomes

    monkeypatch.chdir(tmp_path)
    store = labelled_store(tmp_path / "store", groups=100, samples=1, units=6)
    futures = futures_of_store("futures", store, draw)
    options = {"no_context": True, "no_weights": True, "against": "none", "folds": 2}
    psc_maps.forecast(store, futures=futures, output="out", **options)
    table = pd.read_parquet("out/forecasts.parquet").query("reader == 'activations'")
    assert set(np.stack(table["first_counts"]).sum(1)) == {2}
    chances = np.where(table["hidden"], 0.8, 0.2)
    slope_of_shares, _ = np.polyfit(chances, table["truth"], 1)
    assert slope_of_shares > 1.2
    slope_of_calibration, _ = np.polyfit(table["forecast"], chances, 1)
    assert slope_of_calibration == pytest.approx(1, abs=0.1)


def test_a_common_third_outcome_is_a_class_unless_a_positive_one_is_named(psc, labelled):
    futures = futures_of_store("futures", labelled, draws(unfinished=0.1))
    psc("forecast", labelled, "--futures", futures.path, "-o", "out", *LIGHT)
    assert header().settings["classes"] == ["false", "true", "unfinished"]
    table = pd.read_parquet("out/forecasts.parquet").query("reader == 'activations'")
    assert np.stack(table["class_probabilities"])[:, 2].mean() == pytest.approx(0.1, abs=0.02)
    settings = FitForecast(labelled, output="other", futures=futures, positive="Unfinished")
    assert read_futures_question(settings).classes == ["not unfinished", "unfinished"]


def test_the_calibration_of_shares_agrees_with_a_logistic_regression_on_the_rollouts():
    generator = np.random.default_rng(0)
    scores = generator.normal(0.5, 0.2, (3000, 1))
    shares = generator.binomial(5, expit(6 * scores - 3)) / 5
    expected = LogisticRegression(C=1e9, tol=1e-8).fit(
        np.vstack([scores, scores]), np.repeat([0, 1], 3000), np.append(1 - shares, shares)
    )
    slope, offset = calibrate(scores, shares, np.ones(3000), 2)
    np.testing.assert_allclose(
        slope * scores[:, 0] + offset, expected.decision_function(scores), atol=0.05
    )


def test_a_rare_class_takes_no_probability_from_the_others():
    chances = np.random.default_rng(0).uniform(0.2, 0.8, 2000)
    shares = np.column_stack([0.99 * chances, 0.99 * (1 - chances), np.full(2000, 0.01)])
    slope, offsets = calibrate(shares, shares, np.ones(2000), 3)
    np.testing.assert_allclose(softmax(slope * shares + offsets, axis=1), shares, atol=0.02)


@pytest.mark.parametrize(
    ("outcomes", "classes"),
    [
        (lambda group: ["false"] * 49 + ["true"], ["false", "true"]),
        (lambda group: ["true", "unfinished"], ["unfinished", "true"]),
        (lambda group: [*"ABC" * 20, "7", "unfinished"], ["A", "B", "C", "other"]),
        (lambda group: [*"ABC" * 20, "unfinished"], ["A", "B", "C", "unfinished"]),
        (lambda group: [f"{group}", f"{group}0", "unfinished"], ["another answer", OWN_ANSWER]),
        (lambda group: [f"{group}"] + ["unfinished"] * 9, ["another answer", OWN_ANSWER]),
    ],
)
def test_outcomes_are_classes_only_if_the_problems_share_them(outcomes, classes):
    rows = [(group, group, name, name) for group in range(1, 9) for name in outcomes(group)]
    rollouts = pd.DataFrame(rows, columns=["example", "group", "outcome", "actual"])
    assert choose_classes("answer", rollouts, None).names == classes


def test_only_a_few_resampled_documents_are_read_by_the_opponents(psc, tmp_path):
    store = labelled_store(tmp_path / "store", groups=40, samples=1, units=2)
    documents = {f"g0-{number}~0" for number in range(12)}
    futures = futures_of_store("futures", store, draws(), documents)
    psc("forecast", store, "--futures", futures.path, "-o", "out", "--no-weights")
    table = pd.read_parquet("out/forecasts.parquet")
    assert set(table["document"]) == documents
    assert {"context", "text+untrained", "text+peer"} < set(table["reader"])
    for opponent in store.path.glob("opponents/*"):
        read = pd.concat(map(pd.read_parquet, opponent.glob("*.parquet")))
        assert set(read["document"]) == documents


def test_rollouts_that_cannot_serve_are_refused_before_anything_is_written(labelled, tmp_path):
    def refusal(draw=None, options=None, **recorded):
        futures = futures_of_store(tmp_path / "futures", labelled, draw or draws(), **recorded)
        with pytest.raises(PscError) as raised:
            psc_maps.forecast(labelled, output=tmp_path / "out", futures=futures, **options or {})
        assert not any((tmp_path / "out").glob("[!.]*"))
        return str(raised.value)

    assert "are not of" in refusal(store="another")
    assert "psc eval --futures" in refusal(outcome="next")
    assert "have the outcome 'true', so there is" in refusal(lambda *_: ["true", "true"])
    assert "leave --target out" in refusal(options={"target": "hidden"})
    assert "--horizon cannot take effect with" in refusal(options={"horizon": 9})
    assert "Unknown outcome of" in refusal(options={"positive": "maybe"})
    with pytest.raises(PscError, match="holds no finished rollouts"):
        psc_maps.forecast(labelled, output=tmp_path / "out", futures=tmp_path / "absent")
    with pytest.raises(PscError, match="Say what to forecast"):
        psc_maps.forecast(labelled, output=tmp_path / "out")
    with pytest.raises(PscError, match="output is needed"):
        psc_maps.forecast(labelled, "hidden")
