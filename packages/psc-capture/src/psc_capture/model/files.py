"""What a model's files say of it, without loading its weights."""

import json
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch
from transformers import MODEL_FOR_CAUSAL_LM_MAPPING, AutoConfig, AutoTokenizer, GenerationConfig

from psc_capture.model import placement
from psc_capture.model.source import ADAPTER_CONFIG, OTHER_FILES, WEIGHTS, Source
from psc_capture.text.template import named_templates
from psc_core import ModelSpec, PscError
from psc_core.internal import has_bfloat16, loading, template_text
from psc_core.kit import digest, find_device, unknown

if TYPE_CHECKING:
    from psc_capture.model.saved_adapter import SavedAdapter

_STREAM_COUNTS = ("altup_num_inputs", "hc_mult", "hc_count")
"""The settings with which an architecture keeps several residual streams."""
_NO_CONTEXT_LIMIT = 2**31


class ModelFiles:
    """The model that a spec names. It may be a PEFT `adapter` on a `base`."""

    lacks_layers = False
    """Whether `config` describes only the first layers of the saved model."""

    def __init__(self, spec: ModelSpec) -> None:
        spec.require_compatible()
        self.spec = spec
        self.memory_limits = placement.memory_limits(spec.max_memory) if spec.max_memory else None
        device = placement.main_device(self.memory_limits) if self.memory_limits else spec.device
        self.device = find_device(torch, device)

        named = Source(spec.name, spec.revision)
        with loading(spec.name):
            self.adapter = _find_adapter(named)
            self.base = self.adapter.find_base() if self.adapter else named
            self.config = AutoConfig.from_pretrained(self.base.name, **self.base.pin)
        self._sources = [named] if self.base is named else [named, self.base]
        self.name = named.name
        self.revision = named.revision
        if self.adapter:
            self.revision = digest([source.revision for source in self._sources])
        self.text_config = self.config.get_text_config()
        if self.config.is_encoder_decoder:
            raise PscError(
                f"{spec.name} is an encoder-decoder. psc studies causal language models."
            )

    def weights_hash(self) -> str | None:
        """A hash of the weights that are in folders. None if all are on the hub."""
        return self._hash(WEIGHTS)

    def other_files_hash(self) -> str | None:
        """A hash of the configuration, tokeniser and template that are in folders, or None."""
        return self._hash(OTHER_FILES)

    def _hash(self, patterns: tuple[str, ...]) -> str | None:
        hashes = [source.hash(patterns) for source in self._sources]
        if self.adapter and any(hashes):
            return digest(hashes)
        return hashes[0]

    @property
    def is_multimodal(self) -> bool:
        return self.text_config is not self.config

    @property
    def is_quantised(self) -> bool:
        configs = self.config, self.text_config
        return any(getattr(config, "quantization_config", None) for config in configs)

    @property
    def declared_vocabulary(self) -> int:
        """The size that the configuration gives, or 0. An adapter may have added tokens."""
        return getattr(self.text_config, "vocab_size", 0)

    @property
    def shape(self) -> tuple[int, int]:
        """The number of layers, and of values in a token's stream. The self-check confirms both."""
        layers = getattr(self.text_config, "num_hidden_layers", None)
        hidden_size = getattr(self.text_config, "hidden_size", None)
        if not isinstance(layers, int) or not isinstance(hidden_size, int):
            raise PscError(f"psc cannot study {self.spec.name}: it has no one depth and width.")
        if self.adapter and self.adapter.layers:
            layers = self.adapter.layers
        return layers, stream_width(self.text_config)

    @property
    def context(self) -> int:
        """The most tokens in a text."""
        return context_of(self.text_config)

    def _source_of(self, file: str) -> Source:
        """Where to take a file from. An adapter may bring its own tokeniser and settings."""
        return next((source for source in self._sources if source.file(file)), self.base)

    def tokenizer(self) -> Any:
        """The model's tokeniser as transformers loads it, with the spec's chat template."""
        tokenizer = self._saved_tokenizer()
        if self.chat_template:
            tokenizer.chat_template = self.chat_template
        return tokenizer

    @cached_property
    def chat_template(self) -> str | None:
        """The text of the template that the spec names. None if that is the model's own."""
        if not self.spec.chat_template:
            return None
        named = named_templates(self._saved_tokenizer())
        text = template_text(self.spec.chat_template, named)
        return None if text == named.get("default") else text

    def _saved_tokenizer(self) -> Any:
        with loading(self.name):
            source = self._source_of("tokenizer_config.json")
            tokenizer = AutoTokenizer.from_pretrained(source.name, **source.pin)
            if not tokenizer.chat_template:
                # Multimodal models keep the template in this file, for their processor.
                file = source.file("chat_template.json")
                if file:
                    tokenizer.chat_template = json.loads(Path(file).read_bytes())["chat_template"]
        if not tokenizer.is_fast:
            raise PscError(f"{self.name} has no tokenizer.json, which boundaries are found with.")
        return tokenizer

    def adapter_tokenizer_size(self) -> int:
        """How many tokens the adapter's own tokeniser has, or 0 if it brings none."""
        if self.adapter and self.adapter.source.file("tokenizer_config.json"):
            return len(self.tokenizer())
        return 0

    @cached_property
    def generation_config(self) -> Any:
        with loading(self.name):
            source = self._source_of("generation_config.json")
            if source.file("generation_config.json"):
                return GenerationConfig.from_pretrained(source.name, **source.pin)
            return GenerationConfig.from_model_config(self.config)

    @cached_property
    def dtype(self) -> str:
        """The precision that was asked for; else the model's own, where the hardware has it."""
        if self.spec.dtype != "auto":
            return _dtype_name(self.spec.dtype)
        half_precisions = []
        if self.device.type != "cpu":
            half_precisions.append(torch.float16)
        if has_bfloat16(torch, self.device):
            half_precisions.append(torch.bfloat16)
        if not half_precisions:
            return "float32"  # Without reading the weights' header, which may need the hub.
        saved = self._saved_dtype()
        return _dtype_name(saved) if saved in half_precisions else "float32"

    def _saved_dtype(self) -> Any:
        """The precision that transformers takes for the model's own."""
        whole_dtype, text_dtype = self.config.dtype, self.text_config.dtype
        if whole_dtype and text_dtype and whole_dtype != text_dtype:
            model_class = MODEL_FOR_CAUSAL_LM_MAPPING.get(type(self.config), None)
            loads_text_alone = model_class and model_class.config_class is type(self.text_config)
            return text_dtype if loads_text_alone else whole_dtype
        with loading(self.name):
            return whole_dtype or text_dtype or self.base.saved_dtype()


