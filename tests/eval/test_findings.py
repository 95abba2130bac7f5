"""The findings of decoders: the contest's verdicts, their order, and when they are withheld."""

import shutil
from pathlib import Path

import pyarrow as pa
import pytest
from scipy import stats

from psc_core import PscError, internal, kit
from psc_eval import Results, evaluate, query
from psc_eval.findings.decoders import DecoderFindings
from support.contests import WINNING, write_contest
from support.tables import write_jsonl

RELEASES = Path(__file__).parents[1] / "releases"
QUESTIONS = ["readable", "beyond_text", "beyond_peer"]


def findings_of(db):
    return Results(db).findings.set_index("question").loc[QUESTIONS]


def headline_of(db):
    return repr(Results(db)).splitlines()[0].partition("? ")[2]


def write_decoded(path, score, shuffle=None, options=None, **settings):
    """Write the guesses of a map, or of its shuffle, with a header like that of `psc decode`."""
    recipe = {"name": "map", "checkpoint": "abc"} | (options or {})
    method = internal.Method.reading(["activations"], "map", "is a map")
    method.recipe = kit.digest(recipe)
    name = f"map-shuffled-{shuffle}" if shuffle else "map"
    rows = pa.Table.from_pylist(
        [
            {"example": str(n), "decoder": name, "text": str(score + n % 3), "reference": "r"}
            | {"reads": "activations", "shuffle": shuffle}
            for n in range(20)
        ]
    )
    usual = {"decoder": recipe, "shuffle": shuffle, "leaked": 0, "examples": "store", "seed": 0}
    methods = {name: method.shuffled(shuffle, "map") if shuffle else method}
    header = kit.Provenance(format="predictions", settings=usual | settings, methods=methods)
    kit.write_table(path, [rows], rows.schema, header)
    return path


def test_a_won_contest_is_a_yes_that_names_the_opponents_and_what_was_hidden(db, tmp_path):
    evaluate(write_contest(tmp_path / "contest.parquet", hide="system"), db)
    findings = findings_of(db)
    assert list(findings["verdict"]) == ["yes"] * 3
    assert list(findings["control"]) == ["shuffled", "text+untrained", "text+peer"]
    assert list(findings["difference"]) == pytest.approx([0.3, 0.14, 0.1])
    assert findings[["target", "reason"]].isna().all(axis=None)
    headline = headline_of(db)
    assert headline.startswith("Yes.")
    assert "an untrained model (31M parameters) and gpt2 (124M parameters)" in headline
    assert "The system message was hidden" in headline
    assert [row["reader"] for row in Results(db).figure().data] == [
        "both",
        "text+peer",
        "text+untrained",
    ]


@pytest.mark.parametrize(
    ("changes", "verdicts", "control", "words"),
    [
        ({"text+peer": 0.6}, "yes yes not_shown", "text+untrained", "another trained model"),
        ({"text+untrained": 0.6}, "yes not_shown withheld", "text+untrained", "four times in five"),
        ({"text": 0.6}, "yes not_shown withheld", "text", "Not shown."),
        ({"shuffled": 0.4}, "not_shown withheld withheld", "text+untrained", "asked in order"),
    ],
)
def test_the_questions_are_asked_in_order(db, tmp_path, changes, verdicts, control, words):
    evaluate(write_contest(tmp_path / "contest.parquet", WINNING | changes), db)
    findings = findings_of(db)
    assert list(findings["verdict"]) == verdicts.split()
    assert list(findings["reason"].notna()) == list(findings["verdict"] == "withheld")
    assert findings["control"]["beyond_text"] == control
    assert words in headline_of(db)
    assert not headline_of(db).startswith("Yes")


@pytest.mark.parametrize(("folds", "widening"), [(1, 1), (5, 1.2)])
def test_a_contests_interval_is_that_of_a_paired_test_by_group(db, tmp_path, folds, widening):
    evaluate(write_contest(tmp_path / "contest.parquet", groups=100, folds=folds), db)
    rows = query(db, "FROM contest_examples").pivot_table("cosine", "group", "reader")
    error = widening * stats.sem(rows["both"] - rows["text+peer"])
    finding = findings_of(db).loc["beyond_peer"]
    assert finding["groups"] == 100
    assert finding["ci_high"] - finding["ci_low"] == pytest.approx(2 * 1.984 * error, rel=0.08)
    assert finding["detectable"] == pytest.approx(2.8 * error, rel=0.12)


