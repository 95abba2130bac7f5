"""The configuration of the untrained opponent: the studied model's, with its sizes capped."""

from math import ceil
from typing import Any

from transformers import LlamaConfig

from psc_core import ModelInfo
from psc_core.internal import UntrainedShape

Settings = dict[str, Any]

_DEPTHS = ("num_hidden_layers", "n_layer", "n_layers", "num_layers", "decoder_layers", "num_blocks")
_WIDTHS = (
    *("hidden_size", "d_model", "n_embd", "n_embed", "dim", "embedding_size", "embed_dim"),
    *("emb_dim", "word_embed_proj_dim", "attention_hidden_size", "lru_width", "embedding_dim"),
)
_HEADS = ("num_attention_heads", "n_head", "n_heads", "num_heads", "decoder_attention_heads")
_KEY_VALUE_HEADS = ("num_key_value_heads", "num_kv_heads", "num_global_key_value_heads")
_FEED_FORWARD_WIDTHS = (
    *("intermediate_size", "ffn_dim", "ffn_hidden_size", "n_inner", "d_inner", "decoder_ffn_dim"),
    *("dff", "moe_intermediate_size", "shared_expert_intermediate_size", "block_ff_dim"),
    *("shared_intermediate_size", "intermediate_size_mlp", "moe_shared_expert_intermediate_size"),
    *("expert_ffn_hidden_size", "dense_intermediate_size"),
)
_FEED_FORWARD_STEP = 16
"""The grouped products of a mixture of experts take only multiples of this."""
_STATE_SPACE_SIZES = ("mamba_n_heads", "mamba_num_heads", "mamba_d_ssm")
_CAPS = {
    **dict.fromkeys(("num_experts", "num_local_experts", "n_routed_experts", "moe_num_experts"), 4),
    **dict.fromkeys(("num_experts_per_tok", "num_experts_per_token", "top_k_experts"), 2),
    **dict.fromkeys(("moe_topk", "moe_k"), 2),
    **dict.fromkeys(("n_group", "topk_group", "first_k_dense_replace"), 1),
    "num_kv_shared_layers": 0,
}
_STATE_SPACE_GROUPS = ("n_groups", "mamba_n_groups")
_LLAMA_HEAD_SIZES = (64, 32, 16, 8)
_MIN_LLAMA_WIDTH = 32
_MIN_LLAMA_VOCABULARY = 256
_LLAMA_CONTEXT = 8192


def capped_config(config: Any, vocabulary: int) -> Any:
    """Return a text model's configuration with few layers, few experts and a capped width.

    `vocabulary` is the least number of tokens to embed.
    """
    settings = config.to_dict()
    shape = UntrainedShape.capped(config.num_hidden_layers, config.hidden_size)
    if shape.layers < config.num_hidden_layers:
        _cut_layers(settings, config.num_hidden_layers, shape.layers)
    if shape.width < config.hidden_size:
        _narrow(settings, config, shape.width)
    for name, cap in _CAPS.items():
        if type(settings.get(name)) is int:
            settings[name] = min(settings[name], cap)
    for name in ("quantization_config", "dtype", "torch_dtype"):
        settings.pop(name, None)
    settings["vocab_size"] = max(config.vocab_size, vocabulary)
    settings["tie_word_embeddings"] = True  # No logits are read, so a head would be wasted memory.
    return type(config).from_dict(settings)


def _cut_layers(settings: Settings, depth: int, kept_depth: int) -> None:
    """Keep the first layers, and one of every kind that a hybrid has only further up."""
    kinds = settings.get("layer_types") or settings.get("layers_block_type") or [""] * depth
    first_of_each_kind = sorted(kinds.index(kind) for kind in set(kinds))
    candidates = dict.fromkeys([*first_of_each_kind, *range(depth)])
    kept = sorted(list(candidates)[:kept_depth])
    for name, value in list(settings.items()):
        if name in _DEPTHS and value == depth:
            settings[name] = kept_depth
        elif isinstance(value, list | tuple) and len(value) == depth:
            settings[name] = [value[layer] for layer in kept]
    overrides = settings.get("per_layer_config")
    if overrides:
        by_layer = {int(layer): changes for layer, changes in overrides.items()}
        settings["per_layer_config"] = {
            index: by_layer[layer] for index, layer in enumerate(kept) if layer in by_layer
        }
    # These name single layers by their numbers.
    if settings.get("attn_layer_indices"):
        settings["attn_layer_indices"] = [kept_depth - 1]
    if settings.get("attn_layer_period", 0) > kept_depth:
        settings |= {"attn_layer_period": kept_depth, "attn_layer_offset": kept_depth - 1}
    if settings.get("attention_types"):
        settings["attention_types"] = [[settings["attention_layers"], 1]]


def _narrow(settings: Settings, config: Any, most_width: int) -> None:
    """Drop heads until the width is within the cap, and shrink the other sizes in proportion."""
    width = config.hidden_size
    heads = next((settings[name] for name in _HEADS if type(settings.get(name)) is int), 0)
    kept_width = most_width
    if heads:
        kept_heads = max(1, heads * most_width // width)
        if width % heads == 0 and not settings.get("head_dim"):
            kept_width = kept_heads * width // heads
        else:  # The size of a head does not follow from the width.
            kept_heads = _largest_divisor(kept_width, kept_heads)
        for name in (*_HEADS, *_KEY_VALUE_HEADS):
            if type(settings.get(name)) is int:
                settings[name] = _largest_divisor(kept_heads, settings[name] * kept_heads // heads)

    def scaled(size: int, step: int = 1) -> int:
        return ceil(size * kept_width / width / step) * step if size > 0 else size

    for name, value in list(settings.items()):
        if name in (*_WIDTHS, *_STATE_SPACE_SIZES) and type(value) is int:
            settings[name] = scaled(value)
        elif name in _FEED_FORWARD_WIDTHS and type(value) is int:
            settings[name] = scaled(value, _FEED_FORWARD_STEP)
        elif name in _FEED_FORWARD_WIDTHS and isinstance(value, list):
            settings[name] = [scaled(size, _FEED_FORWARD_STEP) for size in value]
        elif name in _STATE_SPACE_GROUPS:
            settings[name] = 1


def _largest_divisor(number: int, most: int) -> int:
    return max(divisor for divisor in range(1, max(1, most) + 1) if number % divisor == 0)


def llama_config(studied: ModelInfo, vocabulary: int) -> Any:
    """Return a Llama of about the studied shape, for a model whose architecture cannot be had."""
    shape = UntrainedShape.capped(studied.layers, max(studied.d_model, _MIN_LLAMA_WIDTH))
    head_size = next(size for size in _LLAMA_HEAD_SIZES if 4 * size <= shape.width)
    heads = shape.width // head_size
    width = heads * head_size
    return LlamaConfig(
        vocab_size=max(vocabulary, _MIN_LLAMA_VOCABULARY),
        hidden_size=width,
        intermediate_size=3 * width,
        num_hidden_layers=shape.layers,
        num_attention_heads=heads,
        num_key_value_heads=heads,
        max_position_embeddings=_LLAMA_CONTEXT,
        # At the usual 0.02, a narrow model's stream would hold little but the last token.
        initializer_range=width**-0.5,
        tie_word_embeddings=True,
        bos_token_id=None,
        eos_token_id=None,
    )