def stream_width(text_config: Any) -> int:
    """The number of values in a token's stream, or in all its streams if it has several."""
    for setting in _STREAM_COUNTS:
        count = getattr(text_config, setting, None)
        if count:
            return count * text_config.hidden_size
    return text_config.hidden_size


def context_of(text_config: Any) -> int:
    """The most tokens that a model of this configuration takes in a text."""
    config = text_config.to_dict()
    rope = config | (config.get("rope_parameters") or config.get("rope_scaling") or {})
    # Past this length LongRoPE changes every position of every row, so that one text's
    # activations would depend on the others in its batch.
    if "long_factor" in rope and rope.get("original_max_position_embeddings"):
        return rope["original_max_position_embeddings"]
    return getattr(text_config, "max_position_embeddings", None) or _NO_CONTEXT_LIMIT


def _dtype_name(given: object) -> str:
    """The usual name of a precision, which Python may also give as `torch.half` or "half"."""
    dtype = getattr(torch, str(given).removeprefix("torch."), None)
    if not (isinstance(dtype, torch.dtype) and dtype.is_floating_point):
        raise unknown("dtype", str(given), ("auto", "float32", "bfloat16", "float16"))
    return str(dtype).removeprefix("torch.")


def _find_adapter(source: Source) -> "SavedAdapter | None":
    if not source.file(ADAPTER_CONFIG):
        return None
    from psc_capture.model.saved_adapter import SavedAdapter  # PEFT is slow to import.

    return SavedAdapter(source)
