"""The findings of forecasts, from made-up tables to the views and the words."""

import numpy as np
import pyarrow as pa
import pytest
from sklearn.metrics import roc_auc_score

from psc_core import kit
from psc_eval import Results, evaluate, query, write_report
from psc_eval.findings.run_results import RunResults
from psc_eval.report.chapters.forecast import ForecastChapter
from support.forecast_tables import example_rows, readers, write_forecast


@pytest.fixture
def noise():
    return np.random.default_rng(0).normal


@pytest.fixture
def coins():
    return np.random.default_rng(1).random(400) < 0.5


@pytest.fixture
def evaluated(tmp_path, db):
    """Evaluate a made-up forecast, and return its rows of `findings` by question."""

    def evaluate_table(examples, outputs, run="default", **settings):
        path = write_forecast(tmp_path / f"{run}.parquet", examples, outputs, **settings)
        evaluate(path, db, run=run)
        return query(db, f"FROM findings WHERE run = '{run}'").set_index("question")

    return evaluate_table


def said(db):
    return " ".join(repr(Results(db)).split())


def test_the_headline_is_yes_if_every_opponent_is_beaten(evaluated, db, coins, noise):
    ours, theirs = 2 * coins + noise(size=400), noise(size=400)
    findings = evaluated(example_rows(coins, fold=np.nan), readers(ours, theirs))
    assert list(findings["verdict"]) == ["yes"] * 3
    assert list(findings["control"]) == ["chance", "text+untrained", "text+peer"]
    gain = roc_auc_score(coins, ours) - roc_auc_score(coins, theirs)
    assert findings["difference"]["beyond_text"] == pytest.approx(gain)
    assert said(db).startswith(
        "Do the activations tell more than the text about the label `wrong`? Yes."
    )
    assert "gpt2 (124M parameters)" in said(db)
    assert "The gain over the trained model is +0." in said(db)


def test_to_beat_only_the_untrained_model_is_not_to_add_to_the_text(evaluated, coins, noise):
    ours = 2 * coins + noise(size=400)
    findings = evaluated(example_rows(coins), readers(ours, noise(size=400)) | {"text": ours})
    assert list(findings["verdict"]) == ["yes", "not_shown", "withheld"]
    assert findings["control"]["beyond_text"] == "text"
    assert 0.01 < findings["detectable"]["beyond_text"] < 0.08


def test_the_words_say_when_even_a_perfect_reader_could_not_win(evaluated, db, coins):
    evaluated(example_rows(coins), readers(coins, coins))
    assert said(db).count("already has the best possible score, so no gain") == 1


def test_the_reasons_in_the_header_withhold_their_questions(evaluated, coins, noise):
    table = example_rows(coins), readers(2 * coins + noise(size=400), noise(size=400))
    findings = evaluated(*table, withheld={"beyond_peer": "No peer."})
    assert list(findings["verdict"]) == ["yes", "yes", "withheld"]
    findings = evaluated(*table, run="leaky", withheld={"all": "A leak."})
    assert set(zip(findings["verdict"], findings["reason"], strict=True)) == {
        ("withheld", "A leak.")
    }


def test_folds_that_each_have_one_class_withhold_the_verdict(evaluated, db):
    truth = np.arange(5) < 2
    findings = evaluated(example_rows(truth), readers(truth, truth))
    assert set(findings["verdict"]) == {"withheld"}
    assert "Use more prompts" in said(db)


@pytest.mark.figures
def test_a_label_that_shows_once_it_is_written_is_not_forecast(evaluated, db, coins, noise):
    examples = example_rows(coins[:100].repeat(4), boundaries=4)
    forecast = np.where(examples["written"] > 0, 9 * examples["truth"], 0) + noise(size=400)
    findings = evaluated(examples, readers(forecast, forecast), whole_response=True)
    assert findings["verdict"]["readable"] == "not_shown"
    assert set(query(db, "FROM forecasts")["n"]) == {100}
    stretches = query(db, "FROM forecast_written WHERE reader = 'text' ORDER BY least")
    assert list(stretches["least"]) == [0, 10, 20, 30]
    assert list(stretches["above_chance"]) == [False, True, True, True]
    assert "may come after the event" in said(db)
    assert "How early" not in said(db)
    assert Results(db).figure("wrong-by_tokens_written").data


