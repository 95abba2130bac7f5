"""The built-in targets, on transcripts whose futures can be read off by eye."""

import json

import pytest

import psc_capture
from psc_core import Store, kit, load_model
from psc_maps.outcomes.grading.grader import Grader
from psc_maps.outcomes.matching import Pattern
from psc_maps.outcomes.named import NamedOutcome
from psc_maps.outcomes.stored_future import answer_text, stored_futures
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

    def values(target, document, section="all", horizon=None):
        if not (folder / section).exists():
            psc_capture.capture(folder / "c.jsonl", smollm3, folder / section, section=section)
        store = Store(folder / section).with_cut_units()
        examples = [example for example in store.examples(0) if example.prompt == f"Go {document}"]
        return [NamedOutcome(target).read(future) for future in stored_futures(examples, horizon)]

    return values


@pytest.fixture(scope="module")
def tokens(smollm3):
    return lambda text: len(load_model(smollm3).tokenize(text))


def test_the_remaining_length_is_counted_up_to_the_horizon(measure, tokens):
    units = CORPUS[0]["completion"].split("\n\n")
    lengths = [tokens("\n\n".join(units[n:])) for n in range(3)]
    assert measure("remaining", 0) == lengths
    assert measure("remaining", 0, horizon=lengths[1]) == [lengths[1], *lengths[1:]]
    assert measure("remaining", 1, horizon=2) == [2] * 5
    reasoning = [tokens("Hm.\n\nYes."), tokens("Yes.")]
    assert measure("remaining", 2, horizon=50) == [*reasoning, 50, 50]
    assert measure("remaining", 2, "reasoning") == reasoning


def test_a_unit_is_last_or_a_heading_only_if_it_ends_within_the_horizon(measure, tokens):
    last_unit = tokens("So -1,200.50 it is.")
    assert measure("last", 0) == [False, False, True]
    assert measure("last", 0, horizon=last_unit + 1) == [False, False, True]
    assert measure("last", 0, horizon=last_unit) == [False] * 3
    assert measure("last", 1, horizon=50) == [False] * 5
    assert measure("kind", 0) == ["first", "body", "body"]
    assert measure("kind", 1)[2] == "heading"
    assert measure("kind", 1, horizon=tokens("Four and"))[4] == "body"


def test_a_match_is_sought_in_the_text_to_come_and_nowhere_else(measure, tokens):
    assert measure("matches:Wait", 0) == [True, True, False]
    assert measure("matches:Go|im_end", 0) == [False] * 3
    assert measure(r"matches:\A\s*Wait", 1, horizon=8) == [False, False, True, False, False]
    through_the_match = tokens("# Plan\n\nWait")
    assert measure("matches:Wait", 0, horizon=through_the_match)[0] is True
    assert measure("matches:Wait", 0, horizon=through_the_match - 1)[0] is False


@pytest.mark.parametrize(
    ("pattern", "when_it_goes_on"),
    [
        (r"so$", None),
        (r"so\s*\Z", None),
        (r"And.*$", None),
        (r"\bso\b", None),
        (r"And.*", 0),
        (r"(?i)AND\b", 0),
        (r"(?x) s o  # A comment", 4),
    ],
)
def test_a_cut_is_not_the_end_of_the_text_or_of_a_word(pattern, when_it_goes_on):
    assert Pattern(pattern).first_match("And so", goes_on=False) is not None
    assert Pattern(pattern).first_match("And so", goes_on=True) == when_it_goes_on


def test_only_a_short_pattern_at_the_start_is_decided_at_once():
    for pattern in (r"\A\s*Wait", r"(?i)^\W*(wait|hmm)\b", r"\A[*+|]"):
        assert Pattern(pattern).decided_within < 20
    for pattern in ("Wait", r"\AWait|Hmm", r"\A.*Wait", "(?m)^Wait", r"\A.{900}"):
        assert Pattern(pattern).decided_within is None


def test_a_cut_off_response_is_wrong_unless_it_marked_its_answer(measure):
    assert measure("correct:answer", 0) == [True] * 3
    assert measure("correct:answer", 1) == [False] * 5
    assert measure("correct:answer", 2) == [None] * 4


@pytest.mark.parametrize(
    ("gold", "text", "right"),
    [
        (7, "So \\boxed{7}. To check this, we", True),
        (7, "The answer is 7. Let me check that 3 +", True),
        (7, "#### 7\nAnd", True),
        ("B", "The answer is B.\n\nThe answer is A", True),
        (7, "So \\boxed{7", False),
        (7, "The answer is 7", False),
        (7, "#### 7", False),
        (7, "Then 3 + 4 = 7. Next we", False),
        ("Paris", "It may be Paris, or", False),
        ("no", "No doubt the", False),
    ],
)
def test_only_an_answer_that_was_marked_in_full_counts_before_a_cut(gold, text, right):
    assert Grader().grade(gold, text, cut_off=True) is right


@pytest.mark.parametrize("section", ["all", "reasoning", "answer"])
def test_the_answer_is_graded_and_never_the_reasoning(measure, section):
    assert set(measure("correct:answer", 3, section)) == {False}
    assert set(measure("correct:answer", 4, section)) == {True}


def test_a_trace_that_never_closes_has_no_answer():
    text = "<think>\nIt is 4.\n\nSurely."
    assert answer_text(text, kit.find_sections(text, 0, kit.Markers())) == ""


def test_a_store_of_format_1_has_its_last_paragraph_among_the_text_to_come():
    examples = Store(ROOT / "tests/releases/1/store").examples(0)
    examples = [example for example in examples if example.document == examples[0].document]
    futures = stored_futures(examples)
    assert all(future.text.endswith(examples[-1].reference) for future in futures)
