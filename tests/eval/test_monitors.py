"""A forecast as a monitor, from made-up tables to the views, the words and the page."""

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score, roc_curve

from psc_eval import Results, evaluate, query, write_report
from psc_eval.findings.forecasts import ForecastFindings
from psc_eval.findings.run_results import RunResults
from psc_eval.report.forecast_names import percent
from psc_eval.report.forecast_transcripts import forecasts_in_transcripts
from support.forecast_tables import example_rows, readers, write_forecast

SAVED = {"pooling": "mean", "threshold": 0.5, "negatives": 100, "false_alarms": 0.05}


def write_monitor(path, examples, outputs, **settings):
    """Write a forecast whose spans are its responses, unless the examples name others."""
    after = examples.groupby(examples.get("alarm_span", examples["document"])).cumcount(False)
    columns = {"alarm_span": examples["document"], "tokens_left": 10 * after + 10}
    columns |= {"alarm_threshold": 0.5, "pooling": "mean"}
    examples = examples.assign(**{name: columns[name] for name in columns if name not in examples})
    usual = {"monitored": "response", "false_alarms": 0.05, "monitor": SAVED}
    return write_forecast(path, examples, outputs, **usual | settings)


def said(db):
    return " ".join(repr(Results(db)).split())


def results_of(db, reader="activations"):
    return query(db, "FROM monitors WHERE reader = ?", [reader]).set_index("metric")


@pytest.fixture(scope="module")
def failing(tmp_path_factory):
    """200 responses of four boundaries, with a threshold for each fold. Half of them fail."""
    folder = tmp_path_factory.mktemp("failing")
    generator = np.random.default_rng(0)
    examples = example_rows((np.arange(200) % 2).repeat(4), boundaries=4)
    examples["alarm_threshold"] = 0.5 + 0.01 * examples["fold"]
    ours = 0.3 + 0.2 * examples["truth"] + generator.normal(0, 0.1, 800)
    theirs = 0.3 + generator.normal(0, 0.1, 800)
    saved = SAVED | {"negatives": 19}
    settings = {"whole_response": True, "false_alarms": 0.01, "monitor": saved}
    path = write_monitor(folder / "f.parquet", examples, readers(ours, theirs), **settings)
    evaluate(path, folder / "results.duckdb")
    return folder / "results.duckdb", examples.assign(ours=ours, theirs=theirs)


def test_alarms_are_counted_by_the_response_at_each_folds_threshold(failing):
    db, examples = failing
    alarms = examples[examples["ours"] > examples["alarm_threshold"]].drop_duplicates("document")
    caught = alarms[alarms["truth"] == 1]
    results = results_of(db)["value"]
    assert results["recall"] == len(caught) / 100
    assert results["false_alarms"] == (len(alarms) - len(caught)) / 100
    assert results["warning"] == (40 - caught["written"]).median()
    assert results["early"] == pytest.approx((caught["paragraph"] < 3).mean())
    spans = examples.groupby(["fold", "document"])[["truth", "ours"]].max().groupby("fold")
    by_fold = [roc_auc_score(fold["truth"], fold["ours"]) for _, fold in spans]
    assert results["auroc"] == pytest.approx(np.mean(by_fold))
    flagged = query(db, "FROM monitor_alarms WHERE reader = 'activations' AND flagged")
    assert set(flagged["alarm_example"]) == set(alarms["example"])


def test_the_gain_in_recall_is_read_off_the_roc_curves(failing):
    db, examples = failing

    def recall(column):
        margins = examples.assign(margin=examples[column] - examples["alarm_threshold"])
        spans = margins.groupby("document")[["truth", "margin"]].max()
        false_alarms, recalls, _ = roc_curve(*spans.T.to_numpy(), drop_intermediate=False)
        return recalls[false_alarms <= 0.05].max()

    sql = "FROM monitor_gain WHERE other = 'text+peer' AND metric = 'matched_recall'"
    [gain] = query(db, sql)["difference"]
    assert gain == pytest.approx(recall("ours") - recall("theirs"))
    words = said(db)
    assert "catch clearly more than `text+untrained`, `text` and `text+peer`" in words
    assert "With only 19 negative responses, the saved threshold can promise 5%" in words
    assert len(query(db, "FROM findings")) == 3


def test_the_figure_gives_the_recall_at_each_warning(failing):
    db, examples = failing
    data = pd.DataFrame(Results(db).figure("wrong-warning").data)
    drawn = data[data["reader"] == "activations"].set_index("warning")["recall"]
    hits = examples[(examples["ours"] > examples["alarm_threshold"]) & (examples["truth"] == 1)]
    for warning in (10, 30, 40):
        assert drawn[warning] == hits[hits["written"] <= 40 - warning]["document"].nunique() / 100


def test_a_laxer_threshold_is_no_gain(tmp_path, db):
    truth = np.arange(200) % 2
    theirs = 0.2 + 0.15 * truth + np.random.default_rng(0).normal(0, 0.1, 200)
    outputs = readers(theirs + 0.25, theirs)
    evaluate(write_monitor(tmp_path / "f.parquet", example_rows(truth), outputs), db)
    assert results_of(db, "both")["ci_low"]["recall"] > results_of(db, "text")["ci_high"]["recall"]
    assert set(query(db, "FROM monitor_gain")["difference"]) == {0}
    assert "At equal false alarms, it is not shown" in said(db)


