"""Forecasts on stores where the truth is planted."""

import json
import shutil
from types import SimpleNamespace

import numpy as np
import pytest
from scipy import sparse
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import Ridge
from sklearn.metrics import roc_auc_score
from sklearn.preprocessing import StandardScaler

import psc_eval
import psc_maps
from psc_core import Context, PscError, Reader, hookimpl, internal, load_forecast, plugins
from psc_eval.statistics.forecasts import compare_readers
from psc_maps.forecasts import tf_idf, words
from psc_maps.forecasts.tuning import Tuner
from psc_maps.ridge.path import ridge_path
from support.labelled import labelled_store

LIGHT = ("--no-context",)


@pytest.fixture(scope="module")
def labelled(tmp_path_factory):
    return labelled_store(tmp_path_factory.mktemp("labelled"))


def rows(sql, folder="out"):
    return psc_eval.query(f"{folder}/results.duckdb", sql).to_dict("records")


def results(metric, folder="out"):
    found = rows(f"FROM forecasts WHERE metric = '{metric}'", folder)
    assert len(found) == len({row["reader"] for row in found})
    return {row["reader"]: row for row in found}


def test_a_signal_in_the_activations_alone_is_credited_to_them(psc, labelled, tmp_path):
    other = labelled_store(tmp_path / "other", groups=140, model="other")
    ran = psc("forecast", labelled, "--target", "hidden", "-o", "out", "--against", other)
    first, second, third, *_ = ran.out.splitlines()
    assert first.startswith("Can hidden be forecast? Yes.")
    assert second.startswith("Do the activations beat the visible text? Yes.")
    assert third.startswith("Do they beat another model's? Yes.")
    assert "60 of 900 examples are not in" in ran.out
    found = results("auroc")
    assert found.keys() == {"activations", "words", "context", "position", "both", "against"}
    assert len({row["n"] for row in found.values()}) == 1
    assert {name for name, row in found.items() if row["above_chance"]} == {"activations", "both"}
    for reader, row in found.items():
        own = psc_eval.query(
            "out/results.duckdb", "FROM forecast_examples WHERE reader = ?", [reader]
        )
        assert row["value"] == pytest.approx(roc_auc_score(own["hidden"], own["forecast"]))
    [gain] = rows(
        "FROM forecast_gain WHERE (reader, other, metric) = ('activations', 'words', 'auroc')"
    )
    assert gain["difference"] == pytest.approx(
        found["activations"]["value"] - found["words"]["value"]
    )

    # The saved forecast is the one that was tested, and it is calibrated.
    forecast, test = load_forecast("out"), labelled.rows(split="test").to_pandas()
    read = forecast.read(labelled.read(test["shard"], test["row"], ["mlp.1"])[:, 0])
    stored = rows("FROM forecast_examples WHERE reader = 'activations'")
    by_example = dict(zip(test["example"], read, strict=True))
    assert forecast.header.site == "mlp.1"
    assert [by_example[r["example"]] for r in stored] == pytest.approx(
        [r["forecast"] for r in stored], abs=1e-5
    )
    assert np.mean(np.square(read - test["hidden"])) < 0.05


def test_a_label_in_the_prompt_is_read_by_words_and_not_credited_to_the_activations(psc, labelled):
    out = psc("forecast", labelled, "--target", "said", "-o", "out", *LIGHT).out
    assert "From the text, but not clearly from the activations." in out
    assert "No, the text does better." in out
    assert "gives no clear gain" in out
    assert results("auroc")["words"]["value"] == 1
    assert results("auroc")["words"]["ci_low"] < 1


def test_a_random_label_that_a_group_shares_is_not_forecast_above_chance(psc, labelled):
    out = psc("forecast", labelled, "--target", "coin", "-o", "out", *LIGHT).out
    assert out.startswith("Can coin be forecast? Not clearly.")
    assert not any(row["above_chance"] for row in results("auroc").values())


