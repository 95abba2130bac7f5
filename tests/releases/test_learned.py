"""A forecast and a trained decoder that a release wrote give the same in every later one."""

import gzip
import json
import shutil
from pathlib import Path

import pytest

from psc_core import PscError, Store, decode, fit_decoder, load_forecast, read_predictions
from psc_eval import Results, evaluate, query, write_report

FOLDERS = sorted(Path(__file__).parent.glob("[0-9]*/learned"))
ESTIMATES = "SELECT reader, metric, n, value, ci_low, ci_high FROM forecasts ORDER BY ALL"


@pytest.fixture(params=FOLDERS, ids=lambda folder: folder.parent.name)
def expected(request, tmp_path, monkeypatch):
    """What the release itself got from the files. The test runs in a copy of them."""
    monkeypatch.chdir(shutil.copytree(request.param, tmp_path / "files"))
    return json.loads(Path("expected.json").read_text())


def assert_estimates(db, expected_rows):
    rows = query(db, ESTIMATES).values.tolist()
    assert rows == [pytest.approx(row) for row in expected_rows]


def test_the_forecast_reads_the_same_from_the_stream(expected):
    forecast = load_forecast("forecast")
    assert forecast.header.site == expected["site"]
    streams = Store("store").activations(expected["site"], split="test")
    assert forecast.read(streams) == pytest.approx(expected["forecasts"], rel=1e-5)


def test_the_forecasts_database_keeps_its_estimates_and_gives_a_report(expected):
    db = Path("forecast/results.duckdb")
    db.write_bytes(gzip.decompress(Path("forecast/results.duckdb.gz").read_bytes()))
    assert_estimates(db, expected["estimates"])
    assert "remaining" in str(Results("forecast"))
    write_report(db, "report.html")
    assert "remaining" in Path("report.html").read_text()


def test_the_forecasts_tables_give_the_same_estimates_in_a_new_database(expected):
    evaluate(["forecast/forecasts.parquet", "forecast/tuning.parquet"], "new.duckdb")
    assert_estimates("new.duckdb", expected["estimates"])


def test_the_oracle_guesses_the_same(expected):
    options = {"checkpoint": "oracle.safetensors", "drafts": 2, "max_new_tokens": 5}
    decode("store", "oracle", "again.jsonl", options=options, model="model")
    for file in ("oracle.jsonl", "again.jsonl"):
        guesses = {prediction.example: prediction.text for prediction in read_predictions(file)}
        assert guesses == expected["guesses"]


def test_an_oracle_from_before_hints_is_not_taken_for_one_with_them(expected):
    options = {"encoder": "encoder", "epochs": 2, "rank": 2, "vectors": 2, "tokens": 8}
    options["learning_rate"] = 0.01
    with pytest.raises(PscError, match="hints was 0, now 10"):
        fit_decoder("store", "oracle", "oracle.safetensors", options=options, model="model")
