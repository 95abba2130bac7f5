"""The built-in targets, on transcripts whose futures can be read off by eye."""

import json

import pytest

import psc_capture
from psc_core import Store, kit, load_model
from psc_maps.forecasts.built_in import answer_text, built_in, futures
from support.manual import ROOT

CORPUS = [
    {"completion": "# Plan\n\nWait, it is 12.\n\nSo -1,200.50 it is.", "answer": -1200.5},
    {"completion": "One.\n\nTwo.\n\nWait 7\n\nThree.\n\nFour and", "answer": 7, "finished": False},
    {"completion": "<think>\nHm.\n\nYes.\n</think>\n\nIt is 5-3.\n\nAnd", "finished": False},
    {"completion": "<think>\nIt is \\boxed{4}.\n</think>\n\nI say 5.", "answer": 4},
    {"completion": "<think>\nIt is \\boxed{4}.\n</think>\n\nI say 5.", "answer": 5},
]


@pytest.fixture(scope="module")
def measure(tmp_path_factory, smollm3):
    folder = tmp_path_factory.mktemp("targets")
    lines = (json.dumps({"prompt": f"Go {n}"} | row) + "\n" for n, row in enumerate(CORPUS))
    (folder / "c.jsonl").write_text("".join(lines))

    def values(target, document, section="all"):
        psc_capture.capture(folder / "c.jsonl", smollm3, folder / section, section=section)
        store = Store(folder / section)
        own = [row for row in store.examples(0) if row["prompt"] == f"Go {document}"]
        return [built_in(target).measure(one)[0] for one in futures(own)]

    return values


def test_the_remaining_length_is_known_only_for_a_section_that_ended(measure, smollm3):
    def tokens(*texts):
        return [len(load_model(smollm3).tokenize(text)) for text in texts]

    units = CORPUS[0]["completion"].split("\n\n")
    assert measure("remaining", 0) == tokens(*("\n\n".join(units[n:]) for n in range(3)))
    assert measure("remaining", 1) == [None] * 4
    reasoning = tokens("Hm.\n\nYes.", "Yes.")
    assert measure("remaining", 2) == [*reasoning, None]
    assert measure("remaining", 2, "reasoning") == reasoning
    assert measure("last", 0) == [False, False, True]
    assert measure("last", 1) == [False, False, False, None]
    assert measure("kind", 0) == ["first", "body", "body"]
    assert measure("kind", 1)[2] == "heading"


def test_a_match_is_sought_in_the_text_to_come_and_nowhere_else(measure):
    assert measure("matches:Wait", 0) == [True, True, False]
    assert measure("matches:Go|im_end", 0) == [False] * 3
    assert measure("matches:Wait", 1) == [True, True, True, None]
    assert measure(r"matches:\A\s*Wait", 1) == [False, False, True, False]


def test_only_a_finished_response_is_graded(measure):
    assert measure("correct:answer", 0) == [True] * 3
    assert measure("correct:answer", 1) == [None] * 4
    assert measure("correct:answer", 2) == [None] * 3


@pytest.mark.parametrize("section", ["all", "reasoning", "answer"])
def test_the_answer_is_graded_and_never_the_reasoning(measure, section):
    assert set(measure("correct:answer", 3, section)) == {False}
    assert set(measure("correct:answer", 4, section)) == {True}


def test_a_trace_that_never_closes_has_no_answer():
    text = "<think>\nIt is 4.\n\nSurely."
    assert answer_text(text, kit.find_sections(text, 0, kit.Markers())) is None


def test_a_store_of_format_1_has_its_last_paragraph_among_the_text_to_come():
    store = Store(ROOT / "tests/releases/1/store")
    first = store.examples(0)[0]["document"]
    rows = [row for row in store.examples(0) if row["document"] == first]
    assert all(one.text.endswith(rows[-1]["reference"]) for one in futures(rows))
