"""Many continuations of a few texts, against a pass of plain transformers over each whole text."""

from dataclasses import replace

import numpy as np
import pytest
import torch
import transformers

from psc_capture.backends.runtime import Runtime
from psc_capture.engine import cuda_graphs, runner
from psc_capture.engine.prefill import PrefillAttention
from psc_capture.engine.sampler import Sampler
from psc_core import Request, Sampling, Transplant, block_sites, internal, load_model
from support import tiny

IS_CURRENT = transformers.__version__ >= "5"
WINDOWED = {
    "use_sliding_window": True,
    "sliding_window": 20,
    "layer_types": ["full_attention", "sliding_attention", "full_attention"],
}
LLAMA3_ROPE = {
    "rope_type": "llama3",
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 32,
}
MODELS = {
    "llama": ("fused", "llama", {}),
    "llama 3": ("fused", "llama", {"rope_scaling": LLAMA3_ROPE, "attention_bias": True}),
    "yarn": ("fused", "qwen3", {"rope_scaling": {"rope_type": "yarn", "factor": 4.0}}),
    "mistral": ("fused", "mistral", {}),
    "qwen2": ("fused", "qwen2", WINDOWED),
    "smollm3": ("fused", "smollm3", {"no_rope_layers": [1, 0, 1]}),
    "gelu": ("own", "llama", {"hidden_act": "gelu"}),
    "gemma3": ("own", "gemma3_text", {}),
    "unused window": (None, "llama", {"sliding_window": 20}),
}
if IS_CURRENT:
    MODELS |= {
        "soft cap": ("own", "gemma2", {"attn_logit_softcapping": 0.2}),
        "sinks": ("own", "gpt_oss", {"num_local_experts": 4, "sliding_window": 20}),
        "gpt2": ("own", "gpt2", {}),
        "alibi": (None, "bloom", {}),
    }
SAMPLED = Sampling(max_new_tokens=36, temperature=1, one_paragraph=False)


@pytest.fixture(autouse=True)
def small_passes(monkeypatch):
    """Texts of a hundred tokens then take several passes, and several tiles in a step."""
    monkeypatch.setattr(Runtime, "pass_tokens", 96)
    monkeypatch.setattr("psc_capture.engine.scheduler.MIN_SHARED_SCORES", 64)
    monkeypatch.setattr("psc_capture.engine.tiled_attention._CPU_TILE_COST", 64)
    monkeypatch.setattr("psc_capture.engine.tiled_attention._COLUMN_COST", 1)
    yield
    internal.unload_model()


def random_text(seed, length):
    return np.random.default_rng(seed).integers(2, 300, length).tolist()


def boundaries_of_documents():
    """Samples at the boundaries of three documents with one opening, and two lone prompts."""
    documents = [random_text(0, 12) + random_text(seed, 130) for seed in (1, 2, 3)]
    texts = [document[:end] for document in documents for end in (140, 20, 70, 70, 133)]
    texts += [[7], random_text(4, 50)]
    # A bias towards the end token makes the rows end at different steps.
    return [Request(text, seed, bias={1: 3.0}) for seed, text in enumerate(texts)]


def write_and_watch(model, requests, monkeypatch):
    """The generations, and the logits from which each one's tokens were drawn."""
    model.generate(requests[:1], Sampling(max_new_tokens=1))
    seen, draw = [[] for _ in requests], Sampler.draw

    def watched(sampler, logits, jobs, steps):
        for job, row in zip(jobs, logits, strict=True):
            seen[job].append(row.float().clone())
        return draw(sampler, logits, jobs, steps)

    with monkeypatch.context() as patch:
        patch.setattr(Sampler, "draw", watched)
        return model.generate(requests, SAMPLED), seen


def logit_errors(model, reference, requests, monkeypatch):
    """How far each logit of each step is from that of a pass over the whole text."""
    generations, seen = write_and_watch(model, requests, monkeypatch)
    errors = []
    for request, generation, logits in zip(requests, generations, seen, strict=True):
        text = torch.tensor([[*request.tokens, *generation.tokens]])
        expected = reference(text).logits[0, len(request.tokens) - 1 :][: len(logits)]
        errors.append((torch.stack(logits) - expected).abs())
    return torch.cat(errors)