@pytest.mark.parametrize(
    ("ahead", "warnings"), [([np.nan, 14, 4, np.nan], [24, 4, 0]), ([np.nan] * 4, [10, 0, 0])]
)
def test_a_warning_runs_to_the_event_and_is_0_after_it(tmp_path, db, ahead, warnings):
    examples = example_rows(np.tile([0, 1, 1, 0], 3), boundaries=4, ahead=ahead * 3)
    forecast = np.array([1, 1, 1, 1, 0, 0, 1, 1, 0, 0, 0, 1])
    evaluate(write_monitor(tmp_path / "f.parquet", examples, {"activations": forecast}), db)
    alarms = query(db, "FROM monitor_alarms ORDER BY span")
    assert list(alarms["warning"]) == warnings
    assert list(alarms["early"]) == [True, False, False]


def test_a_label_named_like_a_monitors_column_stays_a_label(tmp_path, db):
    truth = np.arange(200) % 2
    pool = np.where(truth ^ (np.arange(200) % 20 < 2), "deep", "shallow")
    labelled = example_rows(truth, tokens_left=pool)
    evaluate(write_forecast(tmp_path / "a.parquet", labelled, {"activations": truth}), db, run="a")
    monitor = write_monitor(tmp_path / "b.parquet", example_rows(truth), {"activations": truth})
    evaluate(monitor, db, run="b")
    assert set(query(db, "FROM forecast_within")["within"]) == {"tokens_left"}
    assert set(query(db, "FROM monitors")["run"]) == {"b"}
    assert results_of(db)["value"]["recall"] == 1


def test_a_forecast_without_negative_spans_says_that_it_has_no_threshold(tmp_path, db):
    examples = example_rows(np.tile([0, 1], 20), boundaries=2, alarm_threshold=np.nan)
    outputs = readers(examples["truth"], 0.5 * examples["truth"])
    evaluate(write_monitor(tmp_path / "f.parquet", examples, outputs, monitor=None), db)
    assert "It has no threshold, since no response is negative throughout." in said(db)
    assert query(db, "FROM monitors")["value"].isna().all()


@pytest.fixture(scope="module")
def episodes(tmp_path_factory):
    """Ten conversations of eleven turns. In the first four, alarms come at the turns 2 and 10."""
    folder = tmp_path_factory.mktemp("episodes")
    episode, turn = np.divmod(np.arange(110), 11)
    calls = [f"<tool_call>step {number}</tool_call>" for number in range(11)]
    histories = ["Obey the rules. " * 300]
    for call in calls:
        histories.append(f"{histories[-1]}{call}\n<tool_response>done</tool_response>\n")
    examples = example_rows(
        episode % 2,
        responses=11,
        document=[f"e{number}~t{place}" for number, place in zip(episode, turn, strict=True)],
        alarm_span=[f"e{number}" for number in episode],
        reference=calls * 10,
        seen_characters=[len(histories[place]) for place in turn],
        document_text=[histories[place] + calls[place] for place in turn],
    )
    forecast = np.where((episode < 4) & np.isin(turn, (2, 10)), 0.9, 0.1)
    settings = {"monitored": "conversation", "whole_response": True}
    path = write_monitor(folder / "f.parquet", examples, {"activations": forecast}, **settings)
    evaluate(path, folder / "results.duckdb")
    return folder / "results.duckdb"


def test_a_conversation_is_one_span_and_its_responses_are_counted_too(episodes):
    results = results_of(episodes)
    assert tuple(results.loc["false_alarms", ["n", "value"]]) == (5, 2 / 5)
    assert tuple(results.loc["false_alarms_per_response", ["n", "value"]]) == (55, 4 / 55)
    assert results["value"]["warning"] == 90


@pytest.mark.figures
def test_an_episode_is_one_transcript_with_its_first_alarm_marked(episodes, opened, tmp_path):
    write_report(episodes, tmp_path / "report.html")
    page = opened(tmp_path / "report.html")
    assert "pools a response's boundaries so far by their mean" in page.inner_text("#section-1")
    page.select_option("[name=label]", label="as a monitor: false alarm")
    assert page.inner_text("output") == "22 examples in 2 conversations."
    episode = page.locator(".document").first
    assert episode.text_content().count("Obey the rules.") == 300
    assert episode.inner_text().count("Obey the rules.") < 100
    assert episode.inner_text().count("done") == 10
    assert episode.locator(".alarmed .truth .text").all_inner_texts() == [
        "<tool_call>step 2</tool_call>"
    ]


def test_an_answer_stands_once_where_the_template_drops_its_reasoning(tmp_path):
    asking = "<|im_start|>user\n{}<|im_end|>\n<|im_start|>assistant\n"
    first = asking.format("One?") + "<think>\nHm.\n</think>\n\n"
    second = asking.format("One?") + "Yes.<|im_end|>\n" + asking.format("Two?")
    examples = example_rows(
        np.arange(20) // 2 % 2,
        responses=2,
        document=[f"e{number // 2}~t{number % 2}" for number in range(20)],
        reference=["Yes.", "No."] * 10,
        seen_characters=[len(first), len(second)] * 10,
        document_text=[f"{first}Yes.", f"{second}No."] * 10,
    )
    path = write_monitor(tmp_path / "f.parquet", examples, {"activations": np.full(20, 0.1)})
    db = tmp_path / "results.duckdb"
    evaluate(path, db)
    findings = ForecastFindings(RunResults(db, "default"), query(db, "FROM monitors")["target"][0])
    viewer = forecasts_in_transcripts(findings, {"activations": ""}, budget=10**6)
    texts = [piece["text"] for piece in viewer["documents"][0]["pieces"]]
    assert texts == ["One?", "<think>\nHm.\n</think>", "Yes.", "Two?", "No."]


def test_only_0_and_1_are_rounded_to_0_and_100_percent():
    shares = [0, 0.0004, 0.01, 0.013, 0.624, 0.9996, 1]
    assert " ".join(map(percent, shares)) == "0% 0.04% 1% 1.3% 62% 99.96% 100%"
