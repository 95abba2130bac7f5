"""A tiny random model of any architecture, from its default configuration with the sizes cut."""

import copy
from pathlib import Path

import torch
import transformers
from safetensors.torch import load_file, save_file
from transformers.models.auto.modeling_auto import MODEL_FOR_CAUSAL_LM_MAPPING_NAMES

from support import tiny

LAYERS = 4
_SIZES = {
    32: """
        hidden_size d_model n_embd n_embed dim embedding_size embed_dim emb_dim
        word_embed_proj_dim attention_hidden_size lru_width embedding_dim input_embedding_size
        output_embedding_size""",
    48: """
        intermediate_size ffn_dim ffn_hidden_size n_inner d_inner decoder_ffn_dim encoder_ffn_dim
        dff moe_intermediate_size shared_expert_intermediate_size shared_intermediate_size
        intermediate_size_mlp moe_shared_expert_intermediate_size expert_ffn_hidden_size
        dense_intermediate_size block_ff_dim""",
    LAYERS: """
        num_hidden_layers n_layer n_layers num_layers decoder_layers encoder_layers num_blocks
        num_attention_heads n_head n_heads num_heads decoder_attention_heads
        encoder_attention_heads num_key_value_heads num_kv_heads num_experts num_local_experts
        n_routed_experts moe_num_experts linear_num_key_heads linear_num_value_heads laurel_rank
        rotary_dim""",
    8: """
        head_dim global_head_dim kv_channels qk_rope_head_dim qk_nope_head_dim v_head_dim
        sliding_window linear_key_head_dim linear_value_head_dim hidden_size_per_layer_input
        mamba_d_state state_size ssm_state_size mamba_n_heads mamba_num_heads mamba_d_head
        mamba_head_dim mamba_chunk_size chunk_size attention_head_dim""",
    16: """
        kv_lora_rank q_lora_rank qk_head_dim""",
    2: """
        num_experts_per_tok num_experts_per_token moe_topk moe_k top_k_experts""",
    1: """
        n_group topk_group n_groups mamba_n_groups first_k_dense_replace""",
    64: """
        mamba_d_ssm""",
    0: """
        num_kv_shared_layers""",
}
SIZES = {name: size for size, names in _SIZES.items() for name in names.split()}
_NEEDED = ("num_key_value_heads", "num_experts_per_tok", "n_routed_experts")
"""Sizes that some default configurations leave open."""
_TOWER = {"num_hidden_layers": 1, "depth": 1, "hidden_size": 16, "intermediate_size": 16}
_TOWER |= {"num_attention_heads": 2, "num_key_value_heads": 2, "num_heads": 2, "head_dim": 8}
_MIXED = ["linear_attention", "full_attention"] * 2
_SLIDING = {"layer_types": ["sliding_attention", "full_attention"] * 2, "num_kv_shared_layers": 2}
SPECIAL = {
    "granite": {"residual_multiplier": 0.22, "embedding_multiplier": 12.0, "logits_scaling": 8.0},
    "lfm2": {"layer_types": ["conv", "full_attention"] * 2},
    "lfm2_moe": {"layer_types": ["conv", "full_attention"] * 2},
    "qwen3_next": {"layer_types": _MIXED},
    "qwen3_5_text": {"layer_types": _MIXED},
    "qwen3_5_moe_text": {"layer_types": _MIXED},
    "gemma3n_text": _SLIDING,
    "gemma4_text": _SLIDING | {"global_head_dim": 16},
    "falcon_h1": {"attention_out_multiplier": 0.5, "ssm_out_multiplier": 0.25},
    **{name: {"head_dim": 8} for name in ("ministral", "hunyuan_v1_dense", "hunyuan_v1_moe")},
    "dots1": {"n_shared_experts": 1},
    "kimi_linear": {"layer_types": _MIXED},
    # Beyond its window, its own `generate` and its own forward pass disagree.
    "moshi": {"sliding_window": 64},
    "mamba2": {"num_heads": 8},
    "gpt_neo": {"attention_types": [[["global", "local"], 2]]},
    "bamba": {"attn_layer_indices": [1, 3]},
    "jamba": {"attn_layer_offset": 1, "attn_layer_period": 2},
    "granitemoehybrid": {"layer_types": ["mamba", "attention"] * 2},
}


def _shrunk(config, vocabulary):
    settings, depth = config.to_dict(), getattr(config, "num_hidden_layers", None)
    for key, value in list(settings.items()):
        if isinstance(value, list) and len(value) == depth:
            value = value[: LAYERS - 1] + value[-1:]
            settings[key] = [SIZES[key]] * LAYERS if key in SIZES else value
        elif key in SIZES and (type(value) is int or (value is None and key in _NEEDED)):
            settings[key] = SIZES[key]
        elif key.startswith(("vocab_size", "unpadded_vocab_size")):
            settings[key] = vocabulary
        elif isinstance(inner := getattr(config, key, None), transformers.PretrainedConfig):
            inner_settings = inner.to_dict()
            tower = inner_settings | {
                name: size for name, size in _TOWER.items() if name in inner_settings
            }
            settings[key] = _shrunk(inner, vocabulary) if key == "text_config" else tower
    settings.pop("per_layer_config", None)
    if "kv_lora_rank" in settings and "head_dim" in settings:
        settings["head_dim"] = SIZES["qk_rope_head_dim"]
    if hasattr(config, "forced_eos_token_id"):
        settings["forced_eos_token_id"] = None
    if "is_decoder" in settings or config.is_encoder_decoder:
        settings |= {"is_decoder": True, "is_encoder_decoder": False}
    settings |= {"bos_token_id": 0, "eos_token_id": 1, "pad_token_id": 1, "initializer_range": 0.15}
    return settings | SPECIAL.get(config.model_type, {})


def model_class(architecture):
    if architecture in MODEL_FOR_CAUSAL_LM_MAPPING_NAMES:
        return transformers.AutoModelForCausalLM
    return transformers.AutoModelForImageTextToText


def _without_towers(folder, config):
    """Gemma 3n's vision tower needs timm. So save its text part under the whole model's names."""
    plain = save_shrunk(folder, config.text_config.model_type)
    file = Path(folder, "model.safetensors")
    weights = {
        k.replace("model.", "model.language_model.", 1): v for k, v in load_file(file).items()
    }
    save_file(weights, file, {"format": "pt"})
    config.save_pretrained(folder)
    return plain


def save_shrunk(folder, architecture):
    """Returns the plain model."""
    words, usual = tiny.tokenizer(), transformers.AutoConfig.for_model(architecture)
    config = type(usual).from_dict(_shrunk(usual, len(words)))
    if architecture == "gemma3n":
        return _without_towers(folder, config)
    with torch.device("meta"):
        outline = model_class(architecture).from_config(copy.deepcopy(config))
    if (size := sum(weights.numel() for weights in outline.parameters())) > 5e7:
        raise ValueError(f"{size:,} parameters are left")
    torch.manual_seed(0)
    model_class(architecture).from_config(config).float().save_pretrained(folder)
    words.save_pretrained(folder)
    plain = model_class(architecture).from_pretrained(folder, dtype=torch.float32)
    return plain.eval().requires_grad_(False)