def test_intervals_on_random_labels_cover_chance_95_times_in_100(labelled):
    table, covered = labelled.rows(["example", "group", "split", "shard", "row"]).to_pandas(), []
    streams, splits = labelled.read(table["shard"], table["row"]), table["split"].to_numpy()
    for seed in range(100):
        coins = (
            1.0 * np.random.default_rng(seed).integers(2, size=150)[table["group"].factorize()[0]]
        )
        tuner = Tuner(splits, coins[splits == "train"], coins[splits == "validation"], 2)
        fit = tuner.fit("r", zip(labelled.sites, streams.swapaxes(0, 1), strict=True), int)
        held = table.assign(truth=coins, target="", reader="r", reads="", classes=2)[
            splits != "train"
        ]
        tested = held.assign(forecast=tuner.calibrated(fit).scores).query("split == 'test'")
        auroc = compare_readers(tested, "auroc").estimate("r")
        covered.append(auroc.ci_low <= 0.5 <= auroc.ci_high)
    assert 0.9 <= np.mean(covered) < 1


def test_numbers_and_several_classes_get_their_own_metrics(psc, labelled):
    psc("forecast", labelled, "--target", "size", "-o", "out", *LIGHT)
    assert results("r2")["activations"]["value"] > 0.85 > 0.1 > results("r2")["words"]["value"]
    assert results("spearman")["activations"]["above_chance"]
    psc("forecast", labelled, "--target", "colour", "-o", "classes", *LIGHT)
    found = results("accuracy", "classes")
    assert found["activations"]["value"] > 0.9
    assert (found["activations"]["above_chance"], found["words"]["above_chance"]) == (True, False)
    [value] = load_forecast("classes").read(np.eye(12, dtype="f")[[4]] * 5)
    assert max(value, key=value.get) == "red"
    assert sum(value.values()) == pytest.approx(1)


def test_test_labels_change_nothing_that_is_fitted(psc, labelled, tmp_path):
    documents = labelled.rows(["document", "split", "hidden"]).to_pylist()
    for name, flipped in (("true", ""), ("flipped", "test")):
        lines = {f"{r['document']},{r['hidden'] != (r['split'] == flipped)}\n" for r in documents}
        (tmp_path / f"{name}.csv").write_text("ID,Mine\n" + "".join(lines))
        psc("forecast", labelled, "--target", "Mine", "--labels", f"{name}.csv", "-o", name, *LIGHT)
    np.testing.assert_array_equal(load_forecast("true").weights, load_forecast("flipped").weights)
    for reader, row in results("auroc", "true").items():
        assert results("auroc", "flipped")[reader]["value"] == pytest.approx(1 - row["value"])


def test_a_held_out_topic_is_the_whole_test_and_missing_labels_are_counted(psc, labelled, tmp_path):
    groups = labelled.rows(["group", "hidden"]).to_pandas().drop_duplicates()[10:]
    lines = [{"group": group, "mine": int(value)} for group, value in groups.to_numpy()]
    lines.append({"group": "nobody", "mine": 1})
    (tmp_path / "l.jsonl").write_text("\n".join(map(json.dumps, lines)))
    flags = "--labels", "l.jsonl", "--hold-out", "topic=b", *LIGHT
    out = psc("forecast", labelled, "--target", "mine", "-o", "out", *flags).out
    assert "60 of 900 examples have a missing label" in out
    assert "1 of the 141 rows of l.jsonl match" in out
    assert rows("SELECT topic, count(DISTINCT example) n FROM forecast_examples GROUP BY 1") == [
        {"topic": "b", "n": 70 * 6}
    ]


@pytest.mark.parametrize(
    ("table", "flags", "message"),
    [
        ("id,x\nq,1\nr,0", (), "None of the 2 rows"),
        ("id,x\ng0-1,1\ng0-2,1", (), "12 are '1', and 888 are missing"),
        ("id,x\ng0-1,1\ng0-2,0", (), "Too few groups"),
        ("id,x\ng0-1,1\ng0-1,0", (), "row 2: the id 'g0-1' has other labels above"),
        ("id,y\ng0-1,1", (), "label 'x'"),
        (
            "id,x\ng0-1,1\ng0-2,0",
            ("--hold-out", "topic=a", "--hold-out", "topic=c"),
            "topic=c matches none of the 900",
        ),
    ],
)
def test_unusable_labels_are_refused_with_their_counts(
    psc, labelled, tmp_path, table, flags, message
):
    (tmp_path / "l.csv").write_text(table)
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
    shutil.copytree(labelled.path, tmp_path / "mine")
    assert "is not a forecast" in psc(*command, "-o", "mine", fails=True).err


