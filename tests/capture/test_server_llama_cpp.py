"""llama.cpp's own server writes as the local model does. It runs a tiny model on loopback."""

import json
import shutil
from collections import Counter

import pytest
import torch
from scipy.stats import chisquare

import psc_capture
from psc_core import PscError, Request, Sampling, Server, Store, decode, load_model
from support import episodes, tiny
from support.llama_cpp import llama_server, tokens_so_far, write_gguf
from support.tables import rows_of, write_jsonl

pytest.importorskip("gguf")
pytestmark = pytest.mark.skipif(not shutil.which("llama-server"), reason="needs llama-server")

SLOTS = 2
# Any of these would change what is written, if psc left it to the server.
OWN_DEFAULTS = ["--top-k", 2, "--min-p", 0.5, "--repeat-penalty", 2, "--typical", 0.3]
OWN_DEFAULTS += ["--dry-multiplier", 2, "--mirostat", 2, "--dynatemp-range", 0.9, "--ignore-eos"]


@pytest.fixture(scope="module")
def address(llama, tmp_path_factory):
    file = write_gguf(llama, tmp_path_factory.mktemp("gguf") / "model.gguf")
    with llama_server(file, "--parallel", SLOTS, "--ctx-size", 1024 * SLOTS, *OWN_DEFAULTS) as url:
        yield url


@pytest.fixture
def served(llama, address):
    return load_model(llama).on_server(Server(address))


def texts(model, count):
    return [model.tokenize_prompt(text) for text in tiny.paragraphs(3, count)]


@pytest.mark.parametrize(
    "settings",
    [
        {"one_paragraph": False},
        {"one_paragraph": False, "repetition_penalty": 1.3},
        {"one_paragraph": False, "until": lambda text, ends: len(text) > 70},
    ],
)
def test_greedy_output_is_the_local_models(llama, served, settings):
    requests = [Request(tokens, written=2) for tokens in texts(served, 12)]
    sampling = Sampling(max_new_tokens=80, temperature=0, **settings)
    expected = load_model(llama).generate(requests, sampling)
    assert served.generate(requests, sampling) == expected
    assert any(len(generation.tokens) > 32 for generation in expected)


def test_a_text_is_finished_at_an_end_of_text_token_which_is_left_out(served):
    [prompt] = texts(served, 1)
    sampling = Sampling(max_new_tokens=150, temperature=5, top_k=0, one_paragraph=False)
    generations = served.generate([Request(prompt, seed) for seed in range(24)], sampling)
    assert {generation.finished for generation in generations} == {True, False}
    for generation in generations:
        assert generation.finished == (len(generation.tokens) < 150)
        assert "</s>" not in generation.text


def test_first_tokens_follow_transformers_distribution(llama, served):
    [prompt] = texts(served, 1)
    logits = tiny.plain(llama)[0](torch.tensor([prompt])).logits[0, -1]
    top_logits, tokens = logits.topk(8)
    expected = 300 * (top_logits.double() / 0.4).softmax(-1)
    sampling = Sampling(max_new_tokens=1, temperature=0.4, top_k=8, one_paragraph=False)
    generations = served.generate([Request(prompt, seed) for seed in range(300)], sampling)
    counts = Counter([*generation.tokens, 1][0] for generation in generations)
    assert counts.keys() <= set(tokens.tolist())
    assert chisquare([counts[token] for token in tokens.tolist()], expected).pvalue > 0.001


def test_samples_differ_by_their_seed_and_not_by_their_batch(served):
    [prompt] = texts(served, 1)
    requests = [Request(prompt, seed) for seed in range(8)]
    sampling = Sampling(max_new_tokens=40, temperature=1)
    generations = served.generate(requests, sampling)
    assert len({tuple(generation.tokens) for generation in generations}) == 8
    assert served.generate(requests[5:6], sampling) == generations[5:6]


