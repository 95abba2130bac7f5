"""Finds a model's files, and loads it with the right precision on the right devices."""

import hashlib
import os
import sys
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import nnsight
import torch
from huggingface_hub import hf_hub_download
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer, GenerationConfig

from psc_capture.model.packed_weights import pack_weights
from psc_core import ModelSpec, PscError
from psc_core.kit import first_line, loading

# nnsight takes any -v in argv as meant for itself.
if {"-v", "--verbose"} & set(sys.argv) and not os.environ.get("NNSIGHT_DEBUG"):
    nnsight.CONFIG.APP.DEBUG = False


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
        if not tokenizer.is_fast:
            raise PscError(f"{self.name} has no tokenizer.json, which boundaries are found with.")
        return tokenizer

    def end_tokens(self) -> list[int]:
        try:
            config = GenerationConfig.from_pretrained(self.name, **self._at)
        except OSError:  # The file is optional.
            config = GenerationConfig.from_model_config(self.config)
        ends = config.eos_token_id
        return [] if ends is None else [ends] if isinstance(ends, int) else list(ends)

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
        module = AutoModelForCausalLM.from_pretrained(
            self.name, dtype=getattr(torch, self.dtype), **placement, **self._at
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
    for path in sorted([*folder.glob("*.safetensors"), *folder.glob("pytorch_model*.bin")]):
        size = path.stat().st_size
        with path.open("rb") as file:
            for offset in range(0, size, max(4096, size // 1024)):
                file.seek(offset)
                state.update(file.read(4096))
    return state.hexdigest()[:40]