@pytest.mark.parametrize(
    ("contest", "verdicts", "reason"),
    [
        ({"groups": 6}, "withheld withheld withheld", "10 independent groups"),
        ({"withheld": {"all": "Groups leak."}}, "withheld withheld withheld", "Groups leak."),
        (
            {"means": {"previous": 0.3}, "withheld": {"all": "It is too small."}},
            "withheld withheld withheld",
            "It is too small.",
        ),
        (
            {
                "means": {name: WINNING[name] for name in WINNING if name != "text+peer"},
                "withheld": {"beyond_peer": "There is no peer."},
            },
            "yes yes withheld",
            "There is no peer.",
        ),
    ],
)
def test_a_contest_that_cannot_tell_withholds_its_verdicts(db, tmp_path, contest, verdicts, reason):
    evaluate(write_contest(tmp_path / "contest.parquet", **contest), db)
    findings = findings_of(db)
    assert list(findings["verdict"]) == verdicts.split()
    assert reason in findings["reason"]["beyond_peer"]
    assert headline_of(db).startswith("Withheld.")
    assert reason in headline_of(db)


def test_the_headline_says_when_a_copy_of_the_previous_unit_does_best(db, tmp_path):
    evaluate(write_contest(tmp_path / "contest.parquet", WINNING | {"previous": 0.7}), db)
    assert "copy of the previous paragraph does better than every reader" in headline_of(db)
    evaluate(write_contest(tmp_path / "contest.parquet"), db, replace=True)
    assert "copy" not in headline_of(db)


def test_a_contest_is_kept_apart_from_maps_of_the_same_names(db, tmp_path):
    losses = [{"map": "both", "example": "0", "split": "validation", "loss": 0.9}]
    files = [write_jsonl(tmp_path / "losses.jsonl", losses), write_contest(tmp_path / "c.parquet")]
    evaluate(files, db)
    assert query(db, "SELECT map, loss FROM maps").to_numpy().tolist() == [["both", 0.9]]
    assert dict(query(db, "SELECT reader, mean FROM contest").to_numpy()) == pytest.approx(WINNING)
    assert "lowest validation loss of 1 map" in repr(Results(db))
    with pytest.raises(PscError, match="another contest"):
        evaluate(write_contest(tmp_path / "other.parquet", groups=20), db)


def test_a_contest_of_other_examples_than_the_decoders_is_withheld(scored, db, tmp_path):
    scored([{"example": f"other-{n}", "text": "1"} for n in range(20)])
    evaluate(write_contest(tmp_path / "contest.parquet"), db)
    assert set(findings_of(db)["verdict"]) == {"withheld"}
    assert "other examples" in headline_of(db)


@pytest.mark.parametrize(
    ("original", "control", "reason"),
    [
        ({}, {"seed": 1}, None),
        ({"leaked": 3}, {"leaked": 3}, "trained on"),
        ({}, {"options": {"temperature": 2}}, "temperature None against 2"),
        ({}, {"options": {"checkpoint": "xyz"}}, "checkpoint abc against xyz"),
        ({}, {"examples": "another"}, "examples store against another"),
    ],
)
def test_a_leak_or_an_unlike_shuffle_withholds_every_verdict(
    db, tmp_path, original, control, reason
):
    files = [
        write_decoded(tmp_path / "map.parquet", 5, **original),
        write_decoded(tmp_path / "shuffled.parquet", 1, "across", **control),
        write_contest(tmp_path / "contest.parquet"),
    ]
    evaluate(files, db, scorers=["stated"])
    findings = findings_of(db)
    if reason is None:
        assert list(findings["verdict"]) == ["yes"] * 3
        assert findings["control"]["readable"] == "map-shuffled-across"
    else:
        assert list(findings["verdict"]) == ["withheld"] * 3
        assert all(reason in given for given in findings["reason"])
        assert "Yes" not in repr(Results(db))
        assert "clearly better" not in repr(Results(db))


@pytest.mark.parametrize("release", ["1", "2"])
def test_a_database_of_an_earlier_release_gets_its_findings_when_it_is_queried(db, release):
    shutil.copy(RELEASES / release / "results.duckdb", db)
    findings = query(db, "FROM findings WHERE target IS NULL")
    assert list(findings["question"]) == QUESTIONS
    assert set(findings["verdict"]) == {"withheld"}
    assert ("split by document" in findings["reason"][0]) == (release == "1")


def test_a_run_whose_findings_fail_is_left_unfinished(db, tmp_path, monkeypatch):
    def interrupted(_):
        raise KeyboardInterrupt

    monkeypatch.setattr(DecoderFindings, "published", interrupted)
    with pytest.raises(KeyboardInterrupt):
        evaluate(write_contest(tmp_path / "contest.parquet"), db)
    assert query(db, "FROM contest").empty
    assert "has not finished" in query(db, "FROM warnings")["warning"][0]
