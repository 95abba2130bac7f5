"""Labels as people type them, under any name, and their check before the long work."""

import json
import math

import pyarrow as pa
import pytest

import psc_eval
import psc_maps
from psc_core import PscError, internal, load_forecast, read_corpus
from psc_maps import Steering
from psc_maps.forecasts.classes import encode
from psc_maps.forecasts.settings import FitForecast
from psc_maps.stages.forecast import ForecastPlan
from support.labelled import labelled_store

pytestmark = pytest.mark.usefixtures("few_seeds")


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    return labelled_store(tmp_path_factory.mktemp("labelled"), groups=40, samples=1, units=1)


def write_labels(store, path, columns):
    """A labels file in which each column cycles through its values."""
    documents = store.rows(["document"])["document"].to_pylist()
    lines = [",".join(["id", *columns])]
    for number, document in enumerate(documents):
        cells = [values[number % len(values)] for values in columns.values()]
        lines.append(",".join([document, *cells]))
    path.write_text("\n".join(lines), encoding="utf-8")
    return path


def read(values, read_as=None, positive=None):
    truths = encode("x", values, read_as, positive)
    return [None if math.isnan(value) else value for value in truths.values], truths.classes


@pytest.mark.parametrize(
    ("values", "truths", "classes"),
    [
        (["yes", "Yes", " YES\u00a0", "no"], [1, 1, 1, 0], ["no", "yes"]),
        (["Art", "art", "Art", "Law"], [0, 0, 0, 1], ["Art", "Law"]),
        ([1, 1.0, "1.00", True, "TRUE", "-0.0"], [1, 1, 1, 1, 1, 0], ["false", "true"]),
        ([1.0, 0.0, None, math.nan], [1, 0, None, None], ["0", "1"]),
        (["refuse\u0301", "REFUS\u00c9", "ok"], [1, 1, 0], ["ok", "refus\u00e9"]),
        (["not  sure", "\ufeffnot sure", "ok"], [0, 0, 1], ["not sure", "ok"]),
        (["can't", "can\u2019t", "can't", "ok"], [0, 0, 0, 1], ["can't", "ok"]),
        (["2.5", "2.50", "3"], [0, 0, 1], ["2.5", "3"]),
        (["TRUE", "NA", "false", "None"], [1, None, 0, None], ["false", "true"]),
        (["yes", "N/A", "no", "none"], [1, None, 0, None], ["no", "yes"]),
        (["comply", "NA", "refuse"], [0, None, 1], ["comply", "refuse"]),
        (["1.10", "NaN", "1.1", "3", "4"], [1.1, None, 1.1, 3, 4], []),
    ],
)
def test_spellings_of_one_value_are_one_class(values, truths, classes):
    assert read(values) == (truths, classes)


@pytest.mark.parametrize(
    "values",
    [
        ["EU", "NA"],
        ["mild", "None"],
        ["K", "Na"],
        ["007", "7"],
        ["3.1", "3.10"],
        ["resume", "r\u00e9sum\u00e9"],
        ["x2", "x\u00b2"],
        [2**60, 2**60 + 1],
    ],
)
def test_different_label_values_stay_different_classes(values):
    assert read(values) == ([0, 1], [str(value) for value in values])


def test_as_classes_keeps_na_among_words_and_not_among_numbers():
    assert read([10, 2, "NA", 1], "classes") == ([2, 1, None, 0], ["1", "2", "10"])
    assert read(["good", "N/A"], "classes") == ([0, 1], ["good", "N/A"])


def test_the_positive_class_may_be_spelt_in_any_way():
    assert read(["a", "b ", "c"], positive="B") == ([0, 1, 0], ["not b", "b"])
    assert read(["1.0", "1", "NA", "0"], positive="true") == ([1, 1, None, 0], ["0", "1"])


@pytest.mark.parametrize("values", [["1,5", "2,5", "3"], ["1", "2", "3", "oops"], [[1], [2]]])
def test_values_that_are_neither_classes_nor_numbers_are_refused(values):
    with pytest.raises(PscError):
        read(values)


def test_a_missing_word_leaves_a_column_of_numbers_numeric_and_words_as_written(tmp_path):
    (tmp_path / "a.csv").write_text(
        "prompt,completion,n,ok,region\na,b,NA,true,NA\nc,d,2,N/A,eu\ne,f,1.5, ,EU\n"
    )
    labels = [list(document.labels.values()) for document in read_corpus(tmp_path / "a.csv")]
    assert labels == [[None, True, "NA"], [2, None, "eu"], [1.5, None, "EU"]]
    assert internal.Corpus(tmp_path / "a.csv").labels.schema.field("n").type == pa.float64()


