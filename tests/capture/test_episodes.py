"""Long episodes with a long system message cost what their text costs."""

import numpy as np
import pyarrow as pa
import pytest
import torch
import transformers

import psc_capture
from psc_capture.engine.prefill import Prefiller
from psc_capture.store import plan
from psc_capture.text.tokenizer import Tokenization
from psc_core import Document, Store, internal, kit, load_model
from psc_core.store.peer_store import match_examples
from psc_core.store.token_columns import write_documents
from support import episodes, real_templates, second_device, tiny
from support.tables import write_jsonl

SYSTEM = " ".join(tiny.paragraphs(0, 20))


@pytest.fixture(scope="module")
def qwen3(tmp_path_factory):
    """Its template drops the reasoning before a user's message, so turns differ in their middle."""
    return episodes.save_model(tmp_path_factory.mktemp("qwen3"), "qwen3")


@pytest.fixture
def corpus(tmp_path):
    rows = [{"messages": episodes.episode(number, 4, SYSTEM)} for number in range(3)]
    return write_jsonl(tmp_path / "episodes.jsonl", rows)


@pytest.fixture
def tokens_run(monkeypatch):
    """How many tokens each of the engine's passes has had."""
    counts, real = [], Prefiller.run_pass

    def run_pass(prefiller, tokens, *others):
        counts.append(len(tokens))
        return real(prefiller, tokens, *others)

    monkeypatch.setattr(Prefiller, "run_pass", run_pass)
    return counts


def nodes_of_trie(texts):
    root, nodes = {}, 0
    for text in texts:
        node = root
        for token in text:
            nodes += token not in node
            node = node.setdefault(token, {})
    return nodes


def plain_streams(model, tokens, position):
    hidden = model.model(torch.tensor([tokens]), output_hidden_states=True).hidden_states
    return torch.stack(hidden)[:-1, 0, position]


def test_each_distinct_token_is_run_once_and_gives_the_plain_stream(
    qwen3, corpus, tmp_path, tokens_run
):
    load_model(qwen3).streams([[1]], [[0]])  # That runs the self-check.
    tokens_run.clear()
    psc_capture.capture(corpus, qwen3, tmp_path / "s", section="all")
    store = Store(tmp_path / "s")
    examples = store.examples(0)
    assert sum(tokens_run) == nodes_of_trie(example.seen_tokens for example in examples)

    model, _ = tiny.plain(qwen3)
    for example in examples[::7]:
        expected = plain_streams(model, example.tokens, example.position)
        np.testing.assert_allclose(store.activations_of([example])[0, :-1:2], expected, atol=1e-4)


@pytest.mark.parametrize("device", ["cpu", second_device.NAME])
def test_a_position_in_a_shared_opening_is_read_once_for_all_texts(
    llama, device, tokens_run, monkeypatch
):
    if device != "cpu" and transformers.__version__.startswith("4."):
        pytest.skip("transformers 4 asks for the device's autocast, which the stand-in lacks")

    def pretrained(kind, name, device_map, **options):
        return kit.pretrained(kind, name, **options).to(device_map)

    monkeypatch.setattr("psc_capture.model.weights.pretrained", pretrained)
    opening = list(range(5, 65))
    texts = [[*opening, *ending] for ending in ([9, 8], [7, 7, 7], [9, 9], [7, 6], [3])]
    positions = [[3, len(text) - 1, 60, 3] for text in texts]
    traced = load_model(llama, device=device)
    traced.streams(texts, positions)
    tokens_run.clear()
    streams = traced.streams(texts, positions)
    assert sum(tokens_run) == nodes_of_trie(texts)

    model, _ = tiny.plain(llama)
    expected = [
        plain_streams(model, text, position)
        for text, wanted in zip(texts, positions, strict=True)
        for position in wanted
    ]
    np.testing.assert_allclose(streams[:, :-1:2], torch.stack(expected), atol=1e-4)


def test_a_shard_holds_a_bounded_number_of_tokens_and_gives_them_back(
    qwen3, corpus, tmp_path, monkeypatch
):
    model = load_model(qwen3)
    rendered = [model.render(document) for row in internal.Corpus(corpus) for document in row]
    tokens = sum(len(rendering.tokens) for rendering in rendered)
    monkeypatch.setattr(plan, "_SHARD_TOKENS", tokens * 3 // 4)
    psc_capture.capture(corpus, qwen3, tmp_path / "s", unit="turn")
    store = Store(tmp_path / "s")
    assert len(store.shards) == 2
    examples = [example for shard in store.shards for example in store.examples(shard)]
    assert [(example.tokens, list(example.token_ends)) for example in examples] == [
        (rendering.tokens, rendering.ends) for rendering in rendered
    ]


@pytest.mark.parametrize("name", ["qwen3", "gemma4_v5", "mistral_medium_3_5", "laguna"])
def test_a_turn_of_a_long_tool_loop_renders_no_more_than_an_early_one(name):
    tokenizer = real_templates.tokenizer(name)
    words = Tokenization(tokenizer, 10**6)
    sizes, real = [], tokenizer.apply_chat_template
    tokenizer.apply_chat_template = lambda chat, **options: (
        sizes.append(len(chat)) or real(chat, **options)
    )
    messages = [{"role": "user", "content": "Go on."}]
    messages_rendered = []
    for day in range(24):
        sizes.clear()
        words.render(Document(history=list(messages), tool_calls=[episodes.call("tide", day)]))
        messages_rendered.append(sum(sizes))
        messages += episodes.exchange("tide", day)
    assert messages_rendered[-1] == messages_rendered[16] < len(messages)


def test_a_peers_store_has_the_same_calls_although_its_template_spells_them_otherwise(
    qwen3, tmp_path
):
    corpus = write_jsonl(tmp_path / "c.jsonl", [{"messages": episodes.episode(0, 2)}])
    psc_capture.capture(corpus, qwen3, tmp_path / "ours")
    psc_capture.capture(corpus, episodes.save_model(tmp_path / "m", "glm5"), tmp_path / "theirs")
    ours, theirs = Store(tmp_path / "ours"), Store(tmp_path / "theirs")
    assert ours.examples(0)[1].reference != theirs.examples(0)[1].reference
    assert match_examples(ours, theirs).tolist() == list(range(6))


def test_the_turns_of_an_episode_take_about_the_bytes_of_its_last(tmp_path):
    tokens = np.random.default_rng(0).integers(50_000, size=30_000, dtype=np.int32)

    def size(turns):
        write_documents(tmp_path / "d.parquet", pa.table({"tokens": turns}))
        return (tmp_path / "d.parquet").stat().st_size

    assert size([tokens[:length] for length in range(4001, 30_000, 301)]) < 2 * size([tokens])
