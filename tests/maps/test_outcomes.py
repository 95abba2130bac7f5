"""Outcomes as plugins, on stored responses and on rollouts."""

import json
from types import ModuleType

import numpy as np
import pytest

import psc_capture
import psc_maps
from psc_core import (
    Division,
    Generation,
    Outcome,
    PscError,
    Store,
    hookimpl,
    internal,
    load_model,
    plugins,
)
from psc_maps.forecasts.question import read_question
from psc_maps.forecasts.settings import FitForecast
from psc_maps.outcomes.actual import actual_outcomes
from psc_maps.outcomes.named import NamedOutcome, find_outcome
from psc_maps.outcomes.rollout_future import FutureBuilder
from psc_maps.outcomes.stored_future import stored_futures
from support.manual import blocks

CORPUS = {
    "plain": {"completion": "# Plan\n\nWait, 12.\n\nOr so.\n\nWait, it is 1/2.\n\nDone."},
    "thinks": {"completion": "<think>\nIt is \\boxed{4}.\n\nOr 6.\n</think>\n\nHm.\n\nI say 5."},
    "cut": {"completion": "One.\n\nWait 7.\n\nThree.\n\nFour and", "finished": False},
}
FIELDS = (
    *("text", "answer", "finished", "unit", "unit_ends", "index", "last", "tokens"),
    "section_tokens",
)


@pytest.fixture(scope="module")
def examples_of(tmp_path_factory, smollm3):
    folder = tmp_path_factory.mktemp("outcomes")
    rows = [{"id": name, "prompt": name} | row for name, row in CORPUS.items()]
    (folder / "c.jsonl").write_text("\n".join(map(json.dumps, rows)))

    def examples(document, section="all"):
        if not (folder / section).exists():
            psc_capture.capture(folder / "c.jsonl", smollm3, folder / section, section=section)
        store = Store(folder / section).with_cut_units()
        return [example for example in store.examples(0) if example.document == document]

    return examples


@pytest.fixture
def register(monkeypatch):
    """Registers an outcome called `mine`, from its `read` and its declarations."""
    monkeypatch.setattr(plugins(), "registrations", list(plugins().registrations))

    def add(read, **declarations):
        members = {"read": staticmethod(read), **declarations}

        class Plugin:
            @hookimpl
            def register_outcomes(self, register):
                register("mine", "A test.", type("Mine", (Outcome,), members))

        plugins().add("my-plugin", Plugin())
        return "mine"

    return add


@pytest.mark.parametrize("section", ["all", "reasoning", "answer"])
@pytest.mark.parametrize("document", CORPUS)
def test_a_rollout_that_repeats_the_response_has_its_future(
    examples_of, smollm3, document, section
):
    builder = FutureBuilder(load_model(smollm3), Division(section=section))
    examples = examples_of(document, section)
    for example, stored in zip(examples, stored_futures(examples) if examples else [], strict=True):
        rest = list(example.tokens[example.position + 1 :])
        unit_tokens = len(example.reference_tokens)
        rollouts = [
            builder.build(example, Generation("", rest, example.finished)),
            builder.build(example, Generation(stored.text, [], example.finished)),
            builder.build(
                example, Generation("", rest[unit_tokens:], example.finished), rest[:unit_tokens]
            ),
        ]
        for rollout in rollouts:
            for field in FIELDS:
                assert getattr(rollout, field) == getattr(stored, field), (field, example.id)


@pytest.mark.parametrize(
    ("boundary", "text", "finished", "answer"),
    [
        (1, "Or 8.\n</think>\n\nIt is 9.", True, "9"),
        (1, "Or 8.\n</think>\n\nWho can tell that?", True, "no answer"),
        (1, "Or 8.", True, "unfinished"),
        (2, "It is \\boxed{9}. To check", False, "unfinished"),
        (3, "Done.", True, "no answer"),
    ],
)
def test_an_answer_is_never_taken_from_the_reasoning(
    examples_of, smollm3, boundary, text, finished, answer
):
    builder = FutureBuilder(load_model(smollm3), Division())
    future = builder.build(examples_of("thinks")[boundary], Generation(text, [], finished))
    assert NamedOutcome("answer").spell(future) == answer


