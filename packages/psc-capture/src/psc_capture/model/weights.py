"""Opens a model for nnsight: loaded onto its devices, or as an empty shell for NDIF."""

import os
import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from tempfile import TemporaryDirectory
from typing import Any

import nnsight
import torch
from nnsight.intervention.envoy import traceable
from transformers import (
    MODEL_FOR_CAUSAL_LM_MAPPING,
    AutoModelForCausalLM,
    AutoModelForImageTextToText,
    logging,
)

from psc_capture.model import placement
from psc_capture.model.files import ModelFiles
from psc_capture.model.packed_weights import pack_weights
from psc_core import PscError
from psc_core.internal import keep_freed_memory, loading, return_freed_memory
from psc_core.kit import pretrained

# nnsight takes any -v in argv as meant for itself.
if {"-v", "--verbose"} & set(sys.argv) and not os.environ.get("NNSIGHT_DEBUG"):
    nnsight.CONFIG.APP.DEBUG = False


@dataclass(frozen=True)
class OpenedModel:
    envoy: Any
    """The model as nnsight wraps it. A remote one has its modules, but no weights."""
    vocabulary: int
    """The rows of its embedding."""
    parameters: int
    offload_folder: TemporaryDirectory[str] | None = None
    """Holds the weights that are kept on disk, for as long as the model lives."""


def open_model(files: ModelFiles, prepare: Callable[[Any], None] | None = None) -> OpenedModel:
    """Open the model as its spec asks. `prepare` changes a local one once it is loaded."""
    with loading(files.name):
        if files.spec.remote:
            return _open_remote(files)
        return _open_local(files, prepare)


def _open_remote(files: ModelFiles) -> OpenedModel:
    adapter = files.adapter
    if adapter and files.spec.revision:
        raise PscError("NDIF takes only the latest revision of an adapter. Leave --revision out.")
    if adapter and adapter.source is files.base:
        raise PscError(
            f"NDIF cannot run {files.name}, which has an adapter beside its own weights.\n"
            "Leave --remote out, or keep the two in folders of their own."
        )
    options = {}
    if files.spec.remote == "local":
        options = {"dtype": getattr(torch, files.dtype), "dispatch": True, "device_map": "cpu"}
    envoy = nnsight.TransformersModel(
        files.base.name,
        task="text-generation",
        tokenizer=files.tokenizer(),
        revision=files.base.commit,
        **options,
    )
    vocabulary = _embedding_rows(envoy._module)
    if adapter:
        if adapter.vocabulary(envoy._module, files.adapter_tokenizer_size()) != vocabulary:
            raise PscError(
                f"The adapter {files.name} changes the vocabulary, which NDIF cannot do. "
                "Leave --remote out."
            )
        envoy.load_adapter(adapter.source.name)
    return OpenedModel(envoy, vocabulary, envoy._module.num_parameters())


def _open_local(files: ModelFiles, prepare: Callable[[Any], None] | None) -> OpenedModel:
    return_freed_memory()  # The model that was loaded before may still take up its room.
    adapter, limits = files.adapter, files.memory_limits
    offload_folder = None
    placing: dict[str, Any] = {"device_map": str(files.device)}
    if files.spec.device == "auto" and (files.device.type == "cuda" or limits):
        offload_folder = TemporaryDirectory(prefix="psc-offload-")
        placing = {
            "device_map": "auto",
            "offload_folder": offload_folder.name,
            "max_memory": limits,
        }
    module = _load(files, placing)

    # Weights that are offloaded cannot be adapted, so such a model is spread afterwards.
    spread_afterwards = adapter is not None and placement.is_offloaded(module)
    if spread_afterwards:
        del module
        module = _load(files, {"device_map": "cpu"})
    if adapter:
        adapter.resize_embeddings(
            module, adapter.vocabulary(module, files.adapter_tokenizer_size())
        )
    # These are counted here, since an adapter's weights are not the model's, and packed ones are no
    # parameters to torch.
    parameters = module.num_parameters()
    vocabulary = _embedding_rows(module)
    if adapter:
        adapter.attach(module)
    if spread_afterwards:
        placement.spread(module, limits, placing["offload_folder"])
    if prepare:
        prepare(module)

    # Quantisers and adapters keep plain linear layers, whose weights they then read themselves.
    needs_plain_layers = files.spec.plain or adapter or files.is_quantised
    if placing["device_map"] == "cpu" and not needs_plain_layers:
        pack_weights(module)
    if placing["device_map"] == "cpu" and not files.spec.plain:
        keep_freed_memory()
    return OpenedModel(local_envoy(module), vocabulary, parameters, offload_folder)


def local_envoy(module: Any) -> Any:
    """Wrap a model that is on this machine for nnsight, with its weights frozen."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".* has a submodule named")
        return _LocalEnvoy(module.eval().requires_grad_(False))


def _load(files: ModelFiles, placing: dict[str, Any]) -> Any:
    """The model from transformers, without its adapter."""
    options = {"dtype": getattr(torch, files.dtype), **placing, **files.base.pin}
    if files.lacks_layers:
        options["config"] = files.config
    with _without_warnings(files.lacks_layers), files.base.without_adapter() as name:
        try:
            return pretrained(_auto_class(files), name, **options)
        except PscError as error:
            # A vision tower may need a library, such as timm, that its text model does not.
            if not (files.is_multimodal and isinstance(error.__cause__, ImportError)):
                raise PscError(str(error).replace(name, files.base.name)) from error.__cause__
        options["config"] = files.text_config
        options["key_mapping"] = {r"^model\.language_model": "model"}
        return pretrained(AutoModelForCausalLM, name, **options)


@contextmanager
def _without_warnings(is_silenced: bool) -> Iterator[None]:
    """Keep transformers from listing each weight that was left out on purpose."""
    verbosity = logging.get_verbosity()
    if is_silenced:
        logging.set_verbosity_error()
    try:
        yield
    finally:
        logging.set_verbosity(verbosity)


def _auto_class(files: ModelFiles) -> Any:
    if type(files.config) not in MODEL_FOR_CAUSAL_LM_MAPPING:
        return AutoModelForImageTextToText
    if files.is_multimodal and files.adapter and files.adapter.is_multimodal:
        return AutoModelForImageTextToText
    return AutoModelForCausalLM


def _embedding_rows(module: Any) -> int:
    embedding = module.get_input_embeddings()
    return getattr(embedding, "num_embeddings", None) or module.config.get_text_config().vocab_size


class _LocalEnvoy(nnsight.NNsight):
    @property
    def device(self) -> torch.device:
        """Where nnsight puts the inputs. Offloaded weights say `meta`, where nothing can run."""
        device = next(self._module.get_input_embeddings().parameters()).device
        return torch.device("cpu") if device.type == "meta" else device

    @traceable
    def generate(self, **inputs: Any) -> Any:
        return self._module.generate(**inputs)
