"""Every architecture against plain transformers and torch hooks, in float32."""

from functools import partial
from pathlib import Path

import numpy as np
import peft
import pytest
import torch
import transformers
from torch.nn.functional import cross_entropy

from psc_capture.engine.runner import Runner, open_network
from psc_capture.engine.sharing import Entry
from psc_core import PscError, Request, Sampling, Store, Transplant, block_sites, load_model
from support import tiny
from support.shrunk import save_shrunk
from support.sweep import compare

pytestmark = pytest.mark.usefixtures("few_seeds")
TEXTS = [
    "A.\n\nB",
    "the tide gull rope salt.\n\nmast keel wind harbour anchor net dawn.\n\nfog oar",
]
STATE, WHOLE = "running state", "between blocks"
TODAYS = {
    **{name: [] for name in ("deepseek_v3", "granite", "smollm3", "mistral3", "bloom", "falcon")},
    **{name: [STATE] for name in ("qwen3_5", "qwen3_next", "lfm2", "falcon_h1")},
    "nemotron_h": [WHOLE, STATE],
    "gemma3n": [WHOLE, "4 streams"],
    "gemma4": [],
    "qwen4": [WHOLE, "4 streams", STATE],
    "inkling2_text": [WHOLE, STATE, "no logit lens"],
}
"""With what psc has to say of each."""
GREEDY = Sampling(max_new_tokens=12, temperature=0, one_paragraph=False)


@pytest.fixture(scope="module", params=tiny.TESTED_ARCHITECTURES)
def folder(request, tmp_path_factory):
    return tiny.save_model(tmp_path_factory.mktemp(request.param), request.param)


def first(output):
    return output[0] if isinstance(output, tuple) else output


def hooked(folder, tokens):
    """The embedding, and each layer's attention, MLP and block outputs, at every token."""
    model, blocks = tiny.plain(folder)
    seen = {"embed": [], "attn": [], "mlp": [], "block": []}
    blocks[0].register_forward_pre_hook(lambda _, given: seen["embed"].append(given[0][0]))
    for block in blocks:
        if hasattr(block, "post_feedforward_layernorm"):  # Gemma normalises before it adds.
            parts = block.post_attention_layernorm, block.post_feedforward_layernorm
        else:
            names = [("self_attn", "attn", "attention"), ("mlp", "block_sparse_moe")]
            parts = [next(getattr(block, n) for n in some if hasattr(block, n)) for some in names]
        for name, module in zip(("attn", "mlp", "block"), (*parts, block), strict=True):
            module.register_forward_hook(
                lambda *call, name=name: seen[name].append(first(call[2])[0])
            )
    logits = model(input_ids=torch.tensor([tokens])).logits[0]
    return {name: torch.stack(values, 1).numpy() for name, values in seen.items()}, logits


@pytest.mark.parametrize("together", [False, True], ids=["alone", "padded"])
def test_sites_and_contributions_are_what_hooks_see(folder, together):
    model = load_model(folder)
    sequences = [model.tokenize(text) for text in TEXTS]
    positions = [range(len(tokens)) for tokens in sequences]
    if together:
        streams = np.split(model.streams(sequences, positions), [len(sequences[0])])
    else:
        streams = [model.streams([s], [p]) for s, p in zip(sequences, positions, strict=True)]
    for tokens, stream in zip(sequences, streams, strict=True):
        seen, _ = hooked(folder, tokens)
        contributions = np.diff(stream, axis=1)
        np.testing.assert_allclose(stream[:, :1], seen["embed"], atol=1e-6)
        np.testing.assert_allclose(stream[:, 2::2], seen["block"], atol=1e-4)
        np.testing.assert_allclose(contributions[:, 0::2], seen["attn"], atol=1e-4)
        np.testing.assert_allclose(contributions[:, 1::2], seen["mlp"], atol=1e-4)


def transplant_by_hooks(folder, carrier, stream, depths, second):
    """The logits after the carrier and after one more token, and each layer's cache."""
    model, blocks = tiny.plain(folder)

    def overwrite(hidden, depth):
        if depth in depths:
            hidden[0, len(carrier) - 1] = torch.tensor(stream[depth])

    for depth, block in enumerate(blocks):
        block.register_forward_pre_hook(lambda _, given, depth=depth: overwrite(given[0], depth))
    blocks[-1].register_forward_hook(lambda *call: overwrite(first(call[2]), len(blocks)))
    output = model(input_ids=torch.tensor([[*carrier, second]]), use_cache=True)
    cache = output["cache"] if "cache" in output else output["past_key_values"]
    return output.logits[0, -2:], cache.layers


