"""`psc eval --futures`: guesses against all the units that could have followed."""

from itertools import permutations

import numpy as np
import pytest
from sacrebleu import sentence_bleu

from psc_core import PscError, Score, Scorer, hookimpl, plugins
from psc_eval import Results, evaluate, query, write_report
from psc_eval.scorers import neural
from psc_eval.settings import Evaluate
from psc_eval.stages import EvaluatePlan
from support.futures_tables import boundary_rows, rollout_row, write_futures_rows
from support.tables import write_jsonl

BOUNDARIES = [row for number in range(4) for row in boundary_rows(f"d{number}", 2, None)]
GUESS = "the tide went out and the boats lay still"


class Costly(Scorer):
    max_rollouts = 2
    pairs = []

    def score(self, texts, references):
        self.pairs.extend(zip(texts, references, strict=True))
        return [Score({"rubric_mood": -1 if text.endswith("0") else 3}) for text in references]


class Plugin:
    @hookimpl
    def register_scorers(self, register):
        register("costly", "For tests.", Costly)


plugins().add("tests of scores against rollouts", Plugin())


def unit(boundary, sample):
    words = GUESS.split()[: 2 + sample + boundary["paragraph"]]
    return " ".join([*words, boundary["example"], str(sample)])


def write_units(folder, boundaries=BOUNDARIES, samples=5, more=(), **settings):
    rollouts = [
        rollout_row(boundary, sample, unit(boundary, sample), text=unit(boundary, sample))
        for boundary in boundaries
        for sample in range(samples)
    ]
    settings = {"outcome": "next"} | settings
    return write_futures_rows(folder, boundaries, [*rollouts, *more], **settings).path


def write_guesses(path, decoder="mine", **columns):
    keys = ("example", "document", "reference")
    rows = [
        {key: boundary[key] for key in keys} | {"decoder": decoder, "text": GUESS} | columns
        for boundary in BOUNDARIES
    ]
    return write_jsonl(path, rows)


@pytest.fixture
def guesses(tmp_path):
    return write_guesses(tmp_path / "mine.jsonl", topic="tides")


def test_a_guess_and_the_ceiling_are_means_over_the_usable_rollouts(tmp_path, db, guesses):
    resampled = BOUNDARIES[:6]
    unusable = [
        rollout_row(boundary, sample, text, text=text, finished=finished)
        for boundary in resampled
        for sample, text, finished in ((5, " \n", True), (6, GUESS, False))
    ]
    futures = write_units(tmp_path / "f", resampled, more=unusable)
    evaluate(guesses, db, scorers=["bleu", "length", "repetition"], futures=futures)

    expected = {"mine": [], "another-rollout": []}
    for boundary in resampled:
        units = [unit(boundary, sample) for sample in range(5)]
        expected["mine"] += [sentence_bleu(GUESS, [text]).score for text in units]
        pairs = permutations(units, 2)
        expected["another-rollout"] += [sentence_bleu(a, [b]).score for a, b in pairs]
    means = {decoder: np.mean(scores) for decoder, scores in expected.items()}
    summary = query(db, "FROM summary WHERE metric = 'bleu'").set_index("decoder")
    assert summary["mean"].to_dict() == pytest.approx(means)
    assert query(db, "SELECT DISTINCT n, groups, failed FROM summary").values.tolist() == [
        [6, 3, 0]
    ]
    [gap] = query(db, "FROM comparisons WHERE (decoder, metric) = ('mine', 'bleu')")["difference"]
    assert gap == pytest.approx(means["mine"] - means["another-rollout"])
    assert set(query(db, "FROM example_scores")["topic"]) == {"tides"}

    words = repr(Results(db))
    assert "in other rollouts (5 on average), and not against the true sentence" in words
    assert f"is one rollout against the others: {means['another-rollout']:.1f}" in words
    assert "2 of 8 examples are not scored" in words
    assert "12 of 42 rollouts were cut off, empty" in words
    write_report(db, tmp_path / "report.html")
    assert "The ceiling" in (tmp_path / "report.html").read_text()