def matches(responses, boundaries):
    """Return examples of whether a match is still to come, which each unit has by its own coin."""
    has_match = np.random.default_rng(2).random((responses, boundaries)) < 0.15
    units = np.arange(boundaries)
    next_match = np.minimum.accumulate(np.where(has_match, units, np.inf)[:, ::-1], 1)[:, ::-1]
    ahead = np.where(np.isinf(next_match), np.nan, 10 * (next_match - units)).ravel()
    return example_rows(~np.isnan(ahead), boundaries, ahead=ahead)


def test_the_answer_says_if_the_reasoning_was_written_before_it(evaluated, db, coins):
    table = example_rows(coins), readers(coins, coins)
    evaluated(*table, whole_response=True, follows_reasoning=True)
    assert "Yes. After the reasoning, which may already show it" in said(db)


def test_the_position_alone_shows_nothing_early(evaluated, db, noise):
    examples = matches(150, 12)
    forecast = noise(size=len(examples)) - examples["paragraph"].to_numpy()
    assert evaluated(examples, readers(forecast, forecast))["verdict"]["readable"] == "yes"
    assert list(query(db, "FROM forecast_ahead")["value"]) == pytest.approx([0.5] * 25, abs=0.07)
    assert "How early? Not shown" in said(db)
    findings = evaluated(examples, readers(forecast, forecast), run="like", like_positions=True)
    assert findings["verdict"]["readable"] == "not_shown"


@pytest.mark.figures
def test_how_early_is_asked_of_chance_and_of_the_opponents(evaluated, db, noise):
    examples = matches(150, 12)
    ahead = examples["ahead"].to_numpy()
    ours = 3 * (ahead <= 20) + noise(size=len(ahead))
    theirs = np.where(ahead > 10, ours, noise(size=len(ahead)))
    evaluated(examples, readers(ours, theirs))
    assert "above chance as far as 20 tokens before the match" in said(db)
    assert "add to the text as far as 10 tokens" in said(db)
    assert Results(db).figure("wrong-by_distance").data


def test_how_early_is_not_asked_with_one_boundary_a_response(evaluated, db, coins, noise):
    examples = example_rows(coins, ahead=np.where(coins, np.arange(400), np.nan))
    evaluated(examples, readers(3 * coins + noise(size=400), noise(size=400)))
    assert query(db, "FROM forecast_ahead").empty


@pytest.fixture
def by_topic(noise):
    """Examples whose truth follows their topic, and a forecast that reads only the topic."""
    topic = np.arange(400) // 5 % 4
    examples = example_rows(topic + noise(size=400) > 1.5, topic=topic.astype(str))
    return examples, topic + noise(0, 0.1, 400)


def test_the_findings_go_by_the_metric_within_the_label_that_is_asked(evaluated, db, by_topic):
    examples, forecast = by_topic
    findings = evaluated(examples, readers(forecast, forecast), within="topic")
    assert set(findings["metric"]) == {"auroc within topic"}
    assert findings["verdict"]["readable"] == "not_shown"
    plain = query(db, "FROM forecasts WHERE reader = 'activations' AND metric = 'auroc'")
    assert plain["above_chance"].all()


@pytest.mark.figures
def test_a_target_that_never_varies_within_the_label_is_withheld(evaluated, db, coins, tmp_path):
    examples = example_rows(coins, source=np.where(coins, "a", "b"))
    findings = evaluated(examples, readers(coins, coins), within="source")
    assert set(findings["verdict"]) == {"withheld"}
    assert "source" in findings["reason"]["readable"]
    write_report(db, tmp_path / "report.html")
    assert "cannot be told apart" in (tmp_path / "report.html").read_text()