def test_a_transplant_matches_an_independent_one_in_every_layer(folder):
    model = load_model(folder)
    context, carrier, second = model.tokenize(TEXTS[1]), model.carrier(), 40
    stream = model.streams([context], [[-1]], block_sites(3))[0]
    prompt = model.runtime.prompt_of(Request(carrier, transplants=[Transplant(stream)]))
    with torch.no_grad():
        structure = model.runtime.structure
        network = open_network(structure.network, model.runtime.envoy, structure.layout)
        runner = Runner(network, row_tokens=32, pass_tokens=100)
        entry = Entry(index=0, prompt=prompt, reused=0, shared=len(carrier) - 1)
        found = [runner.prefill([entry])[0], runner.decode([second])[0]]
    torch.testing.assert_close(found[0], hooked(folder, context)[1][-1], atol=1e-4, rtol=0)
    logits, layers = transplant_by_hooks(folder, carrier, stream, range(4), second)
    torch.testing.assert_close(found[1], logits[1], atol=1e-4, rtol=0)
    column = runner.prompt_cache.size - 1  # What is not shared lies at the cache's end.
    for (keys, values), theirs in zip(runner.prompt_cache.layers, layers, strict=True):
        torch.testing.assert_close(keys[column], theirs.keys[0, :, -2], atol=1e-4, rtol=0)
        torch.testing.assert_close(values[column], theirs.values[0, :, -2], atol=1e-4, rtol=0)
    only_last, _ = transplant_by_hooks(folder, carrier, stream, [3], second)
    assert (
        (only_last[0] - logits[0]).abs().max()
        < 1e-4
        < 1e-2
        < (only_last[1] - logits[1]).abs().max()
    )


def test_a_mixed_batch_writes_what_transformers_writes_one_at_a_time(folder):
    model, (reference, _) = load_model(folder), tiny.plain(folder)
    long = model.tokenize(TEXTS[1])
    prompts = [long, model.carrier(), long[:9], [5], long, model.tokenize(TEXTS[0])]
    written = model.generate([Request(tokens) for tokens in prompts], GREEDY)
    for tokens, ours in zip(prompts, written, strict=True):
        given = torch.tensor([tokens])
        theirs = reference.generate(
            given, attention_mask=torch.ones_like(given), max_new_tokens=12, do_sample=False
        )
        assert ours.tokens == [token for token in theirs[0, len(tokens) :].tolist() if token != 1]


def test_refilling_a_batch_does_not_change_what_a_row_writes(folder, monkeypatch):
    """With uneven prompts and ends, a shared opening, and transplants."""
    monkeypatch.setattr("psc_capture.engine.scheduler.MIN_SHARED_SCORES", 8)
    draw = np.random.default_rng(0)
    moved = load_model(folder).streams([[5, 6, 7]], [[-1]], block_sites(3))[0]
    requests = [
        Request(
            [9, 8, 7, 6, 5, *draw.integers(40, 90, 3 + seed % 12).tolist()],
            seed,
            [Transplant(moved, (-1, 6)[seed % 2])] * (seed % 3 == 0),
            {1: 2.0, 40: 1.0},
        )
        for seed in range(14)
    ]
    sampling = Sampling(max_new_tokens=14, temperature=1, one_paragraph=False)
    expected = load_model(folder, plain=True).generate(requests, sampling)
    assert load_model(folder, batch_size=4).generate(requests, sampling) == expected


def test_unembedding_the_last_site_gives_the_logits(folder):
    model = load_model(folder)
    tokens = model.tokenize(TEXTS[1])
    last = model.streams([tokens], [range(len(tokens))], ["mlp.2"])[:, 0]
    np.testing.assert_allclose(model.unembed(last), hooked(folder, tokens)[1], atol=1e-4)


def test_the_loss_and_its_gradient_are_those_of_plain_transformers(folder):
    model, (reference, blocks) = load_model(folder), tiny.plain(folder)
    long = model.tokenize(TEXTS[1])
    stream = model.streams([long], [[-1]], block_sites(3))[0]
    given = [Transplant(stream[1:2], 1, ["embed"]), Transplant(stream[2:3], 2, ["mlp.0"])]
    requests = [Request(long[:7], transplants=given, written=2), Request(long, 0, given, written=9)]
    soft = torch.tensor(stream[1], requires_grad=True)

    def placed(hidden, position, values):
        return hidden.index_put((torch.tensor(0), torch.tensor(position)), values)

    blocks[0].register_forward_pre_hook(lambda _, a: (placed(a[0], 1, soft), *a[1:]))
    blocks[1].register_forward_pre_hook(
        lambda _, a: (placed(a[0], 2, torch.tensor(stream[2])), *a[1:])
    )
    losses = []
    for one in requests:
        tokens = torch.tensor(one.tokens)
        logits = reference(input_ids=tokens[None]).logits[0, -one.written - 1 : -1]
        losses.append(cross_entropy(logits, tokens[-one.written :], reduction="sum"))
    loss, gradient = model.loss_gradient(requests)
    assert loss == pytest.approx(sum(losses).item()) == model.loss(requests)
    expected = [torch.autograd.grad(one, soft)[0] for one in losses]
    np.testing.assert_allclose(gradient, torch.stack(expected), atol=1e-4, rtol=1e-3)


