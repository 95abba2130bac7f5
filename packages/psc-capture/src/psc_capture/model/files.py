"""Finds a model's files, and loads it with the right precision on the right devices."""

import hashlib
import json
import os
import sys
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import nnsight
import torch
from huggingface_hub import hf_hub_download
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer, GenerationConfig
from transformers.utils import cached_file

from psc_capture.model.packed_weights import pack_weights
from psc_core import ModelSpec, PscError
from psc_core.kit import digest, file_digest, first_line, loading, pretrained

# nnsight takes any -v in argv as meant for itself.
if {"-v", "--verbose"} & set(sys.argv) and not os.environ.get("NNSIGHT_DEBUG"):
    nnsight.CONFIG.APP.DEBUG = False

_WEIGHTS = ("*.safetensors", "pytorch_model*.bin")
_OTHER_FILES = (
    "*config.json",
    "tokenizer.*",
    "*_tokens*.json",
    "chat_template.*",
    "vocab.*",
    "merges.txt",
)
_NEUTRAL = {"repetition_penalty": 1, "top_p": 1, "typical_p": 1, "num_beams": 1, "min_p": 0}
_NEUTRAL |= dict.fromkeys(
    ("no_repeat_ngram_size", "min_length", "min_new_tokens", "bad_words_ids"), 0
)
_NEUTRAL |= dict.fromkeys(
    ("suppress_tokens", "begin_suppress_tokens", "sequence_bias", "stop_strings"), 0
)
"""What generation_config.json may ask and psc does not do, with the value that asks nothing."""


class ModelFiles:
    """What can be known of a model without its weights."""

    def __init__(self, spec: ModelSpec) -> None:
        self.spec, folder = spec, Path(spec.name)
        if spec.device != "auto":
            try:
                torch.empty(0, device=spec.device)
            except (RuntimeError, AssertionError) as error:
                raise PscError(f"Cannot use --device {spec.device}: {first_line(error)}") from error
        with loading(spec.name):
            if folder.is_dir():
                self.name, self.revision = str(folder.resolve()), _fingerprint(folder.resolve())
                self._at = {}
            else:
                file = hf_hub_download(spec.name, "config.json", revision=spec.revision)
                self.name, self.revision = spec.name, Path(file).parent.name
                self._at = {"revision": self.revision}
            self.config = AutoConfig.from_pretrained(self.name, **self._at)
        self.text_config = self.config.get_text_config()
        if self.config.is_encoder_decoder:
            raise PscError(
                f"{spec.name} is an encoder-decoder. psc studies causal language models."
            )

    def hashes(self) -> dict[str, str]:
        """Of a folder's `weights` and its other `files`. On the hub, the commit stands for both."""
        folder = Path(self.name)
        if self._at or folder.parent.name == "snapshots":
            return {}
        return {
            key: digest([file_digest(f) for one in patterns for f in sorted(folder.glob(one))])
            for key, patterns in (("weights", _WEIGHTS), ("files", _OTHER_FILES))
        }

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
            tokenizer = AutoTokenizer.from_pretrained(self.name, **self._at)
            # Multimodal models keep it there, for their processor.
            if not tokenizer.chat_template and (file := self._optional("chat_template.json")):
                tokenizer.chat_template = json.loads(Path(file).read_bytes())["chat_template"]
        if not tokenizer.is_fast:
            raise PscError(f"{self.name} has no tokenizer.json, which boundaries are found with.")
        return tokenizer

    def _optional(self, name: str) -> str | None:
        quiet = {
            "_raise_exceptions_for_missing_entries": False,
            "_raise_exceptions_for_connection_errors": False,
        }
        return cached_file(self.name, name, **quiet, **self._at)

    def generation_settings(self) -> tuple[list[int], str]:
        """The tokens that end a response, and the settings that psc does not follow, in words."""
        with loading(self.name):
            if self._optional("generation_config.json"):
                config = GenerationConfig.from_pretrained(self.name, **self._at)
            else:
                config = GenerationConfig.from_model_config(self.config)
        ends, asked = config.eos_token_id, {key: getattr(config, key, None) for key in _NEUTRAL}
        ignored = ", ".join(f"{key}={v}" for key, v in asked.items() if v and v != _NEUTRAL[key])
        return [] if ends is None else [ends] if isinstance(ends, int) else list(ends), ignored

    @property
    def dtype(self) -> str:
        """The precision that was asked for; else the model's own, where the hardware has it."""
        if self.spec.dtype != "auto":
            return self.spec.dtype
        own = str(self.config.dtype or "float32").removeprefix("torch.")
        native = _has_bfloat16(self._on_cuda) if own == "bfloat16" else self._on_cuda
        return own if native else "float32"

    @property
    def _on_cuda(self) -> bool:
        return self.spec.device.startswith(("auto", "cuda")) and torch.cuda.is_available()

    def open(self) -> Any:
        """The model as an nnsight envoy. A remote one has its structure but no weights."""
        with loading(self.name):
            if not self.spec.remote:
                return self._local()
            here = {"dtype": getattr(torch, self.dtype), "dispatch": True, "device_map": "cpu"}
            return nnsight.TransformersModel(
                self.name,
                task="text-generation",
                tokenizer=self.tokenizer(),
                revision=self.spec.revision,
                **(here if self.spec.remote == "local" else {}),
            )

    def _local(self) -> Any:
        placement: dict[str, Any] = {"device_map": self.spec.device}
        if self.spec.device == "auto" and not (self._on_cuda or self.spec.max_memory):
            placement["device_map"] = "cpu"
        if placement["device_map"] == "auto":
            self._offloaded = TemporaryDirectory(prefix="psc-offload-")
            placement["offload_folder"] = self._offloaded.name
            placement["max_memory"] = _memory_limits(self.spec.max_memory)
        module = pretrained(
            AutoModelForCausalLM,
            self.name,
            dtype=getattr(torch, self.dtype),
            **placement,
            **self._at,
        )
        if not self.spec.plain and placement["device_map"] == "cpu":
            pack_weights(module)
        return _LocalModel(module.eval().requires_grad_(False))


class _LocalModel(nnsight.NNsight):
    @property
    def device(self) -> torch.device:
        """Where nnsight puts the inputs. Offloaded weights say `meta`, where nothing can run."""
        device = self._module.get_input_embeddings().weight.device
        return torch.device("cpu") if device.type == "meta" else device


def _has_bfloat16(gpu: bool) -> bool:
    """Whether the GPU, or else the CPU, has it. Emulated, it is slower than float32."""
    if gpu:
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return torch.cpu._is_avx512_bf16_supported()


def _memory_limits(text: str | None) -> dict[int | str, str] | None:
    if not text:
        return None
    pairs = [item.strip().partition("=") for item in text.split(",")]
    if not all(size for _, _, size in pairs):
        raise PscError(f"Cannot read --max-memory {text}: write it like 0=20GiB,cpu=60GiB.")
    return {int(device) if device.isdigit() else device: size for device, _, size in pairs}


def _fingerprint(folder: Path) -> str:
    """Stands for a folder's weights as a commit does for the hub's, reading 4 MB of each file."""
    if folder.parent.name == "snapshots":  # In the hub's cache, where it is named for its commit.
        return folder.name
    state = hashlib.sha256()
    for path in sorted(file for pattern in _WEIGHTS for file in folder.glob(pattern)):
        size = path.stat().st_size
        with path.open("rb") as file:
            for offset in range(0, size, max(4096, size // 1024)):
                file.seek(offset)
                state.update(file.read(4096))
    return state.hexdigest()[:40]
