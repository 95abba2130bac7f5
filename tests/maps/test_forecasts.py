"""Forecasts on stores where the truth is planted."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import Ridge
from sklearn.metrics import roc_auc_score
from sklearn.preprocessing import StandardScaler

import psc_eval
import psc_maps
from psc_core import PscError, Reader, hookimpl, internal, load_forecast, plugins
from psc_maps.forecasts import splitting
from psc_maps.forecasts.question import read_question
from psc_maps.forecasts.settings import FitForecast
from support.labelled import labelled_store

LIGHT = "--no-context", "--against", "none"
LIGHT_OPTIONS = {"no_context": True, "against": "none"}


@pytest.fixture(scope="module")
def labelled(tmp_path_factory):
    return labelled_store(tmp_path_factory.mktemp("labelled"), groups=80, units=2)


def rows(sql, folder="out"):
    return psc_eval.query(f"{folder}/results.duckdb", sql).to_dict("records")


def table(folder="out"):
    return pd.read_parquet(f"{folder}/forecasts.parquet")


def header(folder="out"):
    return internal.earlier_provenance(Path(folder, "forecasts.parquet"))


def verdicts(folder="out"):
    return {row["question"]: row["verdict"] for row in rows("FROM findings", folder)}


def aurocs(folder="out"):
    """Return each reader's mean AUROC within the folds, at the first boundaries."""
    first = table(folder).query("written == 0")
    by_fold = first.groupby(["reader", "fold"])[["truth", "forecast"]]
    values = by_fold.apply(lambda fold: roc_auc_score(fold["truth"], fold["forecast"]))
    return values.groupby("reader").mean().to_dict()


def test_a_signal_in_the_activations_alone_is_credited_to_them(psc, labelled, tmp_path):
    other = labelled_store(tmp_path / "other", groups=75, units=2, model="other")
    ran = psc("forecast", labelled, "--target", "hidden", "-o", "out", "--against", other)
    assert verdicts() == dict.fromkeys(["readable", "beyond_text", "beyond_peer"], "yes")
    assert "20 of 320 examples are not in the peer's store" in ran.out
    scores = aurocs()
    assert scores.keys() == {
        *("activations", "words", "context", "position", "against"),
        *("text", "both", "text+untrained", "text+peer"),
    }
    assert {reader for reader, auroc in scores.items() if auroc > 0.75} == {"activations", "both"}
    forecasts = table()
    assert set(forecasts.groupby("reader").size()) == {300}
    assert set(forecasts.groupby("fold")["group"].nunique()) == {15}
    assert set(forecasts.groupby("group")["fold"].nunique()) == {1}
    assert set(forecasts["written"]) == {0, 7}
    methods = header().methods
    assert {name for name, method in methods.items() if method.model} == {
        "against",
        "text+untrained",
        "text+peer",
    }
    assert methods["text+untrained"].controls.name == methods["text+peer"].controls.name == "both"


def test_the_saved_forecast_is_a_calibrated_ridge_on_every_example(psc, labelled):
    psc("forecast", labelled, "--target", "hidden", "-o", "out", *LIGHT)
    forecast = load_forecast("out")
    assert forecast.header.site == "mlp.1"
    streams, truths = labelled.activations("mlp.1"), labelled.frame()["hidden"].astype(float)
    read = np.array(forecast.read(streams))
    assert np.mean(np.square(read - truths)) < 0.05
    tuning = pd.read_parquet("out/tuning.parquet")
    [penalty] = tuning.query("reader == 'activations' and chosen")["penalty"]
    scaled = StandardScaler().fit_transform(streams)
    expected = Ridge(penalty * 12).fit(scaled, truths).predict(scaled)
    logits = (streams @ forecast.weights)[:, 0]
    assert np.corrcoef(logits, expected)[0, 1] == pytest.approx(1, abs=1e-6)