class Opening(Reader):
    reads = ("context",)

    def __init__(self, pry: bool = False):
        self.pry = pry

    def features(self, examples):
        if self.pry:
            examples.activations("mlp.1")
        yield "first", np.array([[one.text.startswith("Sing")] for one in examples.contexts()])


class Plugin:
    @hookimpl
    def register_readers(self, register):
        register("opening", "For tests.", Opening)


def test_a_plugins_reader_counts_as_a_control_and_gets_only_what_it_declares(labelled, tmp_path):
    plugins().add("tests", Plugin())
    psc_maps.forecast(labelled, "said", tmp_path / "a", readers=["opening"], no_context=True)
    assert results("auroc", tmp_path / "a")["opening"]["value"] == 1
    with pytest.raises(PscError, match="not in its `reads`"):
        psc_maps.forecast(
            labelled,
            "said",
            tmp_path / "b",
            readers=["opening"],
            no_context=True,
            options={"pry": 1},
        )


@pytest.mark.parametrize("width", [5, 80])
def test_ridge_on_dense_and_sparse_features_agrees_with_scikit_learn(width):
    generator = np.random.default_rng(0)
    x, y = generator.normal(3, 2, (60, width)).astype("f"), generator.normal(1, 1, (45, 2))
    training = np.arange(60) % 4 > 0
    scaled = StandardScaler().fit(x[training]).transform(x)
    for one in list(ridge_path(x, y, training))[4:10]:
        expected = Ridge(one.penalty * width).fit(scaled[training], y).predict(scaled[~training])
        np.testing.assert_allclose(one.scores, expected, atol=1e-4)
        np.testing.assert_allclose(x[~training] @ one.weights + one.bias, expected, atol=1e-4)
    *_, weakest = ridge_path(sparse.csr_array(x[:, :5]), y, training)
    expected = Ridge(1e-3).fit(x[training, :5], y).predict(x[~training, :5])
    np.testing.assert_allclose(weakest.scores, expected, atol=2e-3)


def test_running_sums_give_the_tf_idf_of_each_whole_text():
    pieces = ["a b a ", "c a ", "d d b ", "b c ", "c c e ", "a d ", "e e f ", "a "]
    starts, training = np.isin(range(8), [0, 3, 5, 6]), np.arange(8) < 6
    whole = []
    for piece, start in zip(pieces, starts, strict=True):
        whole.append(piece if start else whole[-1] + piece)
    reference = TfidfVectorizer(analyzer=str.split, sublinear_tf=True, min_df=2)
    expected = reference.fit([whole[2], whole[4], whole[5]]).transform(whole).toarray()
    matrix = tf_idf.running_tf_idf(tf_idf.count_terms(iter(pieces), str.split), starts, training)
    products = matrix @ (matrix.T @ np.eye(8))
    np.testing.assert_allclose(products, expected @ expected.T, atol=1e-9)
    assert internal.words_of("潮 365") == words.terms("潮 365")[:2]
    assert "#000" in words.terms("潮 365")


def test_calibration_never_reverses_a_readers_ranking():
    truths, splits = np.arange(30) % 2.0, np.repeat(["train", "validation", "test"], 10)
    tuner = Tuner(splits, truths[:10], 1 - truths[10:20], 2)
    fit = tuner.fit("r", [("", truths[:, None])], int)
    assert roc_auc_score(truths[20:], tuner.calibrated(fit).scores[10:]) == 1


def test_words_can_tell_texts_apart_by_their_case_and_their_last_space():
    def contexts():
        return (Context([1], "p", "x", text) for text in ["Stop. ", "STOP. ", "Stop.\t"] * 4)

    examples = SimpleNamespace(contexts=contexts, training=np.ones(12, bool))
    [(_, matrix)] = words.Words().features(examples)
    assert np.linalg.matrix_rank(matrix @ np.eye(matrix.shape[1])) == 3