def test_an_answer_before_the_boundary_counts_and_a_match_there_does_not(examples_of, smollm3):
    builder = FutureBuilder(load_model(smollm3), Division())
    future = builder.build(examples_of("plain")[-1], Generation("That is all.", [], True))
    assert NamedOutcome("answer").spell(future) == "0.5"
    assert NamedOutcome("matches:Wait").spell(future) == "false"


def test_a_rollout_keeps_the_first_space_that_sentencepiece_drops(smollm3, monkeypatch):
    model = load_model(smollm3)
    decode = model.detokenize
    monkeypatch.setattr(model, "detokenize", lambda tokens: decode(tokens).removeprefix(" "))
    assert FutureBuilder(model, Division()).text_of(model.tokenize(" the tide")) == " the tide"


def test_next_is_the_first_unit_if_that_has_ended(examples_of, smollm3):
    builder = FutureBuilder(load_model(smollm3), Division(), one_unit=True)
    example = examples_of("plain")[1]
    ended = builder.build(example, Generation("So.\n\nAnd", [], True))
    cut_off = builder.build(example, Generation("So it", [], False))
    assert [NamedOutcome("next").spell(future) for future in (ended, cut_off)] == [
        "So.",
        "unfinished",
    ]


@pytest.mark.parametrize(
    ("name", "document", "section", "expected"),
    [
        ("answer", "plain", "all", "0.5 0.5 0.5 0.5 0.5!"),
        ("answer", "thinks", "all", "5 5 5 5!"),
        ("answer", "thinks", "reasoning", "5 5"),
        ("answer", "cut", "all", "unfinished unfinished unfinished unfinished"),
        ("matches:Wait", "plain", "all", "true true! true true! false!"),
        ("matches:Wait", "cut", "all", "true true! unfinished unfinished"),
        (r"matches:\AWait", "plain", "all", "false! true! false! true! false!"),
        ("last", "thinks", "all", "false! true! false! true!"),
        ("kind", "cut", "all", "first! body! body! unfinished"),
    ],
)
def test_a_unit_settles_the_outcome_that_it_decides(examples_of, name, document, section, expected):
    actuals = actual_outcomes(NamedOutcome(name), examples_of(document, section))
    marked = [f"{outcome}!" if settles else outcome for outcome, settles in actuals]
    assert marked == expected.split()


def test_a_plugin_sees_nothing_beyond_the_horizon(examples_of, smollm3):
    horizon = len(load_model(smollm3).tokenize("# Plan\n\nWait"))
    future = next(stored_futures(examples_of("plain"), horizon))
    assert (future.text, future.answer.strip()) == ("# Plan\n\nWait",) * 2
    assert (future.finished, future.tokens) == (False, horizon)
    assert next(stored_futures(examples_of("plain"), 1)).unit == "#"


@pytest.mark.parametrize(
    ("read", "declarations", "message"),
    [
        (lambda future: 1 / 0, {}, "'mine' of my-plugin failed with ZeroDivisionError"),
        (lambda future: ["a"], {}, r"gave \['a'\]. It must give a string"),
        (lambda future: float("nan"), {}, "gave nan"),
        (lambda future: np.int64(3), {}, "is a number, and rollouts are counted by class"),
        (lambda future: future.labels["gold"], {}, "Unknown label 'gold'"),
        (lambda future: True, {"scope": "all"}, "has the scope 'all'"),
    ],
)
def test_a_plugins_fault_is_named(register, examples_of, read, declarations, message):
    with pytest.raises(PscError, match=message):
        actual_outcomes(NamedOutcome(register(read, **declarations)), examples_of("plain"))