def test_a_label_in_the_prompt_is_read_by_the_text_and_not_credited_to_the_activations(
    psc, labelled
):
    psc("forecast", labelled, "--target", "said", "-o", "out", *LIGHT)
    scores = aurocs()
    assert scores["words"] == scores["text"] == scores["both"] == 1
    assert "yes" not in verdicts().values()


def test_a_random_label_that_a_group_shares_is_not_forecast_above_chance(psc, labelled):
    psc("forecast", labelled, "--target", "coin", "-o", "out", "--within", "Topic", *LIGHT)
    assert "yes" not in verdicts().values()
    settings = header().settings
    assert (settings["folds"], settings["within"], settings["whole_response"]) == (5, "topic", True)
    assert settings["withheld"].keys() == {"beyond_peer"}


def test_numbers_and_several_classes_are_forecast(psc, labelled):
    psc("forecast", labelled, "--target", "size", "-o", "out", *LIGHT)
    forecasts = table()
    errors = np.square(forecasts["forecast"] - forecasts["truth"]).groupby(forecasts["reader"])
    unexplained = errors.mean() / forecasts["truth"].var()
    assert unexplained["activations"] < 0.15 < 0.9 < unexplained["text"]
    psc("forecast", labelled, "--target", "colour", "-o", "classes", *LIGHT)
    forecasts = table("classes")
    is_right = forecasts["forecast_class"] == forecasts["true_class"]
    accuracy = is_right.groupby(forecasts["reader"]).mean()
    assert accuracy["activations"] > 0.9 > 0.6 > accuracy["text"]
    [value] = load_forecast("classes").read(np.eye(12, dtype="f")[[4]] * 5)
    assert max(value, key=value.get) == "red"
    assert sum(value.values()) == pytest.approx(1)


@pytest.mark.parametrize("flags", [(), ("--folds", "1"), ("--hold-out", "topic=b")])
def test_the_labels_of_a_fold_change_none_of_its_forecasts(psc, labelled, flags):
    examples = labelled.frame()

    def forecast(name, flipped_groups):
        labels = examples["hidden"] != examples["group"].isin(flipped_groups)
        pd.DataFrame({"group": examples["group"], "Mine": labels}).to_csv(
            f"{name}.csv", index=False
        )
        given = "--target", "Mine", "--labels", f"{name}.csv", *LIGHT, *flags
        psc("forecast", labelled, "-o", name, *given)
        return table(name).fillna({"fold": 0}).query("fold == 0")

    before = forecast("true", [])
    after = forecast("flipped", before["group"])
    assert (before["truth"] != after["truth"]).all()
    assert before["forecast"].tolist() == after["forecast"].tolist()
    is_same = np.array_equal(load_forecast("true").weights, load_forecast("flipped").weights)
    assert is_same == ("--hold-out" in flags)
    if "--folds" in flags:
        assert set(before["example"]) == set(labelled.frame(split="test")["example"])
        assert table("true")["fold"].isna().all()


def test_a_leak_withholds_every_verdict(psc, labelled, monkeypatch):
    monkeypatch.setattr(internal, "find_leak", lambda store: "A prompt stands in two groups.")
    psc("forecast", labelled, "--target", "hidden", "-o", "out", *LIGHT)
    assert set(verdicts().values()) == {"withheld"}
    assert all("two groups" in row["reason"] for row in rows("FROM findings"))


def test_a_peer_that_lacks_the_cut_units_withholds_the_verdict(tmp_path):
    store = labelled_store(tmp_path / "store", groups=12, cut_off=True)
    question = read_question(FitForecast(store, "hidden", "out"))
    is_cut = question.store.rows(["cut_unit"])["cut_unit"].to_numpy()
    indices = np.where(is_cut, -1, np.arange(len(is_cut)))
    peer = internal.Opponent(name="peer", parameters=None, store=store, indices=indices)
    shared = question.shared_with(
        internal.Opponents(visible=question.store, by_role={"peer": peer})
    )
    assert not question.withheld
    assert "Capture that store again" in shared.withheld["all"]


