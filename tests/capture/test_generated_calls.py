"""`psc generate` with tools: the calls of a server and of a local model are kept."""

import json

import pytest

import psc_capture
from psc_core import Generation, ModelSpec, PscError, Request, Sampling, Store, load_model
from support import episodes
from support.chat_server import chat_server
from support.tables import rows_of, write_jsonl

CALL = {"id": "c1", "type": "function", "function": {"name": "tide", "arguments": '{"day": 3}'}}


@pytest.fixture
def generate(tmp_path):
    def run(script, output="c.jsonl", tools=episodes.TOOLS, **settings):
        prompts = write_jsonl(tmp_path / "p.jsonl", [{"prompt": "When?", "tools": tools}])
        with chat_server(script) as (address, requests):
            psc_capture.generate(prompts, "m", tmp_path / output, api_base=address, **settings)
        return requests

    return run


@pytest.fixture(scope="module")
def qwen(tmp_path_factory):
    return episodes.save_model(tmp_path_factory.mktemp("qwen"), "qwen2_5")


def calling(request):
    return {"content": None, "tool_calls": [CALL]}, "tool_calls"


@pytest.mark.parametrize("output", ["c.jsonl", "c.parquet"])
def test_a_servers_call_is_saved_and_captured_as_a_unit(generate, qwen, tmp_path, output):
    [request] = generate(calling, output)
    assert request["tools"] == episodes.TOOLS
    assert "chat_template_kwargs" not in request
    psc_capture.capture(tmp_path / output, qwen, tmp_path / "s")
    [example] = Store(tmp_path / "s").examples(0)
    assert (
        example.reference == '<tool_call>\n{"name": "tide", "arguments": {"day": 3}}\n</tool_call>'
    )
    assert example.finished
    assert "Look up a berth." in example.text
    assert not example.labels


def test_a_call_that_meets_the_token_limit_is_cut_off_whatever_the_server_says(generate, tmp_path):
    generate(calling, max_new_tokens=7)
    [row] = rows_of(tmp_path / "c.jsonl")
    assert not row["finished"]
    assert row["tool_calls"][0]["function"]["name"] == "tide"


def test_anthropics_definitions_are_sent_as_openais(generate):
    [request] = generate(calling, tools=[{"name": "tide", "input_schema": {"type": "object"}}])
    function = {"name": "tide", "parameters": {"type": "object"}}
    assert request["tools"] == [{"type": "function", "function": function}]


def test_tools_are_never_left_out_for_a_server_that_refuses_them(generate):
    def script(request):
        return ValueError("Unknown parameter: 'tools'.") if "tools" in request else "Noon."

    with pytest.raises(PscError, match="Unknown parameter: 'tools'"):
        generate(script)


def test_a_local_model_stops_where_it_ends_its_call(tmp_path):
    model = load_model(episodes.save_model(tmp_path / "m", "gptoss"))
    [end_of_call] = model.tokenize("<|call|>")
    request = Request(model.tokenize_prompt("When?"), bias={end_of_call: 100.0})
    [generation] = model.generate([request], Sampling(max_new_tokens=5, one_paragraph=False))
    assert (generation.tokens, generation.finished) == ([], True)


def test_a_local_models_call_is_captured_in_its_own_tokens(qwen, tmp_path, monkeypatch):
    model = load_model(qwen)
    written = f"I look.\n<tool_call>\n{json.dumps({'name': 'tide', 'arguments': {}})}\n</tool_call>"
    generation = Generation(written, model.tokenize(written), True)
    monkeypatch.setattr(type(model), "generate", lambda *_: [generation])
    prompts = write_jsonl(tmp_path / "p.jsonl", [{"prompt": "When?", "tools": episodes.TOOLS}])
    psc_capture.generate(prompts, qwen, tmp_path / "c.jsonl")
    psc_capture.capture(tmp_path / "c.jsonl", qwen, tmp_path / "s")
    words, call = Store(tmp_path / "s").examples(0)
    assert (words.reference, call.reference) == tuple(written.split("\n", 1))
    assert [made.name for made in call.calls] == ["tide"]
    assert "Look up a berth." in call.text
    assert call.tokens[-len(generation.tokens) :] == generation.tokens


def test_capture_takes_the_template_under_which_the_model_wrote_the_corpus(llama, qwen, tmp_path):
    prompts = write_jsonl(tmp_path / "p.jsonl", [{"prompt": "When?"}])
    spec = ModelSpec(name=llama, chat_template=f"{qwen}/chat_template.jinja")
    psc_capture.generate(prompts, spec, tmp_path / "c.jsonl", max_new_tokens=8)
    psc_capture.capture(tmp_path / "c.jsonl", llama, tmp_path / "s", unit="tokens:2")
    assert Store(tmp_path / "s").examples(0)[0].text.startswith("<|im_start|>system")