def test_a_costly_scorer_gets_few_pairs_and_none_twice(tmp_path, db, guesses):
    Costly.pairs.clear()
    futures = write_units(tmp_path / "f")
    for _ in range(2):
        evaluate(guesses, db, scorers=["costly"], futures=futures)
        assert len(Costly.pairs) == 8 * (2 + 2)
    assert list(query(db, "FROM summary")["mean"]) == [3, 3]

    evaluate(guesses, db, scorers=["costly"], futures=futures, max_rollouts=5)
    assert len(Costly.pairs) == 8 * (5 + 4)
    assert all(text != reference for text, reference in Costly.pairs)


def test_cosine_embeds_each_text_once(monkeypatch):
    embedded = []

    def embed(encoder, texts):
        embedded.extend(texts)
        return {text: np.eye(3)["abc".index(text)] for text in texts}

    monkeypatch.setattr(neural, "_embed", embed)
    monkeypatch.setattr(
        neural, "_load_encoder", lambda *_: type("Encoder", (), {"tokenizer": None})
    )
    monkeypatch.setattr(neural, "revision_of", str)
    scorer = neural.Cosine()
    scorer.score(["a", "a"], ["b", "c"])
    assert [score.values["cosine"] for score in scorer.score(["b", "b"], ["b", "c"])] == [1, 0]
    assert sorted(embedded) == ["a", "b", "c"]


def test_the_two_kinds_of_score_are_never_mixed(tmp_path, db, guesses):
    futures = write_units(tmp_path / "f")
    others = write_guesses(tmp_path / "others.jsonl", "others")
    evaluate([guesses, others], db, scorers=["bleu", "length"])
    before = query(db, "FROM summary WHERE metric = 'bleu' ORDER BY ALL")
    with pytest.raises(PscError, match="scored against the true units"):
        evaluate(guesses, db, scorers=["bleu"], futures=futures)
    evaluate(guesses, db, scorers=["bleu"], futures=futures, run="futures")
    assert query(db, "FROM run_comparisons").empty
    assert list(query(db, "FROM runs ORDER BY run")["against"]) == ["reference", "rollouts"]
    with pytest.raises(PscError, match="scored against rollouts"):
        evaluate(others, db, scorers=["bleu"], run="futures")

    evaluate(guesses, db, scorers=["bleu"], futures=futures, replace=True)
    means = query(db, "FROM summary WHERE run = 'default'").set_index("decoder")["mean"]
    assert len(means) == 3
    assert means["mine"] == means["others"] != before["mean"][0]
    evaluate(guesses, db, scorers=["bleu"], replace=True)
    assert query(db, "FROM summary WHERE run = 'default' ORDER BY ALL").equals(before)


def test_more_rollouts_make_the_scores_outdated(tmp_path, db, guesses):
    futures = write_units(tmp_path / "f", samples=2)
    plan = EvaluatePlan(Evaluate([guesses], db, scorers=["bleu"], futures=futures))
    plan.execute()
    assert not plan.status()
    write_units(futures, samples=3)
    assert "other references" in plan.status()
    plan.execute()
    assert len(query(db, "FROM rollout_scores")) == 8 * (3 + 3 * 2)


@pytest.mark.parametrize(
    ("of_futures", "of_guesses", "message"),
    [
        ({"outcome": "answer"}, {}, "of the outcome answer"),
        ({"boundaries": boundary_rows("other", 2, None)}, {}, "rollouts for none of the examples"),
        ({}, {"reference": "Another text."}, "has another reference in"),
        ({"samples": 1}, {}, "--samples 2 or more"),
        ({}, {"x": 1}, "points of a probe"),
        ({}, {"decoder": "another-rollout"}, "names the ceiling"),
    ],
)
def test_rollouts_that_do_not_fit_the_guesses_are_refused(
    tmp_path, db, of_futures, of_guesses, message
):
    futures = write_units(tmp_path / "f", **of_futures)
    with pytest.raises(PscError, match=message):
        evaluate(
            write_guesses(tmp_path / "g.jsonl", **of_guesses), db, futures=futures, scorers=["bleu"]
        )