def test_an_old_peer_that_lacks_the_units_beyond_its_context_withholds_the_verdict(tmp_path):
    store = labelled_store(tmp_path / "store", groups=12)
    question = read_question(FitForecast(store, "hidden", "out"))
    indices = np.array([-1, *question.indices[1:]])
    peer = internal.Opponent(name="peer", parameters=None, store=store, indices=indices)
    opponents = internal.Opponents(visible=question.store, by_role={"peer": peer})
    assert not question.shared_with(opponents).withheld
    store.manifest.counts["too_long"] = 1
    assert "Capture that store again" in question.shared_with(opponents).withheld["all"]


def test_the_first_boundaries_carry_half_of_the_weight_for_a_whole_response(tmp_path):
    store = labelled_store(tmp_path / "store", groups=12, units=5)
    settings = FitForecast(store, "hidden", "out")
    question = read_question(settings)
    weights = question.problem(settings).weights
    assert weights[question.written == 0].sum() == pytest.approx(weights.sum() / 2)
    settings = FitForecast(store, "last", "out")
    assert np.ptp(read_question(settings).problem(settings).weights) == 0


def test_a_large_store_gets_a_single_split_unless_folds_are_asked_for(labelled, monkeypatch):
    monkeypatch.setattr(splitting, "MAX_CROSS_VALIDATED", 300)
    settings = FitForecast(labelled, "hidden", "out")
    question = read_question(settings)
    assert question.splitting.count == 1
    assert "gets a single split" in " ".join(question.remarks)
    assert read_question(replace(settings, folds=5)).splitting.count == 5


def test_ten_groups_are_enough(psc, tmp_path):
    store = labelled_store(tmp_path / "store", groups=10, samples=1, units=1)
    psc("forecast", store, "--target", "size", "-o", "out", *LIGHT)
    assert table()["forecast"].notna().all()
    assert "yes" not in verdicts().values()


def test_a_held_out_topic_is_the_whole_test_and_missing_labels_are_counted(psc, labelled, tmp_path):
    groups = labelled.rows(["group", "hidden"]).to_pandas().drop_duplicates()[10:]
    lines = [{"group": group, "mine": int(value)} for group, value in groups.to_numpy()]
    lines.append({"group": "nobody", "mine": 1})
    (tmp_path / "l.jsonl").write_text("\n".join(map(json.dumps, lines)))
    flags = "--labels", "l.jsonl", "--hold-out", "topic=b", *LIGHT
    out = psc("forecast", labelled, "--target", "mine", "-o", "out", *flags).out
    assert "40 of 320 examples have a missing label" in out
    assert "1 of the 71 rows of l.jsonl match" in out
    assert rows("SELECT topic, count(DISTINCT example) n FROM forecast_examples GROUP BY 1") == [
        {"topic": "b", "n": 35 * 4}
    ]


@pytest.mark.parametrize(
    ("labels", "flags", "message"),
    [
        ("id,x\nq,1\nr,0", (), "None of the 2 rows"),
        ("id,x\ng0-1,1\ng0-2,1", (), "8 are '1', and 312 are missing"),
        ("id,x\ng0-1,1\ng0-2,0", (), "Too few groups"),
        ("id,x\ng0-1,1\ng0-1,0", (), "row 2: the id 'g0-1' has other labels above"),
        ("id,y\ng0-1,1", (), "label 'x'"),
        ("id,x\ng0-1,1", ("--within", "topik"), "label 'topik'"),
        ("id,x\ng0-1,1", ("--within", "x"), "--within x names the target"),
        pytest.param(
            "id,x\n" + "".join(f"g0-{number},{number == 0}\n" for number in range(20)),
            (),
            "The groups with 'true' are 1, in 1 fold.",
            id="a class in one group",
        ),
        (
            "id,x\ng0-1,1\ng0-2,0",
            ("--hold-out", "topic=a", "--hold-out", "topic=c"),
            "topic=c matches none of the 320",
        ),
    ],
)
def test_unusable_labels_are_refused_with_their_counts(
    psc, labelled, tmp_path, labels, flags, message
):
    (tmp_path / "l.csv").write_text(labels)
    given = "--target", "x", "--labels", "l.csv", "-o", "out", *LIGHT, *flags
    assert message in psc("forecast", labelled, *given, fails=True).err


