"""A fitted map, and its one safetensors file."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

import torch
from huggingface_hub import hf_hub_download
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file

from psc_core import Autoencoder, ModelInfo, PscError
from psc_core.kit import Floats, Provenance, atomic, first_line, loading
from psc_maps.autoencoders import load_autoencoder
from psc_maps.data.features import Normalizer, build_features
from psc_maps.map.networks import build_network
from psc_maps.map.soft_prompt import SoftPrompt
from psc_maps.stages import Inputs, Training

Tensors = dict[str, torch.Tensor]
History = list[dict[str, int | float]]
P = TypeVar("P", bound=Provenance)


class MapHeader(Provenance):
    format: str = "map"
    model: ModelInfo
    sites: list[str]
    inputs: Inputs
    training: Training
    autoencoder: str
    autoencoder_options: dict[str, Any]
    encoder: str
    data: dict[str, int | str]
    """The store, the examples in each split, and how many references the encoder cut short."""
    held_out: float | None = None
    train_loss: float
    validation_loss: float
    """Mean squared error on normalised targets, whatever the loss. Guessing the mean gives 1."""
    validation_retrieval: float
    """How often the nearest of `retrieval_candidates` validation references is the right one."""
    retrieval_candidates: int
    history: History
    """The losses by penalty or by epoch."""
    soft_prompt_history: History = []
    """The cross-entropy per token, by epoch."""


@dataclass
class Map:
    """A fitted map: `predict` gives vectors, and its `autoencoder` decodes them."""

    header: MapHeader
    network: torch.nn.Sequential
    inputs: Normalizer
    targets: Normalizer
    autoencoder_state: Tensors
    soft_prompt: SoftPrompt | None = None

    @cached_property
    def autoencoder(self) -> Autoencoder:
        """The autoencoder whose vectors the map predicts, ready to decode them."""
        return self.autoencoder_with({})

    def autoencoder_with(self, options: Mapping[str, Any]) -> Autoencoder:
        header = self.header
        autoencoder = load_autoencoder(
            header.autoencoder, **{**header.autoencoder_options, **options}
        )
        autoencoder.restore({name: one.numpy() for name, one in self.autoencoder_state.items()})
        return autoencoder

    @torch.no_grad()
    def predict(self, activations: Floats | None, context: Floats | None = None) -> Floats:
        """`[examples, width]` embeddings of the coming paragraphs.

        `activations` is `[examples, sites, d_model]` at `header.sites`. A map that reads the
        context takes `[examples, 2, width]`: the prompt and the previous paragraph, encoded.
        """
        header = self.header
        shape = (len(header.sites), header.model.d_model)
        if header.sites and (activations is None or activations.shape[1:] != shape):
            raise PscError(
                f"The map needs activations of the shape [examples, {shape[0]}, {shape[1]}]."
            )
        blocks = header.inputs.blocks(header.model.layers)
        x = self.inputs.apply_(build_features(blocks, header.sites, activations, context))
        return self.targets.undo(self.network(x)).numpy()

    def save(self, path: Path) -> None:
        tensors = with_prefix("network", self.network.state_dict())
        tensors |= with_prefix("inputs", vars(self.inputs))
        tensors |= with_prefix("targets", vars(self.targets))
        tensors |= with_prefix("autoencoder", self.autoencoder_state)
        if self.soft_prompt:
            tensors |= with_prefix("soft_prompt", self.soft_prompt.state_dict())
        with atomic(path) as scratch:
            save_file(tensors, scratch, {"psc": self.header.model_dump_json()})


def load_map(source: str | Path) -> Map:
    """Open a map from a path, or from the hub as `hf://owner/repository[@revision]/file`."""
    path = Path(source)
    if on_hub := re.fullmatch(r"hf:/+([^/]+/[^/@]+)(?:@([^/]+))?/(.+)", path.as_posix()):
        with loading(on_hub[1]):
            path = Path(hf_hub_download(on_hub[1], on_hub[3], revision=on_hub[2]))
    header, tensors = read_safetensors(path, MapHeader)
    try:
        inputs, targets = (Normalizer(**without_prefix(n, tensors)) for n in ("inputs", "targets"))
        with torch.device("meta"):
            network = build_network(header.training, len(inputs.mean), len(targets.mean))
            soft = SoftPrompt(header.model) if header.training.soft_prompt else None
        network.load_state_dict(without_prefix("network", tensors), assign=True)
        if soft:
            soft.load_state_dict(without_prefix("soft_prompt", tensors), assign=True)
    except (TypeError, RuntimeError) as error:
        raise PscError(f"{path} is damaged: its tensors do not match its header.") from error
    state = without_prefix("autoencoder", tensors)
    return Map(header, network.eval(), inputs, targets, state, soft)


def read_safetensors(path: Path, header: type[P]) -> tuple[P, Tensors]:
    if not path.is_file():
        raise PscError(f"{path} {'is not a file' if path.exists() else 'does not exist'}.")
    try:
        with safe_open(path, "pt") as file:
            text = (file.metadata() or {}).get("psc")
            if text is None:
                raise PscError(f"{path} is a safetensors file, but not a map from `psc map fit`.")
            return header.parse(text, path), {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
    except SafetensorError as error:
        raise PscError(f"{path} is cut short or is not a map: {first_line(error)}") from error


def with_prefix(prefix: str, tensors: Mapping[str, torch.Tensor]) -> Tensors:
    return {f"{prefix}.{name}": one.cpu().contiguous() for name, one in tensors.items()}


def without_prefix(prefix: str, tensors: Tensors) -> Tensors:
    start = f"{prefix}."
    return {
        name.removeprefix(start): one for name, one in tensors.items() if name.startswith(start)
    }
