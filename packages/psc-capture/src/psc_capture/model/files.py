"""Finds a model's files, and loads it with the right precision on the right devices."""

import json
import os
import sys
import warnings
from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any

import nnsight
import torch
from nnsight.intervention.envoy import traceable
from transformers import (
    MODEL_FOR_CAUSAL_LM_MAPPING,
    AutoConfig,
    AutoModelForCausalLM,
    AutoModelForImageTextToText,
    AutoTokenizer,
    GenerationConfig,
)

from psc_capture.model import placement
from psc_capture.model.packed_weights import pack_weights
from psc_capture.model.source import ADAPTER_CONFIG, OTHER_FILES, WEIGHTS, Source
from psc_core import ModelSpec, PscError
from psc_core.kit import digest, find_device, has_bfloat16, loading, pretrained, unknown

if TYPE_CHECKING:
    from psc_capture.model.saved_adapter import SavedAdapter

# nnsight takes any -v in argv as meant for itself.
if {"-v", "--verbose"} & set(sys.argv) and not os.environ.get("NNSIGHT_DEBUG"):
    nnsight.CONFIG.APP.DEBUG = False


class ModelFiles:
    """What can be known of a model without its weights. It may be a PEFT adapter on a base."""

    def __init__(self, spec: ModelSpec) -> None:
        self.spec = spec
        self.parameters: int | None = None
        """Counted as a local model loads, since packed weights are no parameters to torch."""
        self.vocabulary = 0
        """The rows of the embedding, which are counted as the model is opened."""
        spec.require_compatible()
        self._limits = placement.memory_limits(spec.max_memory) if spec.max_memory else None
        device = placement.main_device(self._limits) if self._limits else spec.device
        self.device = find_device(torch, device)
        named = Source(spec.name, spec.revision)
        with loading(spec.name):
            self._adapter = _find_adapter(named)
            self.base = self._adapter.find_base() if self._adapter else named
            self.config = AutoConfig.from_pretrained(self.base.name, **self.base.at)
        self._sources = [named] if self.base is named else [named, self.base]
        self.name, self.revision = named.name, named.revision
        if self._adapter:
            self.revision = digest([source.revision for source in self._sources])
        self.text_config = self.config.get_text_config()
        if self.config.is_encoder_decoder:
            raise PscError(
                f"{spec.name} is an encoder-decoder. psc studies causal language models."
            )

    def hashes(self) -> dict[str, Any]:
        """Hashes of the `weights` and the other `files` of whatever is in a folder."""
        hashes = {}
        for key, patterns in (("weights", WEIGHTS), ("files", OTHER_FILES)):
            by_source = [source.hash(patterns) for source in self._sources]
            hashes[key] = digest(by_source) if self._adapter and any(by_source) else by_source[0]
        return hashes

    @property
    def shape(self) -> tuple[int, int]:
        """The number of layers, and of values in a token's stream. The self-check confirms both."""
        config = self.text_config
        if not all(
            isinstance(getattr(config, key, None), int)
            for key in ("num_hidden_layers", "hidden_size")
        ):
            raise PscError(f"psc cannot study {self.spec.name}: it has no one depth and width.")
        counts = (getattr(config, key, None) for key in ("altup_num_inputs", "hc_mult", "hc_count"))
        streams = next(filter(None, counts), 1)
        layers = (self._adapter and self._adapter.layers) or config.num_hidden_layers
        return layers, config.hidden_size * streams

    def _with(self, file: str) -> Source:
        """An adapter may bring its own tokeniser and settings."""
        return next((source for source in self._sources if source.file(file)), self.base)

    @property
    def context(self) -> int:
        """The most tokens in a text."""
        config = self.text_config.to_dict()
        rope = config | (config.get("rope_parameters") or config.get("rope_scaling") or {})
        # Past this length LongRoPE changes every position of every row, so that one text's
        # activations would depend on the others in its batch.
        if "long_factor" in rope and rope.get("original_max_position_embeddings"):
            return rope["original_max_position_embeddings"]
        return getattr(self.text_config, "max_position_embeddings", None) or 2**31

    def tokenizer(self) -> Any:
        with loading(self.name):
            source = self._with("tokenizer_config.json")
            tokenizer = AutoTokenizer.from_pretrained(source.name, **source.at)
            # Multimodal models keep it there, for their processor.
            if not tokenizer.chat_template and (file := source.file("chat_template.json")):
                tokenizer.chat_template = json.loads(Path(file).read_bytes())["chat_template"]
        if not tokenizer.is_fast:
            raise PscError(f"{self.name} has no tokenizer.json, which boundaries are found with.")
        return tokenizer

    @cached_property
    def generation_config(self) -> Any:
        with loading(self.name):
            source = self._with("generation_config.json")
            if source.file("generation_config.json"):
                return GenerationConfig.from_pretrained(source.name, **source.at)
            return GenerationConfig.from_model_config(self.config)

    @cached_property
    def dtype(self) -> str:
        """The precision that was asked for; else the model's own, where the hardware has it."""
        if self.spec.dtype != "auto":
            return _dtype_name(self.spec.dtype)
        native = {}
        if self.device.type != "cpu":
            native[torch.float16] = "float16"
        if has_bfloat16(torch, self.device):
            native[torch.bfloat16] = "bfloat16"
        return native.get(self._saved_dtype(), "float32") if native else "float32"

    def _saved_dtype(self) -> Any:
        """The precision that transformers takes for the model's own."""
        whole, text = self.config.dtype, self.text_config.dtype
        if whole and text and whole != text:
            kind = MODEL_FOR_CAUSAL_LM_MAPPING.get(type(self.config), None)
            loads_text_alone = kind and kind.config_class is type(self.text_config)
            return text if loads_text_alone else whole
        with loading(self.name):
            return whole or text or self.base.saved_dtype()

    @property
    def has_adapter(self) -> bool:
        return self._adapter is not None

    def open(self, change: Callable[[Any], None] | None = None) -> Any:
        """The model as an nnsight envoy. A remote one has its structure but no weights.

        `change` is applied to a local one as transformers has loaded it.
        """
        with loading(self.name):
            return self._remote() if self.spec.remote else self._local(change)

    def _remote(self) -> Any:
        adapter = self._adapter
        if adapter and self.spec.revision:
            raise PscError(
                "NDIF takes only the latest revision of an adapter. Leave --revision out."
            )
        if adapter and adapter.source is self.base:
            raise PscError(
                f"NDIF cannot run {self.name}, which has an adapter beside its own weights.\n"
                "Leave --remote out, or keep the two in folders of their own."
            )
        options = {}
        if self.spec.remote == "local":
            options = {"dtype": getattr(torch, self.dtype), "dispatch": True, "device_map": "cpu"}
        envoy = nnsight.TransformersModel(
            self.base.name,
            task="text-generation",
            tokenizer=self.tokenizer(),
            revision=self.base.commit,
            **options,
        )
        self.vocabulary = _embedding_rows(envoy._module)
        if adapter:
            if self._adapted_vocabulary(adapter, envoy._module) != self.vocabulary:
                raise PscError(
                    f"The adapter {self.name} changes the vocabulary, which NDIF cannot do. "
                    "Leave --remote out."
                )
            envoy.load_adapter(adapter.source.name)
        return envoy

    def _local(self, change: Callable[[Any], None] | None) -> Any:
        options: dict[str, Any] = {"device_map": str(self.device)}
        spreads = self.spec.device == "auto" and (self.device.type == "cuda" or self._limits)
        if spreads:
            self._offloaded = TemporaryDirectory(prefix="psc-offload-")
            options = {
                "device_map": "auto",
                "offload_folder": self._offloaded.name,
                "max_memory": self._limits,
            }
        module = self._load(options)
        # Weights that are offloaded cannot be adapted, so such a model is spread afterwards.
        spreads_later = self._adapter and placement.is_offloaded(module)
        if spreads_later:
            del module
            module = self._load({"device_map": "cpu"})
        if self._adapter:
            vocabulary = self._adapted_vocabulary(self._adapter, module)
            self._adapter.resize_embeddings(module, vocabulary)
        self.parameters = module.num_parameters()
        self.vocabulary = _embedding_rows(module)
        if self._adapter:
            self._adapter.attach(module)
        if spreads_later:
            placement.spread(module, self._limits, self._offloaded.name)
        if change:
            change(module)
        # Quantisers and adapters keep plain linear layers, whose weights they then read themselves.
        configs = self.config, self.text_config
        is_quantised = any(getattr(config, "quantization_config", None) for config in configs)
        needs_plain_layers = self.spec.plain or self._adapter or is_quantised
        if options["device_map"] == "cpu" and not needs_plain_layers:
            pack_weights(module)
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".* has a submodule named")
            return _LocalModel(module.eval().requires_grad_(False))

    def _load(self, placing: dict[str, Any]) -> Any:
        """The model from transformers, without its adapter."""
        is_multimodal = self.text_config is not self.config
        kind: Any = AutoModelForCausalLM
        if type(self.config) not in MODEL_FOR_CAUSAL_LM_MAPPING:
            kind = AutoModelForImageTextToText
        if is_multimodal and self._adapter and self._adapter.is_multimodal:
            kind = AutoModelForImageTextToText
        options = {"dtype": getattr(torch, self.dtype), **placing, **self.base.at}
        with self.base.without_adapter() as name:
            try:
                return pretrained(kind, name, **options)
            except PscError as error:
                # A vision tower may need a library, such as timm, that its text model does not.
                if not (is_multimodal and isinstance(error.__cause__, ImportError)):
                    raise PscError(str(error).replace(name, self.base.name)) from error.__cause__
            options["config"] = self.text_config
            options["key_mapping"] = {r"^model\.language_model": "model"}
            return pretrained(AutoModelForCausalLM, name, **options)

    def _adapted_vocabulary(self, adapter: "SavedAdapter", module: Any) -> int:
        has_tokenizer = adapter.source.file("tokenizer_config.json")
        return adapter.vocabulary(module, len(self.tokenizer()) if has_tokenizer else 0)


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


def _embedding_rows(module: Any) -> int:
    embedding = module.get_input_embeddings()
    return getattr(embedding, "num_embeddings", None) or module.config.get_text_config().vocab_size


class _LocalModel(nnsight.NNsight):
    @property
    def device(self) -> torch.device:
        """Where nnsight puts the inputs. Offloaded weights say `meta`, where nothing can run."""
        device = next(self._module.get_input_embeddings().parameters()).device
        return torch.device("cpu") if device.type == "meta" else device

    @traceable
    def generate(self, **inputs: Any) -> Any:
        return self._module.generate(**inputs)