def test_a_forecast_is_kept_mended_or_refused_when_it_is_run_again(psc, labelled, tmp_path):
    command = "forecast", labelled, "--target", "hidden", "-o", "out", *LIGHT
    first = psc(*command)
    assert (again := psc(*command)).out == first.out
    assert "Forecasting" not in again.err
    (tmp_path / "out/tuning.parquet").unlink()
    (tmp_path / "out/results.duckdb").unlink()
    assert psc(*command).out == first.out
    assert not list((tmp_path / "out").glob(".*"))
    assert "target was hidden, now coin" in psc(*command, "--target", "coin", fails=True).err
    earlier = load_forecast("out")
    for setting in ("folds", "opponents"):  # An earlier release did not record these.
        del earlier.header.settings[setting]
    earlier.save(tmp_path / "out")
    assert "folds was None, now 5" in psc(*command, fails=True).err
    shutil.copytree(labelled.path, tmp_path / "mine")
    assert "is not a forecast" in psc(*command, "-o", "mine", fails=True).err


def test_a_forecast_that_lacked_an_opponent_is_fitted_again_once_it_can_be_had(
    psc, labelled, monkeypatch
):
    command = "forecast", labelled, "--target", "hidden", "-o", "out", "--no-context"
    open_opponents = internal.open_opponents

    def without_peer(store, against, hide, spec):
        return open_opponents(store, "none", hide, spec)

    with monkeypatch.context() as patch:
        patch.setattr(internal, "open_opponents", without_peer)
        psc(*command)
    assert verdicts()["beyond_peer"] == "withheld"
    psc(*command)
    assert verdicts()["beyond_peer"] == "yes"


class Opening(Reader):
    reads = ("context",)

    def __init__(self, pry: bool = False):
        self.pry = pry

    def features(self, examples):
        if self.pry:
            examples.activations("mlp.1")
        yield "first", np.array([[one.text.startswith("Sing")] for one in examples.contexts()])


class Joined(Reader):
    reads = ("activations", "context")

    def features(self, examples):
        signs = np.array(
            [[1 if one.text.startswith("Sing") else -1] for one in examples.contexts()]
        )
        for site in examples.sites:
            yield site, np.hstack([examples.activations(site), signs])


class Plugin:
    @hookimpl
    def register_readers(self, register):
        register("opening", "For tests.", Opening)
        register("joined", "For tests.", Joined)


@pytest.fixture(scope="module")
def plugin():
    plugins().add("tests", Plugin())


@pytest.mark.usefixtures("plugin")
def test_a_plugins_reader_is_fitted_like_the_others_and_gets_only_what_it_declares(
    labelled, tmp_path
):
    folder = tmp_path / "a"
    psc_maps.forecast(labelled, "said", folder, readers=["opening", "joined"], **LIGHT_OPTIONS)
    assert aurocs(folder)["opening"] == aurocs(folder)["joined"] == 1
    methods = header(folder).methods
    assert (methods["opening"].role, methods["joined"].role) == ("text", "joint")
    prying = {"readers": ["opening"], "options": {"pry": 1}, **LIGHT_OPTIONS}
    with pytest.raises(PscError, match="not in its `reads`"):
        psc_maps.forecast(labelled, "said", tmp_path / "b", **prying)


@pytest.mark.usefixtures("plugin")
def test_readers_get_their_text_from_the_visible_store_alone(labelled, tmp_path, monkeypatch):
    other_text = labelled_store(tmp_path / "visible", groups=80, units=2, seed=1)
    opponents = internal.Opponents(visible=other_text, by_role={})
    monkeypatch.setattr(internal, "open_opponents", lambda *arguments: opponents)
    folder = tmp_path / "out"
    psc_maps.forecast(labelled, "said", folder, readers=["opening", "joined"], against="none")
    assert max(aurocs(folder).values()) < 0.75
