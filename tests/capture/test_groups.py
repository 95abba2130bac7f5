"""What belongs together: `--group`, few-shot examples, and the leaks that are left."""

import json
from collections import defaultdict

import pytest

import psc_capture
from psc_capture.settings import Capture
from psc_capture.stages import CapturePlan
from psc_core import PscError, Store, read_corpus
from psc_core.corpus import reader
from psc_core.corpus.reader import Corpus
from psc_core.store.leaks import find_leak
from support.manual import ROOT

SHOTS = [("What is 1 + 1?", "It is 2."), ("What is 2 + 2?", "It is 4.")]


def write(folder, rows):
    path = folder / "corpus.jsonl"
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def chat(*exchanges, **columns):
    messages = []
    for question, answer in exchanges:
        messages.append({"role": "user", "content": question})
        messages.append({"role": "assistant", "content": answer})
    return {"messages": messages, **columns}


def plain(prompt, **columns):
    return {"prompt": prompt, "completion": "One.\n\nTwo.", **columns}


def partition(path, group=None):
    """The rows' numbers, as a list for each group."""
    rows_of_group = defaultdict(list)
    for number, documents in enumerate(Corpus(path, group=group)):
        [name] = {document.group for document in documents}
        rows_of_group[name].append(number)
    return sorted(rows_of_group.values())


def test_a_column_says_what_belongs_together_and_stays_a_label(tmp_path, smollm3):
    rows = [plain(f"Ask {n}", Source=source) for n, source in enumerate([1, 1.0, 2, "1", 2.5])]
    psc_capture.capture(write(tmp_path, rows), smollm3, tmp_path / "store", group="Source")
    frame = Store(tmp_path / "store").frame().query("paragraph == 0")
    assert frame["group"].tolist() == ["1", "1", "2", "1", "2.5"]
    assert frame["label_source"].astype(float).tolist() == [1, 1, 2, 1, 2.5]
    with pytest.raises(PscError, match="group was source"):
        psc_capture.capture(tmp_path / "corpus.jsonl", smollm3, tmp_path / "store")


def test_the_column_group_has_one_spelling_of_a_number(tmp_path):
    rows = [plain(f"Ask {n}", group=group) for n, group in enumerate([1, 1.0, 2.0])]
    assert [document.group for document in read_corpus(write(tmp_path, rows))] == ["1", "1", "2.0"]


@pytest.mark.parametrize(
    ("values", "column", "message"),
    [
        (["a", "b"], "topc", "Unknown column for --group 'topc'. Did you mean 'topic'"),
        (["a", None, " "], "topic", "row 2, has no value in 'topic'.* 2 of the 3 rows"),
        ([1, "NA"], "topic", "row 2, has no value"),
        ([["a"]], "topic", "needs one word or number"),
    ],
)
def test_a_missing_column_or_value_is_refused(tmp_path, values, column, message):
    path = write(tmp_path, [plain(f"Ask {n}", topic=value) for n, value in enumerate(values)])
    with pytest.raises(PscError, match=message):
        partition(path, column)


def test_no_column_parts_the_samples_or_the_turns_of_a_prompt(tmp_path):
    rows = [
        plain("Ask", id="a", rater="x"),
        plain("Ask", id="b", rater="y"),
        plain("First", id="c~t0", rater="z"),
        plain("Second", id="c~t1", rater="w"),
        plain("Ask", id="d", rater="v", system="Another setting."),
    ]
    assert partition(write(tmp_path, rows), "rater") == [[0, 1], [2, 3], [4]]


