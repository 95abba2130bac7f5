"""An adapter gives the activations and logits that PEFT or transformers gives, or is refused."""

import json
import shutil

import numpy as np
import peft
import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file

from psc_core import PscError, Request, Sampling, load_model
from support import tiny

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
TARGETS = {"target_modules": ["q_proj", "down_proj"]}
WHOLE = {"modules_to_save": ["embed_tokens", "lm_head"]}
METHODS = {
    "dora": lambda: peft.LoraConfig(r=2, use_dora=True, **TARGETS),
    "lora on the embedding": lambda: peft.LoraConfig(target_modules=["embed_tokens", "lm_head"]),
    "whole modules": lambda: peft.LoraConfig(modules_to_save=["input_layernorm"], **TARGETS),
    "repeated layers": lambda: peft.LoraConfig(layer_replication=[(0, 2), (1, 3)], **TARGETS),
    "vera": lambda: peft.VeraConfig(r=4, **TARGETS),
    "ia3": lambda: peft.IA3Config(feedforward_modules=["down_proj"], **TARGETS),
}


def train(model, config, folder, **saving):
    """Saves an adapter whose every trainable weight has moved, and returns PEFT's model."""
    torch.manual_seed(0)
    tuned = peft.get_peft_model(model, config)
    for weight in tuned.parameters():
        if weight.requires_grad:
            weight.data += 0.1 * torch.randn_like(weight)
    tuned.save_pretrained(folder, **saving)
    return tuned.eval().requires_grad_(False)


def require_same(model, reference, tokens=(5, 6, 7, 8), atol=1e-4):
    expected = reference(input_ids=torch.tensor([tokens]), output_hidden_states=True)
    last = f"mlp.{model.info.layers - 1}"
    streams = model.streams([tokens], [range(len(tokens))], ["mlp.1", last])
    np.testing.assert_allclose(streams[:, 0], expected.hidden_states[2][0].detach(), atol=atol)
    logits = expected.logits[0].detach()
    np.testing.assert_allclose(model.unembed(streams[:, 1]), logits, atol=atol)
    [written] = model.generate([Request(tokens)], Sampling(max_new_tokens=1, temperature=0))
    assert written.tokens == [logits[-1].argmax()]


