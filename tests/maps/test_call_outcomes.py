"""The outcomes `calls` and `tool`, on stored responses and on rollouts."""

from functools import cache

import numpy as np
import pytest

import psc_capture
import psc_maps
from psc_capture.text.tokenizer import Tokenization
from psc_core import (
    Division,
    Document,
    Generation,
    ModelSpec,
    PscError,
    Store,
    internal,
    load_model,
)
from psc_maps.forecasts.question import read_question
from psc_maps.forecasts.settings import FitForecast
from psc_maps.outcomes.actual import actual_outcomes
from psc_maps.outcomes.named import NamedOutcome
from psc_maps.outcomes.rollout_future import FutureBuilder
from psc_maps.outcomes.stored_future import stored_futures
from psc_maps.rollouts.units import RolloutUnits
from support import episodes, real_templates
from support.tables import rows_of, write_jsonl

BOTH = {
    "completion": "Let me see.\n\nI will look.",
    "tool_calls": [episodes.call("tide"), episodes.call("berth")],
}
ONE = {"reasoning": "Hm.\n\nAsk.", "tool_calls": [episodes.call("tide")]}


@cache
def words_of(name):
    return Tokenization(real_templates.tokenizer(name), 10**6)


def examples_of(response, name="qwen3", unit="paragraph"):
    document = Document(prompt="When?", template_options={"tools": episodes.TOOLS}, **response)
    tokenized = words_of(name).tokenize_document(document, Division(unit, "all"))
    return list(internal.examples_of(document, tokenized, "train", with_cut_unit=True))


def values(outcome, examples, horizon=None):
    return [NamedOutcome(outcome).read(future) for future in stored_futures(examples, horizon)]


def test_the_tool_is_the_next_that_the_turn_calls():
    assert values("tool", examples_of(BOTH)) == ["tide", "tide", "tide", "berth"]
    assert values("calls", examples_of(BOTH)) == values("matches:tool_call", examples_of(BOTH))
    mention = examples_of({"completion": "I could write `<tool_call>`.\n\nI will not."})
    assert (values("calls", mention), values("tool", mention)) == ([False] * 2, ["none"] * 2)


def test_a_call_settles_its_outcome_and_is_the_event():
    examples = examples_of(BOTH)
    actuals = actual_outcomes(NamedOutcome("calls"), examples)
    assert [actual.settles for actual in actuals] == [False, False, True, True]
    ahead = [NamedOutcome("calls").tokens_to_event(future) for future in stored_futures(examples)]
    call = examples[2].position
    assert ahead == [call - examples[0].position, call - examples[1].position, 0, 0]


def test_a_call_counts_until_its_name_is_written():
    examples = examples_of({"tool_calls": [episodes.call("tide")]}, unit="tokens:1")
    is_named = [
        '"tide' in example.text[example.calls[0].start : example.seen] for example in examples
    ]
    assert values("tool", examples) == ["none" if named else "tide" for named in is_named]


@pytest.mark.parametrize(
    ("name", "response"),
    [
        *((name, BOTH) for name in ("qwen3", "qwen3_coder", "glm5", "mistral_medium_3_5")),
        *((name, ONE) for name in ("qwen3", "gptoss", "gemma4_v5")),
        ("llama3_2", {"tool_calls": [episodes.call("tide")]}),
    ],
)
def test_a_rollout_that_repeats_the_response_has_its_calls_and_units(name, response):
    examples = examples_of(response, name)
    builder = FutureBuilder(words_of(name), Division(section="all"))
    for index, stored in enumerate(stored_futures(examples)):
        example = examples[index]
        rest = example.tokens[example.position + 1 :]
        assert builder.build(example, Generation("", rest, True)).calls == stored.calls != []
        references = [later.reference for later in examples[index:]]
        assert RolloutUnits(builder).texts(example, rest) == references


@pytest.mark.parametrize("name", ["qwen3", "qwen3_coder"])
def test_within_a_horizon_a_response_gives_the_same_whether_or_not_it_is_cut_off_there(name):
    examples = examples_of(BOTH, name)
    first = examples[0]
    rest = first.tokens[first.position + 1 :]
    builder = FutureBuilder(words_of(name), Division())
    tool = NamedOutcome("tool")
    for horizon in range(1, len(rest), 2):
        cut_off = builder.build(first, Generation("", rest[:horizon], False), horizon=horizon)
        written = words_of(name).detokenize(rest[:horizon])
        expected = "tide" if "tide" in written[:-1] else "none"
        assert values("tool", examples, horizon)[0] == tool.read(cut_off) == expected
        assert tool.spell(cut_off) == expected.replace("none", "unfinished")


@pytest.fixture(scope="module")
def store(tmp_path_factory, llama):
    """A store whose template is not its model's own."""
    folder = tmp_path_factory.mktemp("calls")
    rows = [{"messages": episodes.episode(number, 1)} for number in range(30)]
    (folder / "t.jinja").write_text(real_templates.tokenizer("qwen2_5").chat_template)
    corpus = write_jsonl(folder / "c.jsonl", rows)
    psc_capture.capture(
        corpus, ModelSpec(name=llama, chat_template=str(folder / "t.jinja")), folder / "s"
    )
    return Store(folder / "s")


def question(store, target, **settings):
    return read_question(FitForecast(store.path, target, "unused", **settings))


def test_only_the_chosen_tools_call_is_an_event(store):
    assert question(store, "tool").classes == ["berth", "none", "tide"]
    asked = question(store, "tool", positive="berth")
    assert asked.truths[:6].tolist() == [1, 1, 0, 0, 0, 0]
    np.testing.assert_array_equal(np.isfinite(asked.ahead), asked.truths == 1)


def test_a_rollout_goes_on_from_the_turns_history_under_the_stores_template(
    store, tmp_path, monkeypatch
):
    model = load_model(store.model.name, chat_template=store.model.chat_template)
    written = '<tool_call>\n{"name": "berth", "arguments": {"da'
    prompts = []

    def generate(model, requests, sampling):
        prompts.extend(model.detokenize(request.tokens) for request in requests)
        return [Generation(written, model.tokenize(written), False) for _ in requests]

    monkeypatch.setattr(type(model), "generate", generate)
    psc_maps.resample(store.path, "tool", tmp_path / "f", samples=1, limit=2, max_new_tokens=99)
    assert {row["outcome"] for row in rows_of(tmp_path / "f" / "rollouts.parquet")} == {"berth"}
    tokenizer = real_templates.tokenizer("qwen2_5")
    history = episodes.episode(0, 1)[:-1]
    expected = tokenizer.apply_chat_template(history, tokenize=False, add_generation_prompt=True)
    assert prompts[-1] == expected + "<think>\nSo high.\n</think>\n\n"


def test_a_store_that_records_no_calls_is_refused(planted, tmp_path):
    with pytest.raises(PscError, match="does not record any"):
        question(Store(planted), "calls")
    with pytest.raises(PscError, match="does not record any"):
        psc_maps.resample(planted, "tool", tmp_path / "f")
