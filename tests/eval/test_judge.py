import json
from collections import Counter
from threading import Barrier

import pytest

from psc_core import PscError
from psc_eval import query
from psc_eval.scorers.rubric import AXES, read_reply
from support.chat_server import chat_server


def reply(subject):
    return json.dumps(
        {
            name: {"reasoning": "3 points", "score": subject if name == "subject" else 1}
            for name in AXES
        }
    )


def guess_in(request):
    return json.loads(request["messages"][1]["content"])["GUESS"]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (reply(0), 0),
        (f"Sure!\n```json\n{reply(4)}\n```", 4),
        (reply("2"), 2),
        ('{"subject": "2 topics differ, score: -1"}', -1),
        ("**Subject**: 2 topics differ, score: -1", -1),
        ('{"subject": "2 topics differ"}', None),
        ('{"score":', None),
        ("null", None),
        (reply(None), None),
        (reply(5), None),
        (reply(2.5), None),
        (reply(True), None),
        (f"<think>First try: {reply(0)} No.</think>{reply(1)}", 1),
        (f"First try: {reply(0)} No.</think>\n{reply(1)}", 1),
        (f"<think>First try: {reply(0)} No, wait", None),
        (reply(3).replace("3 points", "it writes </think>"), 3),
    ],
)
def test_a_reply_gives_its_stated_value_or_none(text, expected):
    assert read_reply(text)["subject"] == expected


def test_failures_are_null_and_counted_and_a_rerun_pays_only_for_them(scored, db, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-secret")
    calls = Counter()
    answers = {"good": reply(4), "none": reply(-1), "cut": '{"score":', "down": 500, "gone": None}

    def script(request):
        calls[guess := guess_in(request)] += 1
        return (429 if calls[guess] == 1 else reply(2)) if guess == "busy" else answers[guess]

    rows = [{"example": name, "text": name} for name in (*answers, "busy")]
    with chat_server(script) as (address, requests):
        options = {"rubric": {"api_base": address, "retries": 1}}
        sql = scored(rows, "rubric", options=options)
        assert calls == {"good": 1, "none": 1, "cut": 1, "down": 2, "gone": 2, "busy": 2}
        found = sql("SELECT example, value FROM scores WHERE metric = 'rubric_subject'")
        assert dict(found.fillna(99).values) == {
            "good": 4,
            "none": -1,
            "busy": 2,
            "cut": 99,
            "down": 99,
            "gone": 99,
        }
        summary = sql("SELECT n, mean, failed FROM summary WHERE metric = 'rubric_subject'")
        assert summary.values.tolist() == [[2, 3, 3]]
        kept = sql(
            "SELECT reply, input_tokens, output_tokens FROM judgements WHERE example = 'cut'"
        )
        assert kept.values.tolist() == [['{"score":', 11, 7]]
        levels = sql(
            "SELECT share FROM rubric_levels WHERE metric = 'rubric_subject' ORDER BY level"
        )
        assert list(levels["share"]) == [1, 1, 1, 0.5, 0.5]
        assert "sk-secret" not in sql("FROM judgements").to_csv() + sql("FROM settings").to_csv()

        calls.clear()
        answers |= dict.fromkeys(("cut", "down", "gone"), reply(0))
        scored(rows, "rubric", options=options | {"rubric": options["rubric"] | {"concurrency": 2}})
    assert calls == {"cut": 1, "down": 1, "gone": 1}
    assert query(
        db, "SELECT n, failed FROM summary WHERE metric = 'rubric_subject'"
    ).values.tolist() == [[5, 0]]
    axes = requests[0]["response_format"]["json_schema"]["schema"]["properties"]
    assert (requests[0]["model"], len(axes), list(axes["tone"]["properties"])) == (
        "gpt-6-luna",
        9,
        ["reasoning", "score"],
    )


def test_requests_overlap(scored):
    together = Barrier(4, timeout=20)
    with chat_server(lambda request: reply(together.wait())) as (address, _):
        sql = scored(
            [{"text": str(n)} for n in range(4)],
            "rubric",
            options={"rubric": {"api_base": address}},
        )
    assert sorted(sql("FROM scores WHERE metric = 'rubric_subject'")["value"]) == [0, 1, 2, 3]


def test_a_refused_key_stops_the_judge_early_and_keeps_the_other_scores(scored, db):
    rows = [{"text": str(n)} for n in range(100)]
    with (
        chat_server(lambda request: 401) as (address, requests),
        pytest.raises(PscError, match="401"),
    ):
        scored(
            rows, "rubric", "length", options={"rubric": {"api_base": address, "concurrency": 2}}
        )
    assert len(requests) == 8
    assert list(query(db, "FROM summary WHERE metric = 'rubric_tone'")["failed"]) == [100]
    assert list(query(db, "FROM summary WHERE metric = 'length'")["n"]) == [100]


def test_the_default_judge_needs_a_key_before_it_sends_anything(scored):
    with pytest.raises(PscError, match="needs OPENAI_API_KEY"):
        scored([{"text": "a"}], "rubric")


def test_a_retry_that_fails_keeps_the_partial_judgement_and_stops_nothing(scored):
    answers = iter([reply(None), 400])
    with chat_server(lambda request: next(answers)) as (address, _):
        for _attempt in range(2):
            sql = scored([{"text": "a"}], "rubric", options={"rubric": {"api_base": address}})
    assert sql("SELECT count(value) FROM scores").values.item() == 8


def test_a_reply_cut_while_thinking_is_null_and_half_a_character_loses_nothing(scored):
    answers = {
        "cut": (f"Perhaps {reply(0)} or", "length"),
        "odd": reply(3).replace("3 p", "\ud83d"),
    }
    with chat_server(lambda request: answers[guess_in(request)]) as (address, _):
        sql = scored([{"text": "cut"}, {"text": "odd"}], "rubric", options={"api_base": address})
    found = sql("FROM scores WHERE metric = 'rubric_subject' ORDER BY example")["value"]
    assert list(found.fillna(-9)) == [-9, 3]


def test_a_reasoning_model_is_asked_in_its_own_terms_and_its_last_day_is_told(scored, capsys):
    def script(request):
        if "max_tokens" in request:
            return ValueError(
                "Unsupported parameter: 'max_tokens' is not supported with this model."
            )
        if "temperature" in request:
            return ValueError(
                "Unsupported value: 'temperature' does not support 0 with this model."
            )
        return reply(2)

    with chat_server(script) as (address, requests):
        options = {"api_base": address, "model": "old", "concurrency": 1}
        sql = scored([{"text": "a"}, {"text": "b"}], "rubric", options=options)
    assert list(sql("FROM scores WHERE metric = 'rubric_subject'")["value"]) == [2, 2]
    assert (len(requests), requests[-1]["max_completion_tokens"]) == (4, 1200)
    said = capsys.readouterr().err
    assert "takes no temperature" in said
    assert "old is shut down on 2027-01-14" in said


def test_a_model_that_is_gone_is_named(scored):
    with chat_server(lambda request: 404) as (address, _):
        with pytest.raises(PscError, match="has no model gpt-6-luna"):
            scored([{"text": "a"}], "rubric", options={"api_base": address})