def test_a_label_that_comes_close_alone_is_shown_unasked(evaluated, db, by_topic, noise):
    examples, forecast = by_topic
    truth = examples["truth"]
    examples = examples.assign(
        difficulty=forecast + noise(0, 0.1, 400),
        name=examples["example"],
        unrelated=np.where(noise(size=400) > 1, np.nan, noise(size=400)),
        flag=[None, True, False, True] * 100,
        choices=[["a", "b"], None] * 200,
        wrong=truth,
        verdict=np.where(truth, "bad", "good"),
        score=truth + noise(0, 0.01, 400),
    )
    evaluated(examples, readers(forecast, forecast))
    rows = query(db, "FROM forecast_within WHERE reader = 'activations'").set_index("within")
    assert set(rows.index) == {"topic", "difficulty"}
    alone = roc_auc_score(truth, examples["topic"].astype(int))
    assert rows["alone"]["topic"] == pytest.approx(alone, abs=0.03)
    assert not rows["above_chance"]["topic"]
    assert "The label `topic` alone reaches" in said(db)


def test_examples_that_lack_the_label_are_not_compared_within_it(evaluated, db, by_topic):
    examples, forecast = by_topic
    is_known = np.arange(len(examples)) % 2 == 0
    table = examples.assign(topic=examples["topic"].where(is_known)), readers(forecast, forecast)
    readable = evaluated(*table, within="topic").loc["readable"]
    known = examples[is_known], readers(forecast[is_known], forecast[is_known])
    expected = evaluated(*known, run="known", within="topic").loc["readable"]
    assert readable["difference"] == pytest.approx(expected["difference"])
    assert readable["verdict"] == "not_shown"


def test_numbers_that_name_passages_are_shown_as_a_confound(evaluated, db, coins, noise):
    passages = np.arange(400) // 5
    truth = coins[passages]
    forecast = 4 * truth + noise(size=400)
    evaluated(example_rows(truth).assign(passage=passages), readers(forecast, forecast))
    assert "capture with --group passage" in said(db)


def test_the_gold_answers_are_no_confound(evaluated, db, by_topic):
    examples, forecast = by_topic
    evaluated(examples, readers(forecast, forecast), target="correct:topic", built_in=True)
    assert query(db, "FROM forecast_within").empty


def test_several_responses_to_a_prompt_give_the_result_within_it(evaluated, db, noise):
    difficulty = noise(size=100).repeat(4)
    examples = example_rows(difficulty + noise(size=400) > 0, responses=4)
    findings = evaluated(examples, readers(difficulty, difficulty))
    assert findings["verdict"]["readable"] == "yes"
    rows = query(db, "FROM forecast_within")
    assert set(zip(rows["within"], rows["value"], strict=True)) == {("prompt", 0.5)}


@pytest.mark.parametrize(("negatives", "has_recall"), [(299, False), (300, True)])
def test_recall_needs_hundreds_of_negative_groups(evaluated, db, noise, negatives, has_recall):
    truth = (np.arange(400) >= negatives).repeat(2)
    evaluated(example_rows(truth, boundaries=2), {"activations": truth + noise(size=800)})
    assert ("recall_at_1pct" in set(query(db, "FROM forecasts")["metric"])) == has_recall
    [table] = ForecastChapter(RunResults(db, "default"), "wrong").tables()
    assert "recall" not in table.markdown().lower()


def test_two_forecasts_are_paired_unless_their_truths_differ(evaluated, db, coins, noise):
    weak = coins + noise(size=400)
    strong = weak + coins
    evaluated(example_rows(coins, fold=np.nan), readers(weak, weak), run="a")
    evaluated(example_rows(coins, fold=np.nan)[:300], readers(strong[:300], weak[:300]), run="b")
    evaluated(example_rows(~coins), readers(weak, weak), run="c")
    rows = query(db, "FROM forecast_run_comparisons WHERE reader = 'activations' ORDER BY run")
    expected = roc_auc_score(coins[:300], strong[:300]) - roc_auc_score(coins[:300], weak[:300])
    assert list(rows["run"]) == ["a", "b"]
    assert list(rows["difference"]) == pytest.approx([-expected, expected])
    assert list(rows["left_out"]) == [100, 100]
    assert "clearly better here than in `a`" in said(db)


