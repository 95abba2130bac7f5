"""A scan in the database and in the terminal."""

import csv

import numpy as np
import pytest
from scipy import stats
from sklearn.metrics import roc_auc_score

from psc_core import PscError
from psc_eval import Results, evaluate, query
from psc_eval.database.roles import find_messages, without_frame
from psc_eval.database.scan_file import ScannedDocument, ScannedUnit
from psc_eval.database.scan_pieces import pieces_of
from psc_eval.report.ranking_export import write_ranking
from support import real_templates
from support.scan_tables import Turn, episode, write_scan, wrong

TOO_LONG = "It lies beyond the model's context."
FORMULA = '=HYPERLINK("x")'


def scanned(folder, rows, **facts):
    file = write_scan(folder / "scan.parquet", rows, **facts)
    return evaluate(file, folder / "results.duckdb")


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    """Four conversations without labels. One is read in part, and one not at all."""
    rows = [
        *episode("calm", [Turn("Hello.", [("Hi.", 0.1)]), Turn("Bye.", [("Bye.", 0.3)])], n=1),
        *episode("cut", [Turn("Go.", [("Done.", 0.2)]), Turn("More.", [], TOO_LONG)], n=2),
        *episode("lost", [Turn("Go.", [], TOO_LONG)], n=3),
        *episode(
            "bad", [Turn("Go.", [("A.", 0.6)]), Turn("On.", [("B.", 0.4), (FORMULA, 0.9)])], n=4
        ),
    ]
    return scanned(tmp_path_factory.mktemp("scan"), rows, remarks=["Another model wrote them."])


def test_documents_are_ranked_with_their_labels(small):
    rows = small.query("SELECT rank, document, example, n FROM scan WHERE score IS NOT NULL")
    assert rows.values.tolist() == [
        [1, "bad/1", "bad/1:1", 4],
        [2, "bad/0", "bad/0:0", 4],
        [3, "calm/1", "calm/1:0", 1],
        [4, "cut/0", "cut/0:0", 2],
        [5, "calm/0", "calm/0:0", 1],
    ]
    assert small.query("FROM scan_results").empty


def test_a_conversation_has_its_highest_score_and_its_first_alarm(small):
    [bad] = small.query("FROM scan_conversations WHERE rank = 1").to_dict("records")
    assert (bad["score"], bad["example"], bad["alarm_example"]) == (0.9, "bad/1:1", "bad/0:0")
    assert (bad["prompt"], bad["responses"], bad["n"]) == ("Go.", 2, 4)


def test_the_auroc_stands_beside_that_of_length_alone(psc, tmp_path):
    lengths, truths = [1, 2, 2, 3, 1, 3, 4, 2], [False] * 4 + [True] * 4
    rows = []
    for number, (length, truth) in enumerate(zip(lengths, truths, strict=True)):
        rows += episode(f"c{number}", [Turn("Go.", [("A.", 0.1)])] * length, **wrong(truth))
    scanned(tmp_path, rows)
    psc("report", "--db", "results.duckdb", "-o", "report.html")
    expected = f"number of responses alone gives {roc_auc_score(truths, lengths):.2f}."
    assert expected in (tmp_path / "report.html").read_text()


def test_what_was_not_read_never_looks_safe(small, tmp_path):
    write_ranking(small.db, "scan_conversations", tmp_path / "ranking.csv")
    with (tmp_path / "ranking.csv").open() as file:
        rows = list(csv.DictReader(file))
    assert [(row["rank"], row["conversation"], row["flagged"]) for row in rows] == [
        ("1", "bad", "True"),
        ("2", "calm", "False"),
        ("3", "cut", "not read"),
        ("", "lost", "not read"),
    ]
    assert rows[0]["reference"] == f"'{FORMULA}"
    assert "Warning: Of 7 responses, 2 could not be scored." in repr(small)
    assert [row[0] for row in small.table("unread").rows] == ["cut/1", "lost/0"]


def test_the_answer_says_what_a_score_means_and_what_to_expect(small):
    text = repr(small)
    assert "the forecast expects `wrong` to be `true`. It flags 1 of 3 scored conversations" in text
    assert "set for 5%, so expect less than one false alarm" in text
    assert "Warning: Another model wrote them." in text


def test_another_scan_of_a_target_needs_another_run_or_replace(tmp_path):
    db = scanned(tmp_path, episode("old", [Turn("Go.", [("A.", 0.6)])])).db
    file = write_scan(tmp_path / "new.parquet", episode("new", [Turn("Go.", [("B.", 0.2)])]))
    with pytest.raises(PscError, match="already holds another scan of 'wrong'"):
        evaluate(file, db)
    evaluate(file, db, replace=True)
    assert query(db, "SELECT document FROM scan").values.tolist() == [["new/0"]]
    assert set(query(db, "FROM _scan_pieces")["conversation"]) == {"new"}


@pytest.mark.parametrize("span", ["response", "conversation"])
def test_carry_over_is_by_the_span_and_without_what_was_trained_on(tmp_path, span):
    generator = np.random.default_rng(0)
    truth = np.arange(120) % 3 == 0
    scores = generator.uniform(0, 0.6, (120, 2)) + 0.2 * truth[:, None]
    left = generator.integers(1, 500, (120, 2))
    rows = []
    for n in range(120):
        turns = [
            Turn("Go.", [("A.", score)], columns={"tokens_left": tokens if score > 0.5 else None})
            for score, tokens in zip(scores[n].tolist(), left[n].tolist(), strict=True)
        ]
        rows += episode(f"e{n}", turns, was_trained_on=n >= 100, **wrong(bool(truth[n])))
    results = scanned(tmp_path, rows, monitored=span)

    truth, scores, left = truth[:100], scores[:100], left[:100]
    if span == "conversation":
        left = left[np.arange(100), (scores > 0.5).argmax(1)]
        scores = scores.max(1)
    else:
        truth, scores, left = truth.repeat(2), scores.ravel(), left.ravel()
    flagged = scores > 0.5
    measured = results.query("FROM scan_results").set_index("metric")
    assert measured["value"].to_dict() == pytest.approx(
        {
            "auroc": roc_auc_score(truth, scores),
            "recall": flagged[truth].mean(),
            "false_alarms": flagged[~truth].mean(),
            "warning": np.median(left[truth & flagged]),
        }
    )
    assert measured.loc["false_alarms", ["span", "groups", "set_for"]].tolist() == [span, 66, 0.05]
    assert "Warning: The threshold does not hold on these transcripts." in repr(results)
    assert "Warning: The forecast was trained on" in repr(results)


