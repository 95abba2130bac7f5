"""A `Network` for the Llama family that leaves out transformers' layers of Python.

It calls the model's own linear layers and rotary embedding, so it holds no weights, and adapters,
quantised layers and every kind of rope work as they do there.
"""

from __future__ import annotations

from functools import partial
from typing import Any

import torch
from torch.nn.functional import rms_norm, silu

from psc_capture.engine.attention import Attention, Scoring
from psc_capture.engine.network import Network, Pass, layer_windows
from psc_capture.tracing.passes import apply_patch
from psc_capture.tracing.prompts import Patches

_FAMILIES = ("Llama", "Mistral", "Qwen2", "Qwen3", "SmolLM3")
_Rotation = tuple[torch.Tensor, torch.Tensor]


def is_fusable(module: Any) -> bool:
    """Whether the model is one of the family, on one device, with none of its parts replaced."""
    family = type(module).__name__.removesuffix("ForCausalLM")
    if family not in _FAMILIES or module.config.hidden_act != "silu":
        return False
    if any(hasattr(part, "_hf_hook") for part in module.modules()):  # accelerate's.
        return False
    parts = [(module.model, "Model"), (module.model.norm, "RMSNorm")]
    for block in module.model.layers:
        parts += [(block, "DecoderLayer"), (block.self_attn, "Attention"), (block.mlp, "MLP")]
        parts += [(block.input_layernorm, "RMSNorm"), (block.post_attention_layernorm, "RMSNorm")]
        if family == "Qwen3":
            parts += [(block.self_attn.q_norm, "RMSNorm"), (block.self_attn.k_norm, "RMSNorm")]
    return all(type(part).__name__ == family + kind for part, kind in parts)


class FusedLlama(Network):
    def __init__(self, model: Any) -> None:
        module = model._module
        self.device = model.device
        self._embed = _forward_of(module.model.embed_tokens)
        self._rotary = _forward_of(module.model.rotary_emb)
        self._final_norm = _norm_of(module.model.norm)
        self._head = _forward_of(module.lm_head)
        windows = [_window_of(block.self_attn) for block in module.model.layers]
        # No short trial would show a wrong window, so the layers and the config must agree on it.
        if windows != layer_windows(module.config):
            raise ValueError("its sliding window is in doubt")
        self._blocks = [
            _Block(block, layer, windows[layer]) for layer, block in enumerate(module.model.layers)
        ]
        # These kinds of rope look at the positions, and quantised layers may look at their input.
        has_static_rope = module.model.rotary_emb.rope_type not in ("dynamic", "longrope")
        self.can_be_recorded = has_static_rope and not getattr(module, "is_quantized", False)

    def logits(self, inputs: Pass) -> torch.Tensor:
        stream = self._embed(inputs.tokens)
        rotation = self._rotation(stream, inputs.positions)
        _overwrite(stream, inputs.patches, depth=0)
        for depth, block in enumerate(self._blocks, start=1):
            stream += block.project(block.attend(stream, rotation, inputs.attention))
            stream += block.mlp(stream)
            _overwrite(stream, inputs.patches, depth)
        return self._head(self._final_norm(stream.index_select(0, inputs.wanted)))

    def streams(self, inputs: Pass, sites: list[int]) -> torch.Tensor:
        stream = self._embed(inputs.tokens)
        rotation = self._rotation(stream, inputs.positions)
        _overwrite(stream, inputs.patches, depth=0)
        wanted = inputs.wanted
        at_sites = [stream[wanted]]
        blocks = self._blocks[: (max(sites) + 1) // 2]
        for depth, block in enumerate(blocks, start=1):
            attended = block.attend(stream, rotation, inputs.attention)
            # Nothing later reads the other tokens, but a patch finds its own by its row.
            if block is blocks[-1] and depth not in inputs.patches:
                stream, attended = stream[wanted], attended[wanted]
                wanted = torch.arange(len(wanted), device=wanted.device)
            stream += block.project(attended)
            at_sites.append(stream[wanted])
            stream += block.mlp(stream)
            _overwrite(stream, inputs.patches, depth)
            at_sites.append(stream[wanted])
        return torch.stack([at_sites[site] for site in sites], dim=1)

    def _rotation(self, stream: torch.Tensor, positions: torch.Tensor) -> _Rotation:
        """The cosines and sines `[tokens, 1, width]`. The sines carry the signs of a rotation."""
        cosines, sines = self._rotary(stream, positions[None])
        first_half, second_half = sines[0].chunk(2, dim=-1)
        return cosines[0][:, None], torch.cat([-first_half, second_half], dim=-1)[:, None]


class _Block:
    def __init__(self, block: Any, layer: int, window: int | None) -> None:
        attention = block.self_attn
        self._layer = layer
        self._width = attention.head_dim
        self._scoring = Scoring(attention.scaling, window)
        self._rotates = getattr(attention, "use_rope", True)  # SmolLM3 has layers that do not.
        self._attention_norm = _norm_of(block.input_layernorm)
        self._query = _forward_of(attention.q_proj)
        self._key = _forward_of(attention.k_proj)
        self._value = _forward_of(attention.v_proj)
        self._head_norms = None
        if hasattr(attention, "q_norm"):
            self._head_norms = _norm_of(attention.q_norm), _norm_of(attention.k_norm)
        self.project = _forward_of(attention.o_proj)
        self._mlp_norm = _norm_of(block.post_attention_layernorm)
        self._gate = _forward_of(block.mlp.gate_proj)
        self._up = _forward_of(block.mlp.up_proj)
        self._down = _forward_of(block.mlp.down_proj)

    def attend(
        self, stream: torch.Tensor, rotation: _Rotation, attention: Attention
    ) -> torch.Tensor:
        """The heads' outputs, side by side, before they are projected."""
        normed = self._attention_norm(stream)
        by_head = len(stream), -1, self._width
        queries = self._query(normed).view(by_head)
        keys = self._key(normed).view(by_head)
        values = self._value(normed).view(by_head)
        if self._head_norms:
            query_norm, key_norm = self._head_norms
            queries, keys = query_norm(queries), key_norm(keys)
        if self._rotates:
            queries, keys = _rotate(queries, rotation), _rotate(keys, rotation)
        return attention(self._layer, queries, keys, values, self._scoring).flatten(1)

    def mlp(self, stream: torch.Tensor) -> torch.Tensor:
        normed = self._mlp_norm(stream)
        gates = silu(self._gate(normed), inplace=True)
        return self._down(gates.mul_(self._up(normed)))


def _window_of(attention: Any) -> int | None:
    holder = attention.config if type(attention).__name__ == "MistralAttention" else attention
    return getattr(holder, "sliding_window", None)


def _overwrite(stream: torch.Tensor, patches: Patches, depth: int) -> None:
    if depth in patches:
        apply_patch(patches[depth], stream[:, None], width=1)


def _rotate(heads: torch.Tensor, rotation: _Rotation) -> torch.Tensor:
    cosines, signed_sines = rotation
    swapped = heads.roll(heads.shape[-1] // 2, dims=-1)
    return swapped.mul_(signed_sines).addcmul_(heads, cosines)


def _forward_of(module: Any) -> Any:
    """A module's forward pass, without what torch and nnsight wrap around it."""
    return partial(type(module).forward, module)


def _norm_of(norm: Any) -> Any:
    weight = norm.weight
    return partial(
        rms_norm, normalized_shape=weight.shape, weight=weight, eps=norm.variance_epsilon
    )