def grown(base, folder, padding=None):
    """The base with two more tokens, whose tokeniser is saved in `folder`, and the last token."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(base)
    tokenizer.add_tokens(["<pause>", "<resume>"])
    tokenizer.save_pretrained(folder)
    model = tiny.plain(base)[0]
    model.resize_token_embeddings(len(tokenizer), padding, mean_resizing=False)
    return model, len(tokenizer) - 1


@pytest.mark.parametrize("method", METHODS)
def test_a_method_that_changes_layers_gives_what_peft_gives(llama, tmp_path, method):
    tuned = train(tiny.plain(llama)[0], METHODS[method](), tmp_path)
    require_same(load_model(str(tmp_path)), tuned)


@pytest.mark.parametrize("tied", [False, True])
@pytest.mark.parametrize(
    ("way", "padding"), [("whole", None), ("frozen", 64), ("lora", None), ("rows", None)]
)
def test_an_adapter_brings_its_new_tokens(tmp_path, way, padding, tied):
    base = tiny.save_model(tmp_path / "base", tie_word_embeddings=tied)
    model, token = grown(base, tmp_path / "adapter", padding)
    settings = {
        "whole": TARGETS | WHOLE,
        "frozen": TARGETS,
        "lora": {"target_modules": ["embed_tokens", "lm_head"]},
        "rows": TARGETS | {"trainable_token_indices": [token - 1, token]},
    }
    tuned = train(model, peft.LoraConfig(**settings[way]), tmp_path / "adapter")
    adapted = load_model(str(tmp_path / "adapter"))
    assert adapted.tokenize("<resume>") == [token]
    require_same(adapted, tuned, (5, token, 7))


def test_new_tokens_without_weights_get_what_peft_gives_them(llama, tmp_path, capsys):
    model, token = grown(llama, tmp_path)
    config = peft.LoraConfig(task_type="CAUSAL_LM", **TARGETS)
    train(model, config, tmp_path, save_embedding_layers=False)
    reference = peft.AutoPeftModelForCausalLM.from_pretrained(tmp_path)
    # PEFT adds noise to the mean, and the first norm magnifies it.
    require_same(load_model(str(tmp_path)), reference, (5, token, 7), atol=0.02)
    assert "embedding or the head for its 2 new tokens" in " ".join(capsys.readouterr().err.split())


def test_an_adapter_may_shrink_a_padded_vocabulary(tmp_path):
    base = tiny.save_model(tmp_path / "base", vocab_size=512)
    model, token = grown(base, tmp_path / "adapter")
    tuned = train(model, peft.LoraConfig(**TARGETS, **WHOLE), tmp_path / "adapter")
    require_same(load_model(str(tmp_path / "adapter")), tuned, (5, token, 7))


@pytest.mark.parametrize("named", ["another", "absent", "itself", None])
def test_an_adapter_saved_beside_full_weights_is_applied_to_them(llama, tmp_path, named):
    folder = tiny.save_model(tmp_path, seed=1)
    tuned = train(tiny.plain(folder)[0], peft.LoraConfig(**TARGETS), folder)
    file = tmp_path / "adapter_config.json"
    base = {"another": llama, "absent": str(tmp_path / "gone"), "itself": folder}.get(named)
    file.write_text(json.dumps(json.loads(file.read_text()) | {"base_model_name_or_path": base}))
    require_same(load_model(folder), tuned)


def test_an_adapter_beside_a_bare_configuration_goes_onto_its_base(llama, tmp_path):
    tuned = train(tiny.plain(llama)[0], peft.LoraConfig(**TARGETS), tmp_path)
    shutil.copy(f"{llama}/config.json", tmp_path)
    require_same(load_model(str(tmp_path)), tuned)


def test_offloading_does_not_change_an_adapters_results(llama, tmp_path):
    tuned = train(tiny.plain(llama)[0], peft.LoraConfig(**TARGETS), tmp_path)
    model = load_model(str(tmp_path), max_memory="cpu=90KB")
    require_same(model, tuned)
    assert "disk" in model.runtime.module.hf_device_map.values()


def test_an_adapter_of_a_multimodal_model_gives_what_peft_gives(tmp_path):
    base = tiny.save_model(tmp_path / "base", "gemma3")
    tuned = train(tiny.plain(base)[0], peft.LoraConfig(**TARGETS), tmp_path / "adapter")
    require_same(load_model(str(tmp_path / "adapter")), tuned)


@pytest.mark.parametrize(
    ("kind", "settings", "reason"),
    [
        ("PromptTuningConfig", {"num_virtual_tokens": 2}, "PROMPT_TUNING adds virtual tokens"),
        ("PrefixTuningConfig", {"num_virtual_tokens": 2}, "PREFIX_TUNING adds virtual tokens"),
        ("LoraConfig", {"alora_invocation_tokens": [6]}, "activated LoRA"),
        ("PolyConfig", TARGETS, "POLY works only inside"),
    ],
)
def test_an_adapter_that_needs_pefts_own_pass_is_refused(llama, tmp_path, kind, settings, reason):
    config = getattr(peft, kind)(task_type="CAUSAL_LM", base_model_name_or_path=llama, **settings)
    config.save_pretrained(tmp_path)
    with pytest.raises(PscError, match=reason):
        load_model(str(tmp_path))


@pytest.mark.parametrize("fault", ["missing", "size mismatch"])
def test_an_adapter_that_does_not_fit_is_refused_with_the_reason(llama, tmp_path, fault):
    file = f"{tiny.save_adapter(tmp_path, llama)}/adapter_model.safetensors"
    weights = {name: tensor.clone() for name, tensor in load_file(file).items()}
    name, tensor = weights.popitem()
    if fault == "size mismatch":
        weights[name] = tensor[1:].clone()
    save_file(weights, file)
    with pytest.raises(PscError, match=f"does not fit its base: .*{fault}"):
        load_model(str(tmp_path)).streams([[5]], [[0]])


def test_ndif_is_not_asked_for_an_adapter_that_changes_the_vocabulary(llama, tmp_path):
    train(grown(llama, tmp_path)[0], peft.LoraConfig(**TARGETS, **WHOLE), tmp_path)
    with pytest.raises(PscError, match="changes the vocabulary"):
        load_model(str(tmp_path), remote="local").streams([[5]], [[0]])