def test_a_column_may_part_the_one_prompt_of_a_whole_corpus(tmp_path):
    rows = [plain("Write a story.", id=f"s{n}", seed=n // 2) for n in range(12)]
    assert len(partition(write(tmp_path, rows), "seed")) == 6


def test_prompts_that_share_their_shots_are_not_one_group(tmp_path):
    rows = [chat(*SHOTS, (f"Ask {n // 2}", f"Sample {n}.")) for n in range(12)]
    path = write(tmp_path, rows)
    assert partition(path) == [[n, n + 1] for n in range(0, 12, 2)]
    documents = list(read_corpus(path))
    assert [document.completion for document in documents] == [f"Sample {n}." for n in range(12)]
    assert {(document.turn, len(document.history)) for document in documents} == {(0, 5)}


def test_shots_that_are_drawn_from_a_pool_are_found_too(tmp_path):
    pool = [(f"Shot {n}?", f"Answer {n}.") for n in range(4)]
    rows = [chat(pool[n % 4], pool[(n + 1) % 4], (f"Ask {n}", "So.")) for n in range(20)]
    assert len(list(read_corpus(write(tmp_path, rows)))) == 20
    assert len(partition(tmp_path / "corpus.jsonl")) == 20


@pytest.mark.parametrize(
    "shots_of",
    [lambda n: (n % 30, (7 * n + n // 30 + 1) % 30), lambda n: (n % 20, 20 + n % 20)],
    ids=["a large pool", "by subject"],
)
def test_shots_that_few_conversations_share_are_found_in_a_few_shot_corpus(tmp_path, shots_of):
    pool = [(f"Shot {n}?", f"Answer {n}.") for n in range(40)]
    rows = [chat(*(pool[shot] for shot in shots_of(n)), (f"Ask {n}", "So.")) for n in range(80)]
    path = write(tmp_path, rows)
    assert [document.prompt for document in read_corpus(path)] == [f"Ask {n}" for n in range(80)]
    assert len(partition(path)) == 80


def test_the_branches_of_a_conversation_are_one_group(tmp_path):
    rows = [chat((f"Ask {n // 4}", "So."), (f"Why {n}?", "So.")) for n in range(80)]
    assert len(partition(write(tmp_path, rows))) == 20


def test_shots_before_a_generated_response_or_in_its_prompt_decide_no_group(tmp_path):
    rows = [chat(*SHOTS, (f"Ask {n}", "")) for n in range(6)]
    rows = [{"messages": row["messages"][:-1], "completion": "So."} for row in rows]
    rows += [plain("Q: 1 + 1? A: 2.\n" * 500 + f"Q: {n}?") for n in range(6)]
    assert len(partition(write(tmp_path, rows))) == 12


@pytest.mark.parametrize(
    "conversation",
    [
        lambda question, n: chat((question, f"Sample {n}."), (f"Why {question} {n}?", "So.")),
        lambda question, n: chat((question, "The same."), (f"Stock doubt {n}", "So.")),
        lambda question, n: chat(
            (question, "The same."), *((f"{question} {turn}", "So.") for turn in range(n))
        ),
    ],
    ids=["samples", "stock follow-ups", "a log of each turn"],
)
def test_conversations_that_share_their_question_are_one_group(tmp_path, conversation):
    rows = [conversation(f"Ask {question}", n) for question in range(30) for n in range(26)]
    assert partition(write(tmp_path, rows)) == [list(range(n, n + 26)) for n in range(0, 780, 26)]


def test_an_opening_that_the_user_keeps_in_one_group_is_no_shot(tmp_path):
    rows = [chat(SHOTS[0], (f"Why {n}?", "So."), group="sum") for n in range(6)]
    assert len(list(read_corpus(write(tmp_path, rows)))) == 12


@pytest.mark.parametrize(
    ("groups", "leaks"), [([None, None], False), (["x", "y"], False), (["x", None], True)]
)
def test_a_parted_prompt_leaks_unless_the_user_asked_for_it(tmp_path, smollm3, groups, leaks):
    rows = [plain("Ask", id=f"d{n}", group=group) for n, group in enumerate(groups)]
    psc_capture.capture(write(tmp_path, rows), smollm3, tmp_path / "store")
    assert ("stand in two groups" in (find_leak(Store(tmp_path / "store")) or "")) == leaks


def test_shots_that_were_stored_as_examples_leak(tmp_path, smollm3):
    rows = [plain("The shot", id=f"c{n}~t0", group=f"g{n}") for n in range(6)]
    psc_capture.capture(write(tmp_path, rows), smollm3, tmp_path / "store")
    assert "an example in 6 groups" in find_leak(Store(tmp_path / "store"))


def test_a_store_of_format_1_has_groups_that_do_not_leak():
    assert find_leak(Store(ROOT / "tests/releases/1/store")) is None


def test_a_stored_label_keeps_a_name_that_psc_has_since_taken(tmp_path, smollm3, monkeypatch):
    path = write(tmp_path, [plain("Ask", fold=3)])
    with monkeypatch.context() as earlier:
        earlier.setattr(reader, "RESULT_COLUMNS", reader.RESULT_COLUMNS - {"fold"})
        psc_capture.capture(path, smollm3, tmp_path / "store")
    assert psc_capture.capture(path, smollm3, tmp_path / "store")
    assert Store(tmp_path / "store").labels.names == ["fold"]


def test_a_study_refuses_a_missing_column_before_it_generates(tmp_path):
    plan = CapturePlan(Capture(tmp_path / "corpus.jsonl", "model", tmp_path / "s", group="topic"))
    plan.check_labels([{"topic": "tides"}])
    with pytest.raises(PscError, match="Unknown column for --group 'topic'"):
        plan.check_labels([{"subject": "tides"}])