def test_the_self_check_passes_in_bfloat16(folder):
    exact = load_model(folder).streams([[5, 6, 7]], [[-1]])
    rough = load_model(folder, dtype="bfloat16").streams([[5, 6, 7]], [[-1]])
    assert 0 < np.linalg.norm(rough - exact) < 0.1 * np.linalg.norm(exact)


@pytest.mark.parametrize("architecture", TODAYS)
def test_todays_architectures_give_what_transformers_gives(tmp_path, architecture):
    if architecture not in transformers.CONFIG_MAPPING or transformers.__version__ < "5":
        pytest.skip("needs a later transformers")
    remarks = compare(tmp_path, save_shrunk(tmp_path, architecture))
    assert len(remarks) == len(TODAYS[architecture]), remarks
    assert all(part in remark for part, remark in zip(TODAYS[architecture], remarks, strict=True))


@pytest.mark.parametrize(
    ("architecture", "norm"),
    [
        ("granite", "post_attention_layernorm"),
        ("bloom", "post_attention_layernorm"),
        ("falcon_h1", "pre_ff_layernorm"),
    ],
)
def test_the_site_after_attention_is_what_the_mlp_reads(tmp_path, architecture, norm):
    plain, seen, tokens = save_shrunk(tmp_path, architecture), [], list(range(40, 50))
    for name, module in plain.named_modules():
        if name.endswith(norm):
            module.register_forward_pre_hook(lambda _, given: seen.append(given[0][0].clone()))
    plain(input_ids=torch.tensor([tokens]))
    streams = load_model(str(tmp_path)).streams([tokens], [range(10)])
    np.testing.assert_allclose(streams[:, 1::2], torch.stack(seen, 1), atol=1e-4)


def test_the_plain_way_writes_what_the_fast_way_does(llama):
    stream = load_model(llama).streams([[5, 6, 7]], [[-1]], block_sites(3))[0]
    requests = [Request([9] * n, n, [Transplant(stream)] * (n % 2), {40: 2.0}) for n in range(1, 7)]
    sampling = Sampling(max_new_tokens=30, temperature=1)
    fast, plain = (load_model(llama, plain=one) for one in (False, True))
    assert fast.generate(requests, sampling) == plain.generate(requests, sampling)
    assert fast.runtime.structure.network
    assert not plain.runtime.structure.network


def test_a_model_without_attention_sites_goes_through_a_whole_study(psc, tmp_path, corpus):
    save_shrunk(tmp_path / "m", "mamba")
    Path("s.toml").write_text(
        "base = 'quick'\nfit.autoencoder = 'hashed'\ndecode.limit = 2\nsampling.max_new_tokens = "
        "2\neval.scorers = ['bleu']"
    )
    said = psc("run", "s.toml", "-m", "m", "--corpus", corpus, "-o", "out").err
    assert "only the stream between blocks is read" in said
    assert Store("out/activations").sites == block_sites(4)


def test_an_adapter_is_applied_and_is_part_of_the_models_identity(tmp_path, llama):
    one, other = (tiny.save_adapter(tmp_path / str(seed), llama, seed) for seed in (0, 1))
    adapted = peft.PeftModel.from_pretrained(tiny.plain(llama)[0], one).eval()
    compare(one, adapted.get_base_model().requires_grad_(False))
    infos = [load_model(name).info for name in (one, other, llama)]
    for different in infos[1:]:
        with pytest.raises(PscError, match="mean nothing"):
            infos[0].require_same(different, "One", "the other")


@pytest.mark.skipif(transformers.__version__ < "5", reason="needs a later transformers on a CPU")
def test_a_quantised_checkpoint_gives_what_transformers_gives(tmp_path):
    folder = tiny.save_model(tmp_path / "whole", hidden_size=64, intermediate_size=128, head_dim=32)
    load = partial(transformers.AutoModelForCausalLM.from_pretrained, device_map="cpu")
    config = transformers.BitsAndBytesConfig(load_in_4bit=True, bnb_4bit_quant_type="nf4")
    load(folder, quantization_config=config).save_pretrained(tmp_path)
    transformers.AutoTokenizer.from_pretrained(folder).save_pretrained(tmp_path)
    with torch.no_grad():
        assert compare(tmp_path, load(tmp_path)) == []


def test_a_model_that_sees_later_tokens_is_refused(tmp_path):
    with pytest.raises(PscError, match="depends on later tokens"):
        load_model(tiny.save_model(tmp_path, "bert")).streams([[5]], [[0]])


def test_a_model_that_ignores_transplants_can_be_captured_but_refuses_one(tmp_path, monkeypatch):
    monkeypatch.setattr("psc_capture.tracing.passes.overwrite", lambda *given: None)
    model = load_model(tiny.save_model(tmp_path))
    stream = model.streams([[5]], [[0]], block_sites(3))[0]
    with pytest.raises(PscError, match="a transplant does not give the original logits"):
        model.generate([Request([6], transplants=[Transplant(stream)])], GREEDY)