def test_a_name_without_its_argument_is_left_to_a_label():
    assert find_outcome("correct") is find_outcome("last:word") is find_outcome("topic") is None
    with pytest.raises(PscError, match="write correct:LABEL"):
        NamedOutcome("correct")
    with pytest.raises(PscError, match="Did you mean 'answer'"):
        NamedOutcome("answers")


def test_near_matches_of_a_plugin_form_no_chain(register):
    name = register(str, are_same=lambda self, first, second: abs(int(first) - int(second)) < 2)
    merged = NamedOutcome(name).merge(["1", "2", "unfinished", "3", "4"])
    assert merged == {"1": "1", "2": "1", "unfinished": "unfinished", "3": "3", "4": "3"}


def forecast_truths(tmp_path, llama, rows, target):
    """Return the class of each document, as a forecast of the target has it."""
    lines = [json.dumps({"id": f"d{n}", "prompt": f"Go {n}"} | row) for n, row in enumerate(rows)]
    (tmp_path / "c.jsonl").write_text("\n".join(lines))
    psc_capture.capture(tmp_path / "c.jsonl", llama, tmp_path / "s", layers="0")
    settings = FitForecast(tmp_path / "s", target, tmp_path / "f")
    question = read_question(settings)
    documents = question.store.rows(["document"])["document"].to_numpy()[question.indices]
    classes = [question.classes[int(truth)] for truth in question.truths]
    return list(dict(zip(documents, classes, strict=True)).values())


def test_a_few_answers_are_classes_and_a_cut_off_response_has_its_own(tmp_path, llama):
    texts = ["It is 1/2.", "So.\n\nIt is 0.50", "It is 2.", "It is 3.", "So.\n\nIt is 3"]
    rows = [{"completion": text, "finished": text != texts[-1]} for text in texts] * 6
    expected = ["0.5", "0.5", "2", "3", "unfinished"] * 6
    assert forecast_truths(tmp_path, llama, rows, "answer") == expected


@pytest.mark.parametrize("target", ["answer", "next"])
def test_open_answers_are_refused_as_a_target(tmp_path, llama, target):
    rows = [{"completion": f"It is {number}."} for number in range(30)]
    with pytest.raises(PscError, match=r"(?s)has 30 values.*psc resample"):
        forecast_truths(tmp_path, llama, rows, target)


def test_a_label_outranks_an_outcome_of_its_name(tmp_path, llama):
    rows = [{"completion": "It is 4.", "answer": letter} for letter in "xy" * 15]
    assert forecast_truths(tmp_path, llama, rows, "answer") == list("xy" * 15)


def test_the_manuals_outcome_is_forecast_and_steered(register, store, tmp_path):
    [source] = [block for block in blocks("docs/plugins.md", "python") if "(Outcome)" in block]
    module = ModuleType(__name__)
    exec(source, vars(module))
    plugins().add("example", module)
    frame = store.frame()
    lengths = frame.groupby("document")["reference"].agg(lambda units: len(" ".join(units).split()))
    words = int(lengths.median())
    steering = psc_maps.Steering(examples=2, samples=2, random_directions=2, max_new_tokens=3)
    output = tmp_path / "out"
    settings = {"no_context": True, "layers": "1", "against": "none", "positive": "true"}
    psc_maps.forecast(store, f"longer:{words}", output, steering=steering, **settings)

    forecasts = internal.read_parquet(output / "forecasts.parquet").to_pandas()
    is_longer = (lengths > words) & frame.groupby("document")["finished"].all()
    assert forecasts["truth"].tolist() == is_longer[forecasts["document"]].tolist()
    steered = internal.read_parquet(output / "steering.parquet").to_pandas()
    assert len(steered) == 2 * 7 * 2
    assert not steered["finished"].all()
    assert (steered["value"][~steered["finished"]] == 0).all()
