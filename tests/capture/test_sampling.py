"""Tokens are drawn as transformers draws them, and the corpus says how."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers

import psc_capture
from psc_capture.engine.sampler import Sampler
from psc_core import PscError, Request, Sampling, decode, internal, load_model
from support import tiny
from support.tables import rows_of, write_jsonl

SETTINGS = [
    {"temperature": 0.7, "top_k": 0, "top_p": 0.8},
    {"temperature": 1.5, "top_k": 0, "min_p": 0.1},
    {"temperature": 2.0, "top_k": 12, "top_p": 0.7, "min_p": 0.3, "repetition_penalty": 1.4},
    {"temperature": 1.0, "top_k": 0, "repetition_penalty": 0.6},
    {"temperature": 1.0, "top_p": 1e-9},
    {"temperature": 1.0, "min_p": 1.0},
]


@pytest.fixture
def prompts(tmp_path):
    return write_jsonl(tmp_path / "p.jsonl", [{"prompt": text} for text in tiny.paragraphs(0, 4)])


def configured(llama, folder, **settings):
    shutil.copytree(llama, folder)
    (folder / "generation_config.json").write_text(json.dumps({"eos_token_id": 1} | settings))
    return str(folder)


@pytest.mark.parametrize("settings", SETTINGS)
def test_a_token_has_the_probability_that_transformers_gives_it(llama, settings):
    tokens = list(range(5, 200))
    output = tiny.plain(llama)[0].generate(
        torch.tensor([tokens]),
        do_sample=True,
        max_new_tokens=1,
        output_scores=True,
        output_logits=True,
        return_dict_in_generate=True,
        **settings,
    )
    expected = output.scores[0][0].softmax(-1).numpy()
    # Evenly spaced draws, with both extremes, count the probabilities out.
    draws = torch.linspace(0, 1, 5000)
    jobs = [{"tokens": tokens, "draws": draws, "bias": {}}]
    sampler = Sampler(jobs, Sampling(**settings).distribution)
    drawn = sampler.draw(output.logits[0].expand(5000, -1), [0] * 5000, list(range(5000)))
    np.testing.assert_allclose(
        np.bincount(drawn, minlength=len(expected)) / 5000, expected, atol=5e-4
    )
    assert expected[drawn].min() > 0


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize(
    ("settings", "warper"),
    [
        ({"top_k": 0}, None),
        ({"top_k": 3}, transformers.TopKLogitsWarper(3)),
        ({"top_k": 0, "min_p": 0.05}, transformers.MinPLogitsWarper(0.05)),
        ({"top_k": 0, "min_p": 0.001}, transformers.MinPLogitsWarper(0.001)),
    ],
)
def test_searching_only_the_likely_tokens_keeps_every_probability(
    settings, warper, dtype, monkeypatch
):
    monkeypatch.setattr("psc_capture.engine.sampler._LIKELY_TOKENS", (32, 128))
    torch.manual_seed(0)
    logits = torch.randn(1, 800).mul(2).round(decimals=1).to(dtype)  # Many of them tie.
    logits[0, -3:] = torch.tensor([7.5, 8, 8.5])  # These are in no whole group.
    scores = warper(None, logits.float()) if warper else logits.float()
    count = 10_000
    jobs = [{"tokens": [0], "draws": (torch.arange(count) + 0.5) / count, "bias": {}}]
    sampler = Sampler(jobs, Sampling(temperature=1, **settings).distribution)
    drawn = sampler.draw(logits.expand(count, -1), [0] * count, list(range(count)))
    shares = np.bincount(drawn, minlength=800) / count
    np.testing.assert_allclose(shares, scores.softmax(-1)[0], atol=1.1 / count)


@pytest.mark.parametrize("plain", [False, True])
def test_the_repetition_penalty_follows_each_rows_own_text(llama, plain):
    texts = [[5, 6, 7, 8, 9], [40], [90, 91]]
    sampling = Sampling(max_new_tokens=40, temperature=0, repetition_penalty=3, one_paragraph=False)
    written = load_model(llama, plain=plain, batch_size=2).generate(
        list(map(Request, texts)), sampling
    )
    reference = tiny.plain(llama)[0]
    for text, generation in zip(texts, written, strict=True):
        expected = reference.generate(
            torch.tensor([text]), max_new_tokens=40, repetition_penalty=3.0
        )
        assert generation.tokens == [token for token in expected[0, len(text) :] if token != 1]


@pytest.mark.parametrize("plain", [False, True])
@pytest.mark.parametrize("settings", [{"top_p": 1e-6}, {"min_p": 1.0}])
def test_the_narrowest_truncation_writes_the_likeliest_text(llama, plain, settings):
    model = load_model(llama, plain=plain)
    requests = [Request([5, 6], seed) for seed in range(3)]
    greedy = model.generate(requests, Sampling(max_new_tokens=6, temperature=0))
    assert model.generate(requests, Sampling(max_new_tokens=6, temperature=5, **settings)) == greedy


def test_a_decoder_takes_top_p(store, tmp_path):
    for name, options in (("a", {"temperature": 0}), ("b", {"temperature": 5, "top_p": 1e-6})):
        decode(
            store,
            "continuation",
            tmp_path / f"{name}.jsonl",
            options=options | {"max_new_tokens": 3},
        )
    assert rows_of(tmp_path / "a.jsonl") == rows_of(tmp_path / "b.jsonl")


@pytest.mark.parametrize(
    ("config", "flags"),
    [
        (
            {"do_sample": True, "temperature": 0.6, "top_k": 20, "top_p": 0.9, "min_p": 0.05},
            {"temperature": 0.6, "top_k": 20, "top_p": 0.9, "min_p": 0.05},
        ),
        ({"do_sample": True, "top_k": 0}, {"temperature": 1, "top_k": 0}),
        ({"repetition_penalty": 1.3}, {"temperature": 0, "repetition_penalty": 1.3}),
    ],
)
def test_the_generation_config_samples_as_the_equivalent_flags_do(
    llama, prompts, tmp_path, config, flags
):
    model = configured(llama, tmp_path / "m", **config)
    taken, typed = tmp_path / "taken.jsonl", tmp_path / "typed.jsonl"
    psc_capture.generate(prompts, model, taken, max_new_tokens=12, generation_config=True)
    psc_capture.generate(prompts, model, typed, max_new_tokens=12, **flags)
    assert rows_of(taken) == rows_of(typed)
    assert internal.earlier_provenance(taken).settings.items() >= flags.items()


def test_a_generation_config_that_cannot_be_followed_is_refused(llama, prompts, tmp_path):
    model = configured(llama, tmp_path / "m", do_sample=True, typical_p=0.5, top_p=0.9)
    with pytest.raises(PscError, match=r"cannot follow typical_p=0.5 .*\n.* --top-p 0.9"):
        psc_capture.generate(prompts, model, tmp_path / "c.jsonl", generation_config=True)


def test_a_corpus_that_records_no_top_p_is_current_only_without_one(psc, llama, prompts):
    words = "generate", prompts, "-m", llama, "-o", "c.jsonl", "--max-new-tokens", 2
    psc(*words)
    sidecar = Path("c.jsonl.provenance")
    header = json.loads(sidecar.read_text())
    for name in ("top_p", "min_p", "repetition_penalty", "generation_config"):
        del header["settings"][name]
    sidecar.write_text(json.dumps(header))
    psc(*words)
    assert "top_p was 1.0, now 0.9" in psc(*words, "--top-p", 0.9, fails=True).err


def test_generate_counts_the_responses_that_were_cut_off(psc, llama, prompts):
    said = psc(
        "generate", prompts, "-m", llama, "-o", "c.jsonl", "--max-new-tokens", 2, "--part-size", 3
    )
    assert "4 of 4 responses were cut off. --max-new-tokens is 2." in said.err


@pytest.mark.parametrize(
    ("text", "finished"), [("<think>\nHm.", False), ("<think>\nHm.\n</think>\n\nSo.", True)]
)
def test_a_response_that_ends_inside_its_reasoning_is_cut_off(
    smollm3, prompts, tmp_path, monkeypatch, text, finished
):
    tokenizer = transformers.AutoTokenizer.from_pretrained(smollm3)
    script = [*tokenizer.encode(text), tokenizer.eos_token_id]
    monkeypatch.setattr(Sampler, "draw", lambda self, logits, jobs, steps: [script[steps[0]]])
    psc_capture.generate(prompts, smollm3, tmp_path / "c.jsonl", limit=1)
    [row] = rows_of(tmp_path / "c.jsonl")
    assert (row["completion"], row["finished"]) == (text, finished)


@pytest.mark.parametrize(
    "settings",
    [{"top_p": 0}, {"top_p": 95}, {"top_p": np.nan}, {"min_p": -1}, {"repetition_penalty": 0}],
)
def test_a_setting_out_of_its_range_is_refused(settings):
    with pytest.raises(PscError, match=f"{min(settings)} must be"):
        Sampling(**settings)
