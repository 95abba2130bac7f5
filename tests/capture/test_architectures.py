"""Every architecture against plain transformers and torch hooks, in float32."""

import numpy as np
import pytest
import torch
from torch.nn.functional import cross_entropy

from psc_capture.model.hosted.batch import Batch
from psc_core import PscError, Request, Sampling, Transplant, block_sites, load_model
from support import tiny

TEXTS = [
    "A.\n\nB",
    "the tide gull rope salt.\n\nmast keel wind harbour anchor net dawn.\n\nfog oar",
]
GREEDY = Sampling(max_new_tokens=12, temperature=0, one_paragraph=False)


@pytest.fixture(scope="module", params=tiny.ARCHITECTURES)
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
    job = model._job(Request(carrier, transplants=[Transplant(stream)]), GREEDY)
    with torch.no_grad():
        batch = Batch(model._envoy, model._structure.layout, [job], 2, 100)
        torch.testing.assert_close(
            batch.logits[0], hooked(folder, context)[1][-1], atol=1e-4, rtol=0
        )
        batch.step([second])
    logits, layers = transplant_by_hooks(folder, carrier, stream, range(4), second)
    torch.testing.assert_close(batch.logits[0], logits[1], atol=1e-4, rtol=0)
    for ours, theirs in zip(batch.layers, layers, strict=True):
        torch.testing.assert_close(ours.values, theirs.values, atol=1e-4, rtol=0)
        torch.testing.assert_close(ours.keys, theirs.keys, atol=1e-4, rtol=0)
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


def test_a_block_that_scales_its_contributions_is_refused(tmp_path):
    folder = tiny.save_model(tmp_path, "granite", residual_multiplier=0.2)
    with pytest.raises(PscError, match="layer 0 does not add just two of its parts"):
        load_model(folder).streams([[5]], [[0]])


def test_a_model_that_ignores_transplants_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr("psc_capture.model.hosted.batch.find_patches", lambda prompts, last: {})
    with pytest.raises(PscError, match="does not reach the cached values of layer 0"):
        load_model(tiny.save_model(tmp_path)).streams([[5]], [[0]])
