"""The files of a model's first layers, for a reader that needs none of the later ones."""

import copy
from typing import Any

from psc_capture.model.files import ModelFiles

SEPARABLE_TYPES = (
    *("llama", "mistral", "mixtral", "smollm3", "qwen2", "qwen3", "qwen3_moe", "olmo2", "phi3"),
    *("gemma", "gemma2", "gemma3_text", "gpt2", "gpt_neox", "gpt_oss"),
)
"""A layer of these computes the same however many follow it. Some others scale by their depth."""
_LISTS_BY_LAYER = ("layer_types", "no_rope_layers")


def first_layers(files: ModelFiles, depth: int) -> ModelFiles | None:
    """Return the files of the first `depth` layers, or None if the model must be loaded whole."""
    is_plain = not (files.spec.remote or files.spec.plain or files.adapter or files.is_quantised)
    if not is_plain or files.config.model_type not in SEPARABLE_TYPES:
        return None
    if depth >= files.config.num_hidden_layers:
        return None
    shallow = copy.copy(files)
    shallow.config = shallow.text_config = _shortened(files.config, depth)
    shallow.lacks_layers = True
    return shallow


def _shortened(config: Any, depth: int) -> Any:
    shortened = copy.deepcopy(config)
    shortened.num_hidden_layers = depth
    for name in _LISTS_BY_LAYER:
        values = getattr(config, name, None)
        if values:
            setattr(shortened, name, values[:depth])
    return shortened
