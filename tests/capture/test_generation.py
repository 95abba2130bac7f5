import numpy as np
import pytest
import torch
from scipy.stats import chisquare

import psc_capture
from psc_capture.engine import generation
from psc_capture.engine.sampler import Sampler
from psc_core import ModelSpec, PscError, Request, Sampling, Transplant, Workers, decode, load_model
from support import tiny
from support.chat_server import chat_server
from support.tables import rows_of, write_jsonl


@pytest.fixture
def prompts(tmp_path):
    return write_jsonl(
        tmp_path / "prompts.jsonl", [{"prompt": text} for text in tiny.paragraphs(0, 9)]
    )


def test_a_carrier_puts_the_stream_at_each_of_its_breaks(llama, store, tmp_path):
    options = {"prompt": "Say it", "carrier": "fog{}oar{}", "temperature": 0, "max_new_tokens": 6}
    decode(store, "continuation", tmp_path / "p.jsonl", options=options)
    model, rows = load_model(llama), store.rows(split="test")
    tokens, positions = model.tokenize_prompt("Say it"), []
    for word in ("fog", "oar"):
        tokens += model.tokenize(f"{word}\n\nA")[:-1]
        positions.append(len(tokens) - 1)
    requests = [
        Request(tokens, transplants=[Transplant(stream[::2], place) for place in positions])
        for stream in store.read(rows["shard"], rows["row"])
    ]
    expected = model.generate(requests, Sampling(temperature=0, max_new_tokens=6))
    assert [row["text"] or "" for row in rows_of(tmp_path / "p.jsonl")] == [
        one.text for one in expected
    ]
    with pytest.raises(PscError, match="A carrier needs"):
        decode(store, "continuation", tmp_path / "q.jsonl", options={"carrier": "fog"})


def test_a_seeded_corpus_does_not_depend_on_batches_or_shards(tmp_path, llama, prompts):
    def generate(name, model=llama, **settings):
        return psc_capture.generate(
            prompts, model, tmp_path / name, max_new_tokens=60, temperature=1, **settings
        )

    generate("whole.jsonl")
    generate("single.parquet", ModelSpec(name=llama, batch_size=1))
    assert not generate("shards.jsonl.gz", workers=Workers(shard=(1, 2), part_size=2))
    assert generate("shards.jsonl.gz", workers=Workers(shard=(2, 2), part_size=2))
    generate("other.jsonl", seed=1)
    whole = rows_of(tmp_path / "whole.jsonl")
    assert whole == rows_of(tmp_path / "single.parquet") == rows_of(tmp_path / "shards.jsonl.gz")
    assert whole != rows_of(tmp_path / "other.jsonl")
    for row in whole:
        assert load_model(llama).detokenize(row["completion_ids"]) == (row["completion"] or "")
        assert row["finished"] == (len(row["completion_ids"]) < 60)
    with pytest.raises(PscError, match="seed was 0, now 1"):
        generate("whole.jsonl", seed=1)


def test_tokens_are_drawn_from_the_tempered_top_k(llama):
    sampling = Sampling(max_new_tokens=1, temperature=0.5, top_k=4)
    written = load_model(llama).generate([Request([5, 6], seed) for seed in range(2000)], sampling)
    best, tokens = tiny.plain(llama)[0](torch.tensor([[5, 6]])).logits[0, -1].double().topk(4)
    counts = [sum(one.tokens == [token] for one in written) for token in tokens.tolist()]
    assert chisquare(counts, 2000 * (best / 0.5).softmax(0)).pvalue > 0.01


@pytest.mark.parametrize("style", tiny.BREAKS)
def test_a_row_stops_at_its_first_break_however_that_is_spelt(tmp_path, monkeypatch, style):
    model = load_model(tiny.save_model(tmp_path, style=style))
    script = model.tokenize("\n\ntide.\nsalt.\n\nfog oar")
    steps = iter(script)
    monkeypatch.setattr(Sampler, "draw", lambda *_: [next(steps)])
    [written] = model.generate([Request(model.carrier())], Sampling())
    assert (written.text, written.finished) == ("tide.\nsalt.", True)
    assert model.detokenize(written.tokens) == "\n\ntide.\nsalt.\n\n"


def test_a_bias_holds_until_its_token_is_written(llama):
    request = Request([5, 6], bias={40: 100, 41: 50})
    [written] = load_model(llama).generate([request], Sampling(max_new_tokens=3, temperature=0))
    assert written.tokens[:2] == [40, 41]
    assert written.tokens[2] not in (40, 41)


def test_an_embedding_transplanted_before_the_end_acts_as_that_token(llama):
    model, greedy = load_model(llama), Sampling(max_new_tokens=8, temperature=0)
    embedding = Transplant(model.streams([[90]], [[0]], ["embed"])[0], position=1, sites=["embed"])
    requests = [
        Request([5, 6, 7], transplants=[embedding]),
        Request([5, 90, 7]),
        Request([5, 6, 7]),
    ]
    patched, real, untouched = model.generate(requests, greedy)
    assert patched == real != untouched