@pytest.mark.parametrize("name", MODELS)
def test_every_step_has_the_logits_of_a_pass_over_the_whole_text(tmp_path, monkeypatch, name):
    network, architecture, changes = MODELS[name]
    folder = tiny.save_model(tmp_path, architecture, **changes)
    model = load_model(folder, batch_size=11)
    assert model.runtime.structure.network == network
    if network:
        errors = logit_errors(model, tiny.plain(folder)[0], boundaries_of_documents(), monkeypatch)
        assert errors.max() < 1e-4


@pytest.mark.parametrize("name", MODELS)
def test_a_prefill_reads_the_streams_that_a_trace_reads(tmp_path, name):
    network, architecture, changes = MODELS[name]
    folder = tiny.save_model(tmp_path, architecture, **changes)
    texts = [random_text(0, 30) + random_text(seed, 100 * seed) for seed in (2, 0, 1)]
    positions = [[-1, 40, 40, 3], [29], [-1, 35]]
    plain, model = load_model(folder, plain=True), load_model(folder)
    for sites in (None, ["attn.1", "embed"], ["embed"]):
        expected = plain.streams(texts, positions, sites)
        np.testing.assert_allclose(model.streams(texts, positions, sites), expected, atol=1e-4)
    assert model.runtime.structure.reading_network == network


@pytest.mark.parametrize("sharpness", [1, 40])
@pytest.mark.parametrize("has_instructions", [False, True])
def test_bfloat16_is_as_near_to_float32_as_in_transformers(
    tmp_path, monkeypatch, sharpness, has_instructions
):
    """Large scores, such as Qwen 2 has from its keys' bias, must not be rounded."""
    monkeypatch.setattr(
        "psc_capture.engine.attention._products_are_faster_in_bfloat16", lambda: has_instructions
    )
    exact, blocks = tiny.plain(tiny.save_model(tmp_path, "qwen2"))
    for block in blocks:
        block.self_attn.k_proj.bias[3::4] = sharpness  # The dimensions that rope turns least.
    exact.save_pretrained(tmp_path)
    rounded = transformers.AutoModelForCausalLM.from_pretrained(tmp_path, dtype=torch.bfloat16)
    requests = boundaries_of_documents()[:5]
    text = torch.tensor([requests[0].tokens])
    usual_error = (rounded(text).logits - exact(text).logits).abs().mean()
    model = load_model(str(tmp_path), dtype="bfloat16")
    assert logit_errors(model, exact, requests, monkeypatch).mean() < 1.5 * usual_error
    assert model.runtime.structure.network == "fused"


def test_a_sample_depends_neither_on_its_batch_nor_on_the_way_it_is_written(llama, monkeypatch):
    stream = load_model(llama).streams([[5, 6, 7]], [[-1]], block_sites(3))[0]
    requests = boundaries_of_documents()
    for position in (-1, 100, 0):
        requests.append(Request(requests[0].tokens, 0, [Transplant(stream, position)]))
    expected = load_model(llama, plain=True).generate(requests, SAMPLED)
    assert len({len(generation.tokens) for generation in expected}) > 4
    model = load_model(llama)
    assert model.generate(requests, SAMPLED) == expected
    assert model.generate(requests[2:3], SAMPLED) == expected[2:3]
    assert load_model(llama, batch_size=3).generate(requests[::-1], SAMPLED) == expected[::-1]
    monkeypatch.setattr("psc_capture.engine.paged_attention._PAGE_SUMS_DEVICE", "no device")
    monkeypatch.setattr("psc_capture.backends.generator._CACHE_BYTES", 500 * 384)  # 500 tokens.
    assert load_model(llama).generate(requests, SAMPLED) == expected


@pytest.mark.parametrize("plain", [False, True])
def test_a_request_with_a_lower_limit_gets_the_start_of_its_text(llama, plain):
    model = load_model(llama, plain=plain)
    requests = [Request(random_text(seed, 3 + seed), seed, bias={1: -1e4}) for seed in range(4)]
    limits = [1, 20, None, 99]
    limited = [
        replace(request, max_new_tokens=limit)
        for request, limit in zip(requests, limits, strict=True)
    ]
    expected = [
        generation.tokens[:limit]
        for generation, limit in zip(model.generate(requests, SAMPLED), limits, strict=True)
    ]
    generations = model.generate(limited, SAMPLED)
    assert [generation.tokens for generation in generations] == expected
    assert list(map(len, expected)) == [1, 20, 36, 36]
    assert not any(generation.finished for generation in generations)