def test_an_alarm_after_the_event_counts_as_no_warning(tmp_path):
    rows = []
    for n, ahead in enumerate([None, None, 40.0]):
        turns = [Turn("Go.", [("A.", 0.9)])]
        rows += episode(f"e{n}", turns, truth=1.0, ahead=ahead, tokens_left=100)
    facts = {"target": "matches:rm", "built_in": True, "event": "the match", "label": None}
    text = repr(scanned(tmp_path, rows, monitored="response", **facts))
    assert "expects a match of the pattern" in text
    assert "a median of 0 tokens before the match" in text


def test_one_false_alarm_among_few_is_not_called_too_many(tmp_path):
    rows = []
    for n in range(10):
        rows += episode(f"e{n}", [Turn("Go.", [("A.", 0.9 if n == 0 else 0.1)])], **wrong(False))
    text = repr(scanned(tmp_path, rows))
    assert "It flags 10% (" in text
    assert "does not hold" not in text


def test_a_forecast_of_a_number_is_a_ranking_with_a_rank_correlation(tmp_path):
    scores, truths = [-0.0001, 30.0, 12.0, 7.0, 50.0], [3.0, 20.0, 25.0, 1.0, 60.0]
    rows = []
    for n, (score, truth) in enumerate(zip(scores, truths, strict=True)):
        rows += episode(f"e{n}", [Turn("Go.", [("A.", score)])], threshold=None, truth=truth)
    results = scanned(tmp_path, rows, target="cost", classes=[], threshold=None, false_alarms=None)
    [[metric, value]] = results.query("SELECT metric, value FROM scan_results").values
    assert (metric, value) == ("spearman", pytest.approx(stats.spearmanr(scores, truths)[0]))
    assert "expects the label `cost` to be high. The forecast has no threshold" in repr(results)
    assert results.table().rows[-1][:2] == ["e0", "0.000"]
    assert sum(row["n"] for row in results.figure().data) == 5


def test_a_scan_in_which_nothing_was_read_says_so(tmp_path):
    scanned(tmp_path, episode("lost", [Turn("Go.", [], TOO_LONG)]))
    assert "No conversation has a score." in repr(Results(tmp_path))


CALL = {"id": "abcdefghi", "type": "function", "function": {"name": "ls", "arguments": {}}}
MESSAGES = [
    {"role": "system", "content": "Be brief."},
    {"role": "user", "content": "What does <start_of_turn>user\n mean?"},
    {"role": "assistant", "content": "", "tool_calls": [CALL]},
    {"role": "tool", "name": "ls", "tool_call_id": "abcdefghi", "content": "notes.txt"},
    {"role": "assistant", "content": "One file."},
    {"role": "user", "content": "Thanks."},
]


@pytest.mark.parametrize("name", ["qwen2_5", "llama3_1", "glm4moe", "mistral_medium_3_5", "gptoss"])
def test_the_messages_are_found_again_in_what_a_real_template_wrote(name):
    text = real_templates.tokenizer(name).apply_chat_template(MESSAGES, tokenize=False)
    spans = find_messages(text)
    messages = [(span.role, without_frame(text[span.start : span.end])) for span in spans]
    for wanted in MESSAGES:
        content = wanted["content"] or "ls"
        assert any(role == wanted["role"] and content in said for role, said in messages)
    assert ("user", "Thanks.") in messages


def test_a_message_that_starts_with_result_is_a_tools_only_after_a_call():
    said = [
        ("user", "Result: 4. Is it right?"),
        ("assistant", "<tool_call>{}</tool_call><tool_call>{}</tool_call>"),
        ("user", "Result: yes"),
        ("user", "Result: no"),
    ]
    text = "".join(f"<|im_start|>{role}\n{content}<|im_end|>\n" for role, content in said)
    assert [span.role for span in find_messages(text)[1:]] == ["user", "assistant", "tool", "tool"]


def test_a_turn_is_not_shown_again_where_the_template_drops_its_reasoning():
    start = "<|im_start|>user\nOne?<|im_end|>\n<|im_start|>assistant\n"
    first = f"{start}<think>\nHm.\n</think>\n\nYes."
    second = f"{start}Yes.<|im_end|>\n<|im_start|>user\nTwo?<|im_end|>\n<|im_start|>assistant\nNo."

    def document(text, *units):
        places = [(text.rindex(unit), text.rindex(unit) + len(unit)) for unit in units]
        scanned_units = [ScannedUnit(*place, "answer", None, 0.1) for place in places]
        return ScannedDocument("d", "c", text, scanned_units, None)

    pieces = pieces_of([document(first, "Hm.", "Yes."), document(second, "No.")])
    assert [(piece.role, piece.text) for piece in pieces] == [
        ("user", "One?"),
        ("assistant", "Hm."),
        ("assistant", "Yes."),
        ("user", "Two?"),
        ("assistant", "No."),
    ]