@pytest.mark.parametrize(
    ("boundaries", "remarks", "readable"),
    [
        (1, [], "yes"),
        (2, [], "withheld"),
        (1, ["3 are of a response that was cut off"], "withheld"),
    ],
)
def test_an_earlier_releases_forecast_keeps_only_the_verdicts_that_it_supports(
    evaluated, db, coins, noise, boundaries, remarks, readable
):
    truth = coins.repeat(boundaries)
    examples = example_rows(truth, boundaries, fold="mine", written="by hand")
    outputs = {"activations": 2 * truth + noise(size=len(truth)), "words": noise(size=len(truth))}
    findings = evaluated(examples, outputs, remarks=remarks, without=["folds"])
    assert list(findings["verdict"]) == [readable, "withheld", "withheld"]
    assert "earlier release" in findings["reason"]["beyond_text"]
    assert set(query(db, "FROM forecast_examples")["fold"]) == {"mine"}


@pytest.mark.parametrize(
    ("effects", "settings", "verdict", "words"),
    [
        ({"up": 3, "down": -3}, {"horizon": 8}, "yes", "within 8 tokens"),
        ({"up": -3, "down": 3}, {"horizon": 8}, "not_shown", "against the forecast"),
        ({"up": 1, "down": -1, "random-1 up": 2}, {"horizon": 8}, "not_shown", "than random"),
        ({}, {"horizon": 8}, "not_shown", "may only predict"),
        ({"up": 3, "down": -3}, {}, "withheld", "counted texts that were cut off"),
    ],
)
def test_a_direction_is_used_if_its_push_beats_random_ones(
    evaluated, db, tmp_path, coins, noise, effects, settings, verdict, words
):
    evaluated(example_rows(coins), {"activations": coins})
    random_pushes = [f"random-{n} {way}" for n in (1, 2, 3, 4) for way in ("up", "down")]
    rows = pa.Table.from_pylist(
        [
            {"target": "wrong", "outcome": "wrong", "example": str(n), "group": str(n)}
            | {"direction": push, "finished": n > 0, "value": n + effects.get(push, 0) + noise()}
            for n in range(30)
            for push in ("none", "up", "down", *random_pushes)
        ]
    )
    header = kit.Provenance(format="steering", settings=settings)
    kit.write_table(tmp_path / "steering.parquet", [rows], rows.schema, header)
    evaluate(tmp_path / "steering.parquet", db)
    assert list(query(db, "FROM findings WHERE question = 'causal'")["verdict"]) == [verdict]
    assert words in said(db)


def test_a_push_with_several_rollouts_changes_the_probability_of_a_class(
    evaluated, db, tmp_path, coins
):
    evaluated(example_rows(coins[:40]), {"activations": coins[:40]})
    true_of_four = {"none": 2, "up": 3, "down": 1}
    true_of_four |= {f"random-{n} {way}": 2 for n in (1, 2) for way in ("up", "down")}
    rows = pa.Table.from_pylist(
        [
            {"target": "wrong", "outcome": "wrong", "example": str(n), "group": str(n)}
            | {"direction": push, "sample": sample, "value": float(sample < count)}
            | {"finished": sample < 3}
            for n in range(12)
            for push, count in true_of_four.items()
            for sample in range(4)
        ]
    )
    header = kit.Provenance(format="steering", settings={"samples": 4, "class": "true"})
    kit.write_table(tmp_path / "steering.parquet", [rows], rows.schema, header)
    evaluate(tmp_path / "steering.parquet", db)
    assert "Yes. At 12 boundaries, with 4 rollouts for each push" in said(db)
    assert "changes the probability that `wrong` is true by +0.50" in said(db)
    assert "Up to 25% of a push's rollouts were cut off" in said(db)