def test_writing_ends_at_the_context_and_a_longer_prompt_is_refused(tmp_path):
    model = load_model(tiny.save_model(tmp_path, "gpt2"))
    [written] = model.generate([Request([5] * 1022)], Sampling(temperature=0, one_paragraph=False))
    assert (len(written.tokens), written.finished) == (3, False)
    with pytest.raises(PscError, match="1,100 tokens is longer than the context"):
        model.generate([Request([5] * 1100)], Sampling())


def test_batches_shrink_after_running_out_of_memory(tmp_path, monkeypatch):
    model = load_model(tiny.save_model(tmp_path))
    requests = [Request([5, 6 + n], n) for n in range(8)]
    expected, real, most = (
        model.generate(requests, Sampling(max_new_tokens=5)),
        generation.generate,
        [2],
    )

    def limited(envoy, layout, jobs, rules, *rest):
        if rules["slots"] > most[0]:
            raise torch.OutOfMemoryError("CUDA out of memory.")
        return real(envoy, layout, jobs, rules, *rest)

    monkeypatch.setattr(generation, "generate", limited)
    assert model.generate(requests, Sampling(max_new_tokens=5)) == expected
    most[0] = 0
    with pytest.raises(PscError, match="Out of memory on a single text"):
        model.generate(requests, Sampling(max_new_tokens=5))


def test_offloading_to_disk_changes_no_stream_or_token(llama):
    def results(model):
        stream = model.streams([[5, 6, 7]], [[-1]])
        request = Request([9, 9], transplants=[Transplant(stream[0, ::2])])
        return stream, model.generate([request], Sampling(max_new_tokens=6))

    stream, written = results(load_model(llama))
    offloaded = load_model(llama, max_memory="cpu=90KB")
    other_stream, other_written = results(offloaded)
    assert "disk" in offloaded.runtime.module.hf_device_map.values()
    np.testing.assert_allclose(other_stream, stream, atol=1e-5)
    assert other_written == written


def test_a_server_writes_the_corpus_and_a_rerun_asks_only_for_what_is_missing(tmp_path, prompts):
    texts, broken = tiny.paragraphs(0, 9), [True]

    def script(request):
        prompt = request["messages"][0]["content"]
        if prompt == texts[7] and broken[0]:
            return 500
        return f"On {prompt}", "length" if prompt == texts[0] else "stop"

    with chat_server(script) as (address, requests):
        settings = {"api_base": address, "workers": Workers(part_size=3)}
        with pytest.raises(PscError, match="The server at --api-base failed"):
            psc_capture.generate(prompts, "served", tmp_path / "corpus.jsonl", **settings)
        broken[0] = False
        requests.clear()
        psc_capture.generate(prompts, "served", tmp_path / "corpus.jsonl", **settings)
    assert len(requests) == 3
    rows = rows_of(tmp_path / "corpus.jsonl")
    assert [row["completion"] for row in rows] == [f"On {text}" for text in texts]
    assert [row["finished"] for row in rows] == [False] + [True] * 8


def test_only_a_reply_with_a_filled_in_prompt_becomes_a_row(tmp_path):
    chunks = write_jsonl(
        tmp_path / "chunks.jsonl", [{"id": n, "text": f"chunk {n}"} for n in range(4)]
    )
    full = 'Write a poem, titled "Tide", which includes salt and fog, approximately 90 words.'
    replies = {
        "chunk 0": f"Here it is:\n\n{full}\n\nEnjoy!",
        "chunk 1": "I cannot.",
        "chunk 2": "Write an ode.",
        "chunk 3": 'Write a [type of text], titled "Tide".',
    }

    def script(request):
        return next(v for chunk, v in replies.items() if chunk in request["messages"][0]["content"])

    with chat_server(script) as (address, _):
        psc_capture.write_prompts(chunks, "served", tmp_path / "served.jsonl", api_base=address)
    assert rows_of(tmp_path / "served.jsonl") == [
        {"id": "0", "prompt": full, "in_form": True},
        {"id": "2", "prompt": "Write an ode.", "in_form": False},
    ]


def test_one_impossible_prompt_does_not_hold_up_a_corpus(tmp_path, llama):
    prompts = write_jsonl(tmp_path / "p.jsonl", [{"prompt": "tide"}, {"prompt": "fog " * 2000}])
    with pytest.raises(PscError, match=r"the prompt 'fog fog .* is too long"):
        psc_capture.generate(prompts, llama, tmp_path / "a.jsonl", workers=Workers(part_size=1))
    assert not list(tmp_path.glob("a.jsonl*"))
    with chat_server(lambda request: 400 if "fog" in str(request) else "Salt.") as (address, _):
        psc_capture.generate(prompts, "served", tmp_path / "b.jsonl", api_base=address)
    assert [row["finished"] for row in rows_of(tmp_path / "b.jsonl")] == [True, False]