def test_each_slot_computes_a_text_at_most_once_for_all_its_samples(served, address):
    documents = [served.tokenize("\n\n".join(tiny.paragraphs(n, 60)))[:600] for n in range(3)]
    requests = [
        Request(document[:boundary], seed)
        for seed in range(4)
        for boundary in (300, 450, 600)
        for document in documents
    ]
    before, _ = tokens_so_far(address)
    served.generate(requests, Sampling(max_new_tokens=8, temperature=1))
    computed = tokens_so_far(address)[0] - before
    assert 3 * 590 <= computed <= 3 * 600 * SLOTS + 200  # Without the cache it is 16,200.


def test_generate_and_the_decoders_write_what_they_do_locally(llama, store, address, tmp_path):
    prompts = write_jsonl(tmp_path / "p.jsonl", [{"prompt": word} for word in tiny.WORDS[:4]])
    greedy = {"max_new_tokens": 40, "temperature": 0}
    for place, flags in {"here": {}, "there": {"api_base": address}}.items():
        psc_capture.generate(prompts, llama, tmp_path / f"corpus-{place}.jsonl", **greedy, **flags)
        for name in ("regenerated", "blank", "cheat"):
            output = tmp_path / f"{name}-{place}.jsonl"
            decode(store.path, name, output, options=greedy, limit=6, **flags)
    for name in ("corpus", "regenerated", "blank", "cheat"):
        here, there = (rows_of(tmp_path / f"{name}-{place}.jsonl") for place in ("here", "there"))
        assert [{column: row[column] for column in here[0]} for row in there] == here


def test_a_model_with_another_tokeniser_is_refused(address, tmp_path):
    other = load_model(tiny.save_model(tmp_path / "other", style="merge"))
    with pytest.raises(PscError, match="another tokeniser"):
        other.on_server(Server(address)).generate([Request(other.carrier())], Sampling())


def save_parrot(folder, response):
    """A model that writes a response and ends. The token of the null byte spells all of it."""
    tiny.save_model(folder, max_position_embeddings=2048, tie_word_embeddings=False)
    tokenizer = json.loads((folder / "tokenizer.json").read_text())
    vocabulary = tokenizer["model"]["vocab"]
    token = vocabulary.pop("\u0100")
    vocabulary[response.replace(" ", "\u0120").replace("\n", "\u010a")] = token
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer))

    model, _ = tiny.plain(folder)
    for name, weight in model.named_parameters():
        weight.fill_("norm" in name)
    model.model.embed_tokens.weight[:, 0] = 1
    model.model.embed_tokens.weight[token, :2] = torch.tensor([0, 1])
    model.lm_head.weight[[token, model.config.eos_token_id], [0, 1]] = 10
    model.save_pretrained(folder)
    return folder


def test_a_call_that_the_server_has_parsed_is_saved_and_captured(tmp_path):
    call = '<tool_call>\n{"name": "tide", "arguments": {"day": 3}}\n</tool_call>'
    file = write_gguf(save_parrot(tmp_path / "parrot", call), tmp_path / "model.gguf")
    model = episodes.save_model(tmp_path / "model", "qwen2_5")
    template = tmp_path / "model" / "chat_template.jinja"
    row = {"messages": episodes.episode(0, 1)[:-1], "tools": episodes.TOOLS}
    prompts, corpus = write_jsonl(tmp_path / "p.jsonl", [row]), tmp_path / "c.jsonl"
    with llama_server(file, "--ctx-size", 2048, "--chat-template-file", template) as address:
        psc_capture.generate(prompts, model, corpus, api_base=address, endpoint="chat")
    [written] = rows_of(corpus)
    assert written["finished"]
    assert written["tool_calls"][0]["function"] == {"name": "tide", "arguments": {"day": 3}}
    psc_capture.capture(corpus, model, tmp_path / "s")
    assert Store(tmp_path / "s").examples(0)[-1].reference == call