def test_a_text_is_prefilled_once_and_kept_once(llama, monkeypatch):
    model = load_model(llama, batch_size=16)
    model.generate([Request([5])], Sampling(max_new_tokens=1))
    passes, runners = [], []
    for kind, made in ((PrefillAttention, passes), (runner.Runner, runners)):

        def watched(self, *arguments, start=kind.__init__, made=made):
            start(self, *arguments)
            made.append(self)

        monkeypatch.setattr(kind, "__init__", watched)
    text = random_text(0, 600)
    requests = [Request(text[:end], seed) for end in (300, 450, 600) for seed in range(16)]
    model.generate(requests, Sampling(max_new_tokens=4, one_paragraph=False))
    sizes = [len(prefill._columns) for prefill in passes]
    assert sum(sizes) == len(text) - 1 + len(requests)  # Each reads its last token itself.
    assert max(sizes) < 1.5 * 96
    assert runners[0].prompt_cache.size < 1.5 * len(text)
    assert len(runners[0]._row_cache.layers[0][0]) == 1 + 16


def test_a_hook_sends_a_model_the_plain_way_and_takes_effect(llama):
    model, (reference, blocks) = load_model(llama), tiny.plain(llama)
    greedy = Sampling(max_new_tokens=8, temperature=0, one_paragraph=False)
    [unhooked] = model.generate([Request([5, 6, 7])], greedy)
    stream = model.streams([[5, 6, 7]], [[-1]])
    for block in (blocks[1], model.runtime.module.model.layers[1]):
        block.mlp.register_forward_hook(lambda module, given, output: -3 * output)
    expected = reference.generate(torch.tensor([[5, 6, 7]]), max_new_tokens=8, do_sample=False)
    [hooked] = model.generate([Request([5, 6, 7])], greedy)
    assert hooked.tokens == expected[0, 3:].tolist() != unhooked.tokens
    assert not np.allclose(model.streams([[5, 6, 7]], [[-1]]), stream)


def test_fused_layers_that_disagree_with_the_model_are_not_used(llama, monkeypatch):
    monkeypatch.setattr("psc_capture.engine.fused_llama._rotate", lambda heads, rotation: heads)
    internal.unload_model()
    structure = load_model(llama).runtime.structure
    assert (structure.network, structure.reading_network) == ("own", "own")


def test_the_fused_layers_follow_an_adapter_as_it_is_trained(llama):
    written = []
    for plain in (False, True):
        model = load_model(llama, plain=plain).with_adapter(rank=2)
        before = model.generate([Request([5, 6, 7])], SAMPLED)
        weights = model.adapter_weights()
        model.set_adapter({name: weight + 0.1 for name, weight in weights.items()})
        written.append(model.generate([Request([5, 6, 7])], SAMPLED))
        assert written[-1] != before
        assert model.runtime.structure.network == (None if plain else "fused")
    assert written[0] == written[1]


@pytest.mark.parametrize("fault", [None, "raises", "stale"])
def test_recorded_steps_write_the_same_and_a_faulty_recording_is_dropped(llama, monkeypatch, fault):
    replays = []

    class Graph:
        """Like CUDA's, it reads the tensors of its recording, and writes into the same result."""

        def __init__(self, work):
            self.work = work
            self.result = torch.zeros_like(work())

        def replay(self):
            replays.append(self)
            if fault != "stale":
                self.result.copy_(self.work())

    def record(work, device):
        if fault == "raises":
            raise RuntimeError("operation not permitted when stream is capturing")
        graph = Graph(work)
        return graph, graph.result

    requests = boundaries_of_documents()
    expected = load_model(llama).generate(requests, SAMPLED)
    monkeypatch.setattr(runner, "_RECORDING_DEVICE", "cpu")
    monkeypatch.setattr(cuda_graphs, "_record", record)
    monkeypatch.setattr("psc_capture.engine.paged_attention._PAGE_SUMS_DEVICE", "no device")
    assert load_model(llama).generate(requests, SAMPLED) == expected
    assert len(replays) <= 1 if fault else len(replays) > 10