def test_the_printed_classes_are_those_that_filters_and_sql_see(psc, store, tmp_path):
    columns = {"ok": ["yes", "no", "Yes", "NO", "yes"], "area": ["Art", "law", "art", "law"]}
    labels = write_labels(store, tmp_path / "l.csv", columns)
    flags = "--labels", labels, "--hold-out", "Area=ART", "--no-context"
    ran = psc("forecast", store, "--target", "ok", "-o", "out", *flags)
    listing = "'no' 16 (also spelt 'NO'), 'yes' 24 (also spelt 'Yes')."
    assert listing in " ".join(ran.err.split())
    grouped = psc_eval.query(
        "out/results.duckdb",
        "SELECT ok, area, count(DISTINCT example) FROM forecast_examples GROUP BY ALL ORDER BY ok",
    )
    assert grouped.to_numpy().tolist() == [["no", "art", 8], ["yes", "art", 12]]


def test_a_label_may_share_its_name_with_a_built_in_target_or_column(psc, store, tmp_path):
    ours = {*internal.RESULT_COLUMNS, *internal.FORECASTS_SCHEMA.names} - {"example", "group"}
    ours |= {"classes", "total", "n", "name", "labels", "rowid", "label_truth", "last", "a'b"}
    columns = {name.title(): ["p", "q", "q"] for name in sorted(ours)}
    labels = write_labels(store, tmp_path / "l.csv", columns | {"Correct": ["0", "1", "1"]})
    flags = "--labels", labels, "--no-context"
    psc("forecast", store, "--target", "correct", "-o", "out", *flags)
    tested = psc_eval.query("out/results.duckdb", "FROM forecast_examples")
    assert list(tested["truth"]) == list(tested["correct"])
    for name in ("classes", "label_truth", "label_truth_", "label_document_text"):
        assert list(tested[name] == "q") == list(tested["truth"] == 1)
    assert "the label <code>correct</code>" in (tmp_path / "out/report.html").read_text()


def test_a_forecast_whose_truths_came_from_other_rules_is_not_current(store, tmp_path):
    labels = write_labels(store, tmp_path / "l.csv", {"ok": ["1", "0", "1.0"]})
    settings = {"labels": labels, "positive": "1", "no_context": True}
    psc_maps.forecast(store, "ok", tmp_path / "out", **settings)
    forecast = load_forecast(tmp_path / "out")
    del forecast.header.settings["label_spellings"]
    forecast.save(tmp_path / "out")
    with pytest.raises(PscError, match="label_spellings"):
        psc_maps.forecast(store, "ok", tmp_path / "out", **settings)


ROWS = [{"answer": "#### 4", "reference": "B", "last": n, "note": None} for n in range(2)]


@pytest.mark.parametrize("target", ["correct:Answer", "correct:reference", "last", "label_last"])
def test_a_study_accepts_usable_labels_before_it_runs(target):
    assert ForecastPlan(FitForecast("store", target, "out")).check_labels(iter(ROWS)) is None


@pytest.mark.parametrize(
    ("target", "settings", "message"),
    [
        ("correct:answers", {}, "Did you mean 'answer'"),
        ("correct:note", {}, "is empty"),
        ("verdict", {}, "Unknown label 'verdict'"),
        ("answer", {}, "a single value"),
        ("label_last", {"positive": "2"}, "Unknown class"),
        ("kind", {"hold_out": ["topic=a"]}, "column for --hold-out 'topic'"),
        ("kind", {"steering": Steering(examples=1, outcome="correct:x")}, "Unknown label 'x'"),
        ("last", {"steering": Steering(examples=1, outcome="last")}, "--target label_last"),
    ],
)
def test_a_study_refuses_unusable_labels_before_it_runs(target, settings, message):
    with pytest.raises(PscError, match=message):
        ForecastPlan(FitForecast("store", target, "out", **settings)).check_labels(iter(ROWS))


def test_a_study_finds_the_gold_answers_in_a_labels_file(tmp_path):
    (tmp_path / "l.jsonl").write_text(json.dumps({"id": "a", "gold": 4, "odd": {"score": 1}}))
    ForecastPlan(
        FitForecast("store", "correct:gold", "out", labels=tmp_path / "l.jsonl")
    ).check_labels(ROWS)
    with pytest.raises(PscError, match="No gold answer can be read"):
        ForecastPlan(
            FitForecast("store", "correct:odd", "out", labels=tmp_path / "l.jsonl")
        ).check_labels(ROWS)
