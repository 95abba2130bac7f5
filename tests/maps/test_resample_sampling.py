"""Rollouts of tiny real models are what plain transformers draws from the same tokens."""

import shutil
from collections import Counter

import pytest
import torch
import transformers
from scipy.stats import chisquare

import psc_capture
from psc_core import PscError, Store
from psc_maps.rollouts.settings import Resample
from psc_maps.stages.resample import ResamplePlan
from support import tiny
from support.dice import table
from support.llama_cpp import llama_server, write_gguf
from support.tables import rows_of, write_jsonl

SAMPLING = {"temperature": 1.4, "top_k": 6, "top_p": 0.7}
BUDGET = 14


def resample(store, folder, outcome="matches:e", **settings):
    ResamplePlan(Resample(store, outcome, folder, **settings)).execute()
    return table(folder)


def examples_of(store):
    return {example.id: example for example in store.with_cut_units().examples(0)}


@pytest.fixture(scope="module")
def sampled(tmp_path_factory, llama):
    """A store of one response, which `psc generate` wrote under `SAMPLING` and cut off."""
    folder = tmp_path_factory.mktemp("sampled")
    write_jsonl(folder / "prompts.jsonl", [{"id": "d", "prompt": "Write 1"}])
    corpus = folder / "corpus.jsonl"
    psc_capture.generate(folder / "prompts.jsonl", llama, corpus, max_new_tokens=BUDGET, **SAMPLING)
    psc_capture.capture(corpus, llama, folder / "store", unit="tokens:5")
    return Store(folder / "store")


def next_token_chances(model, tokens):
    warpers = transformers.LogitsProcessorList(
        [
            transformers.TemperatureLogitsWarper(SAMPLING["temperature"]),
            transformers.TopKLogitsWarper(SAMPLING["top_k"]),
            transformers.TopPLogitsWarper(SAMPLING["top_p"]),
        ]
    )
    inputs = torch.tensor([tokens])
    with torch.no_grad():
        chances = warpers(inputs, model(inputs).logits[:, -1]).double().softmax(-1)[0]
    return {token: chances[token].item() for token in chances.nonzero()[:, 0].tolist()}


def assert_pairs_follow_transformers(llama, store, drawn):
    """Test each boundary's pairs of tokens against their exact probabilities."""
    model = transformers.AutoModelForCausalLM.from_pretrained(llama)
    for name, example in examples_of(store).items():
        seen = example.seen_tokens
        exact = Counter()
        for first, chance in next_token_chances(model, seen).items():
            for second, further in next_token_chances(model, [*seen, first]).items():
                written = [first, second, model.config.eos_token_id]
                exact[tuple(written[: written.index(model.config.eos_token_id)])] += (
                    chance * further
                )
        pairs = Counter(map(tuple, drawn[drawn.example == name].tokens))
        assert len(exact) > 8
        assert set(pairs) <= set(exact)
        expected = [pairs.total() * chance for chance in exact.values()]
        assert chisquare([pairs[pair] for pair in exact], expected).pvalue > 0.001


def test_rollouts_have_the_distribution_that_wrote_the_corpus(llama, sampled, tmp_path):
    drawn = resample(sampled, tmp_path, samples=600, max_new_tokens=2)
    assert_pairs_follow_transformers(llama, sampled, drawn)


@pytest.mark.skipif(not shutil.which("llama-server"), reason="needs llama-server")
def test_rollouts_from_llama_cpp_have_that_distribution_too(llama, sampled, tmp_path):
    pytest.importorskip("gguf")
    with llama_server(write_gguf(llama, tmp_path / "model.gguf"), "--parallel", 2) as address:
        drawn = resample(sampled, tmp_path / "out", samples=150, max_new_tokens=2, api_base=address)
    assert_pairs_follow_transformers(llama, sampled, drawn)


def test_a_rollout_gets_what_was_left_of_the_budget_even_before_a_cut_unit(sampled, tmp_path):
    drawn = resample(sampled, tmp_path, samples=4)
    assert [example.cut_unit for example in examples_of(sampled).values()] == [False, False, True]
    lengths = drawn.tokens.map(len).groupby(drawn.example).max()
    [response] = rows_of(sampled.path.parent / "corpus.jsonl")
    end = len(response["prompt_ids"]) + BUDGET
    left = {name: end - len(example.seen_tokens) for name, example in examples_of(sampled).items()}
    assert lengths.to_dict() == left
    assert set(drawn[~drawn.finished].outcome) == {"unfinished"}


def test_flags_cannot_contradict_the_corpus(sampled, tmp_path):
    with pytest.raises(PscError, match=r"written with --temperature 1.4 --top-k 6 --top-p 0.7"):
        resample(sampled, tmp_path, samples=1, temperature=1.0)


def test_a_rollout_does_not_depend_on_its_batch(sampled, tmp_path):
    few = resample(sampled, tmp_path / "few", samples=2)
    many = resample(sampled, tmp_path / "many", samples=7)
    assert list(few.text) == list(many[many["sample"] < 2].text)


def test_greedy_rollouts_inside_reasoning_and_later_turns_are_transformers(llama, tmp_path):
    first, second, third = tiny.paragraphs(0, 3)
    messages = [
        {"role": "user", "content": "Write 1"},
        {"role": "assistant", "content": f"{first}\n\n{second}"},
        {"role": "user", "content": "Write 2"},
        {"role": "assistant", "content": f"<think>\n{second}\n\n{third}\n</think>\n\n{first}"},
    ]
    write_jsonl(tmp_path / "chat.jsonl", [{"id": "chat", "messages": messages}])
    psc_capture.capture(tmp_path / "chat.jsonl", llama, tmp_path / "store", section="all")
    store = Store(tmp_path / "store")
    drawn = resample(store, tmp_path / "out", samples=1, temperature=0, max_new_tokens=6)

    boundaries = table(tmp_path / "out", "boundaries")
    assert list(boundaries.turn) == [0, 0, 1, 1, 1]
    assert list(boundaries.section) == ["answer", "answer", "reasoning", "reasoning", "answer"]
    assert list(boundaries.written[[0, 2]]) == [0, 0]
    model = transformers.AutoModelForCausalLM.from_pretrained(llama)
    for example, tokens in zip(examples_of(store).values(), drawn.tokens, strict=True):
        seen = torch.tensor([example.seen_tokens])
        greedy = model.generate(seen, do_sample=False, max_new_tokens=6)[0, seen.shape[1] :]
        assert list(tokens) == greedy.tolist()
