"""What a released version wrote must open whole in every later one."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from psc_core import Store, decode, read_corpus, read_predictions
from psc_eval import evaluate, query, write_report
from psc_maps import load_map

VERSIONS = sorted(Path(__file__).parent.glob("[0-9]*"))


@pytest.fixture(params=VERSIONS, ids=lambda folder: folder.name)
def expected(request, tmp_path, monkeypatch):
    """What the files held when they were written. The test runs in a copy of them."""
    monkeypatch.chdir(shutil.copytree(request.param, tmp_path / "files"))
    return json.loads(Path("expected.json").read_text())


def test_the_corpus_and_the_store_open(expected):
    assert [document.completion for document in read_corpus("corpus.jsonl")] == expected[
        "completions"
    ]
    store = Store("store")
    rows = store.rows()
    assert rows["reference"].to_pylist() == expected["references"]
    streams = store.read(rows["shard"], rows["row"])
    np.testing.assert_allclose(streams.sum((1, 2)), expected["stream_sums"], atol=1e-3)


def test_the_map_predicts_and_decodes_the_same(expected):
    fitted, store = load_map("map.safetensors"), Store("store")
    rows = store.rows(split="test")
    vectors = fitted.predict(store.read(rows["shard"], rows["row"], fitted.header.sites))
    np.testing.assert_allclose(vectors[:, 0], expected["first_coordinates"], atol=1e-5)
    decode(store, "map", "again.jsonl", options={"checkpoint": "map.safetensors"})
    assert list(read_predictions("again.jsonl")) == list(read_predictions("map.parquet"))


def test_a_report_is_the_first_thing_asked_of_an_old_database(expected):
    write_report("results.duckdb", "report.html")
    assert "cheat-1" in Path("report.html").read_text()


def test_the_database_keeps_its_views_and_takes_more(expected):
    for view, (rows, columns) in expected["views"].items():
        quoted = ", ".join(f'"{column}"' for column in columns)
        assert len(query("results.duckdb", f"SELECT {quoted} FROM {view}")) == rows
    evaluate("map.parquet", "results.duckdb", scorers=["length"])
    sql = "SELECT mean FROM summary WHERE (decoder, metric) = ('map', 'rougeL')"
    assert query("results.duckdb", sql)["mean"].item() == pytest.approx(expected["rougeL"])
    write_report("results.duckdb", "report.html")
    assert "cheat-1" in Path("report.html").read_text()
