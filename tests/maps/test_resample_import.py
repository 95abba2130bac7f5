"""Rollouts that were made elsewhere come in as a table."""

from pathlib import Path

import duckdb
import pandas as pd
import pytest

import psc_capture
from psc_capture.backends.runtime import Runtime
from psc_core import PscError, Store, internal
from psc_maps.rollouts.settings import Resample
from psc_maps.stages.resample import ResamplePlan
from support import dice
from support.dice import table
from support.tables import write_jsonl


@pytest.fixture(scope="module")
def throws(tmp_path_factory, llama):
    return dice.write_store(tmp_path_factory.mktemp("dice"), llama, [0.5, 0.5])


def bring(store, folder, rows, outcome="answer"):
    file = folder / "given.jsonl"
    write_jsonl(file, rows)
    if store is None:
        return ResamplePlan(Resample(file, outcome, folder / "out")).execute()
    return ResamplePlan(Resample(store, outcome, folder / "out", rollouts=file)).execute()


def test_texts_are_read_with_what_stands_before_them_and_no_weights(throws, tmp_path, monkeypatch):
    internal.unload_model()
    monkeypatch.setattr(Runtime, "envoy", property(lambda _: pytest.fail("It loaded weights.")))
    rows = [
        {"example": "d1:3", "text": "The answer is 1/2.", "finished": True},
        {"example": "d1:3", "text": "The answer is 0.5.", "finished": True},
        {"example": "d1:3", "text": "The answer is 2", "finished": False},
        {"example": "d1:3", "text": "The answer is 7.", "finish_reason": "length"},
        {"example": "d1:3", "text": "", "error": "503"},
        {"example": "d1:0", "text": "The answer is 1.0.", "finished": True},
    ]
    futures = bring(throws, tmp_path, rows)
    right, half, also_half, *cut_off = table(futures.path).outcome
    [document] = futures.counts()
    assert right == document.boundaries[0]["actual"] != half == also_half
    assert cut_off == ["unfinished"] * 2
    assert document.counts.sum(axis=1).tolist() == [1, 0, 0, 4]
    assert "1 rows of given.jsonl hold an error" in futures.provenance.settings["remarks"][0]


def test_a_rollout_from_inside_the_reasoning_is_graded_on_its_answer_alone(llama, tmp_path):
    completion = "<think>\nThe answer is 9.\n\nOr is it?\n</think>\n\nThe answer is 4."
    write_jsonl(tmp_path / "corpus.jsonl", [{"id": "d", "prompt": "Add", "completion": completion}])
    psc_capture.capture(tmp_path / "corpus.jsonl", llama, tmp_path / "store", section="reasoning")
    texts = ["No.\n</think>\n\nThe answer is 4.", "The answer is 4.\n</think>\n\nHm.", "No."]
    rows = [{"example": "d:1", "text": text} for text in texts]
    futures = bring(Store(tmp_path / "store"), tmp_path, rows)
    outcomes = list(table(futures.path).outcome)
    assert outcomes[0] == "4" != outcomes[1]
    assert outcomes[2] == "unfinished"


@pytest.mark.parametrize(
    ("outcome", "given", "expected"),
    [
        (
            "correct:gold",
            [True, "FALSE", 1, 0.0, "yes"],
            ["true", "false", "true", "false", "true"],
        ),
        (
            "answer",
            ["1.0", 1, "2/2", "no answer", "Unfinished"],
            ["1"] * 3 + ["no answer", "unfinished"],
        ),
    ],
)
def test_given_outcomes_get_the_spelling_of_the_true_one(
    throws, tmp_path, outcome, given, expected
):
    rows = [{"document": "d0", "paragraph": 1, "outcome": value} for value in given]
    assert list(table(bring(throws, tmp_path, rows, outcome).path).outcome) == expected


def test_outcomes_without_a_store_get_curves_and_a_report(psc):
    rows = [
        {"document": "q", "boundary": boundary, "sample": sample, "outcome": outcome}
        for boundary in range(6)
        for sample, outcome in enumerate("AB" * 20 if boundary < 3 else "A" * 40, 1)
    ]
    pd.DataFrame(rows[::-1]).to_csv("draws.csv", sep=";", index=False)
    psc("resample", "draws.csv", "--outcome", "answer", "-o", "out")
    with duckdb.connect("out/results.duckdb", read_only=True) as database:
        query = "SELECT probability FROM outcome_curves WHERE outcome = 'A' ORDER BY example"
        curve = database.sql(query).df().probability
    assert list(curve) == pytest.approx([0.5] * 3 + [1] * 3, abs=0.1)


def test_a_table_with_the_true_outcomes_gets_commitments_by_units(psc):
    rows = [
        {"document": "q", "boundary": boundary, "outcome": outcome, "actual": "A"}
        for boundary in range(4)
        for outcome in ("AB" * 20 if boundary < 3 else "A" * 40)
    ]
    write_jsonl(Path("draws.jsonl"), rows)
    result = psc("resample", "draws.jsonl", "--outcome", "answer", "-o", "out")
    assert "75% of the way through its passages" in " ".join(result.out.split())
    with duckdb.connect("out/results.duckdb", read_only=True) as database:
        assert database.sql("SELECT example FROM commitments").fetchall() == [("q:3",)]


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ({"example": "d9:0", "text": "a"}, "row 2: .* has no document 'd9'"),
        ({"example": "d0:4", "text": "a"}, "row 2: .* no boundary 4. Its boundaries are 0 to 3"),
        ({"example": "d0", "text": "a"}, "row 2: the example 'd0' is not of the form"),
        ({"example": "d0:0", "outcome": None}, "row 2, column 'outcome' is empty"),
        ({"example": "d0:0", "text": "", "outcome": ""}, "row 2, column 'outcome' is empty"),
        ({"example": "d0:0", "outcome": "maybe"}, "row 2: .* true or false, not 'maybe'"),
        ({"example": "d0:0", "text": "a", "sample": 0}, "row 2: sample 0 of d0:0 is in row 1"),
        ({"example": "d0:0", "text": "a", "finished": "perhaps"}, "row 2, column 'finished'"),
        ({"example": "d0:0", "text": "a", "tokens": "x"}, "row 2, column 'tokens'"),
        ({"example": "d0:0"}, "row 2"),
    ],
)
def test_a_bad_row_is_named_and_nothing_is_written(throws, tmp_path, row, message):
    with pytest.raises(PscError, match=message):
        bring(
            throws, tmp_path, [{"example": "d0:0", "text": "a", "sample": 0}, row], "correct:gold"
        )
    assert not (tmp_path / "out").exists()


def test_text_alone_needs_its_store(tmp_path):
    with pytest.raises(PscError, match="only beside its store"):
        bring(None, tmp_path, [{"example": "d:0", "text": "a"}])


def test_imported_rollouts_mix_with_no_others(throws, tmp_path):
    bring(throws, tmp_path, [{"example": "d0:0", "outcome": "1"}])
    with pytest.raises(PscError, match="imported was"):
        bring(throws, tmp_path, [{"example": "d0:0", "outcome": "2"}])
    with pytest.raises(PscError, match="imported was"):
        ResamplePlan(Resample(throws, "answer", tmp_path / "out", samples=1)).execute()
    with pytest.raises(PscError, match="--samples cannot take effect"):
        Resample(throws, "answer", tmp_path, rollouts=tmp_path / "given.jsonl", samples=1).check()
