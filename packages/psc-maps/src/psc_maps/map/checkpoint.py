"""A fitted map, and its one safetensors file."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch

from psc_core import Autoencoder, Context, ModelInfo, PscError
from psc_core.kit import (
    Displayed,
    Floats,
    Provenance,
    Recipe,
    damaged,
    digest,
    find_device,
    first_line,
    hub_file,
    loading,
    note,
    read_tensors,
    write_tensors,
)
from psc_maps.data.context import Encodings
from psc_maps.data.features import Normalizer, build_features
from psc_maps.map.networks import build_network, predict
from psc_maps.map.soft_prompt import SoftPrompt
from psc_maps.settings import Inputs, Training

Tensors = dict[str, torch.Tensor]
History = list[dict[str, int | float]]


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
    encoder_revision: str | None = None
    context_vectors: int = 2
    """How many vectors stand for the context, if the map reads that."""
    unit: str = "paragraph"

    @property
    def recipe(self) -> dict[str, Any]:
        """How it was fitted. A map and its control must agree in this."""
        settings = {**vars(self.training), "reads": self.inputs.reads, "encoder": self.encoder}
        return settings | {"context_vectors": self.context_vectors}


def encoder_identity(codec: Autoencoder, recipe: Recipe) -> dict[str, str]:
    """The name of an autoencoder's vector space, and what stands for the weights behind it."""
    revision = codec.encoder_revision or (digest(recipe.files) if recipe.files else None)
    name = codec.encoder or f"{recipe.name} {digest(recipe.settings)}"
    return {"encoder": name} | ({"revision": revision} if revision else {})


@dataclass(repr=False)
class Map(Displayed):
    """A fitted map: `predict` gives vectors, and its `autoencoder` decodes them."""

    header: MapHeader
    network: torch.nn.Sequential
    inputs: Normalizer
    targets: Normalizer
    autoencoder_state: Tensors
    soft_prompt: SoftPrompt | None = None
    trained_on: frozenset[str] = frozenset()
    """The `prompt_key` of each training document."""
    device: str = "auto"
    """Where its network and its autoencoder compute."""

    def facts(self) -> dict[str, str]:
        header, model = self.header, self.header.model
        return {
            "model": f"{model.name} ({model.revision[:12]}, {model.dtype})",
            "inputs": f"{_listed(vars(header.inputs))}: {len(self.inputs.mean):,} wide",
            "autoencoder": f"{header.autoencoder} ({header.encoder})",
            "fit": f"{header.training.kind}, {header.training.loss}",
            "data": _listed(header.data),
            "train_loss": f"{header.train_loss:.4f}",
            "validation_loss": f"{header.validation_loss:.4f}",
            "validation_retrieval": f"{header.validation_retrieval:.1%} "
            f"among {header.retrieval_candidates}",
            "packages": _listed(header.packages),
        }

    @cached_property
    def autoencoder(self) -> Autoencoder:
        """The autoencoder whose vectors the map predicts, ready to decode them."""
        return self.autoencoder_with({})

    def autoencoder_with(self, options: Mapping[str, Any]) -> Autoencoder:
        header = self.header
        recipe = Recipe.of(
            "autoencoder", header.autoencoder, header.autoencoder_options | dict(options)
        )
        autoencoder = recipe.build_on(self.device)
        now = encoder_identity(autoencoder, recipe)
        if now["encoder"] == header.encoder and header.encoder_revision not in (
            None,
            now.get("revision"),
        ):
            raise PscError(
                f"The encoder {header.encoder} has changed since the map was fitted. Fit it again."
            )
        autoencoder.restore({name: one.numpy() for name, one in self.autoencoder_state.items()})
        return autoencoder

    def encode_context(self, contexts: Sequence[Context]) -> Floats:
        """`[examples, vectors, width]`: the visible text, as the map was fitted on it."""
        visible = [(one.prompt, one.previous, one.text, len(one.text)) for one in contexts]
        return Encodings(self.autoencoder).context(visible, self.header.context_vectors)

    @torch.no_grad()
    def predict(self, activations: Floats | None, context: Floats | None = None) -> Floats:
        """`[examples, width]` embeddings of the coming paragraphs.

        `activations` is `[examples, sites, d_model]` at `header.sites`. A map that reads the
        context takes what `encode_context` gives.
        """
        header = self.header
        shape = (len(header.sites), header.model.d_model)
        if header.sites and (activations is None or activations.shape[1:] != shape):
            raise PscError(
                f"The map needs activations of the shape [examples, {shape[0]}, {shape[1]}]."
            )
        if context is not None and context.shape[1] == 2 < header.context_vectors:
            note(
                "This map reads all the visible text, but got only two vectors. See "
                "`encode_context`."
            )
            context = np.stack([*context.swapaxes(0, 1), context[:, 1], context.mean(1)], axis=1)
        blocks = header.inputs.blocks(header.model.layers)
        x = self.inputs.apply_(build_features(blocks, header.sites, activations, context))
        return self.targets.undo(
            predict(self.network.to(find_device(torch, self.device)), x)
        ).numpy()

    def save(self, path: Path) -> None:
        tensors = with_prefix("network", self.network.state_dict())
        tensors |= with_prefix("inputs", vars(self.inputs))
        tensors |= with_prefix("targets", vars(self.targets))
        tensors |= with_prefix("autoencoder", self.autoencoder_state)
        if self.soft_prompt:
            tensors |= with_prefix("soft_prompt", self.soft_prompt.state_dict())
        keys = np.frombuffer(bytes.fromhex("".join(sorted(self.trained_on))), np.uint8)
        tensors["trained_on"] = torch.tensor(keys).view(-1, 6)
        write_tensors(path, as_arrays(tensors), self.header.model_dump_json())


def _listed(values: Mapping[str, Any]) -> str:
    return ", ".join(f"{key} {value}" for key, value in values.items() if value is not None)


def load_map(source: str | Path) -> Map:
    """Open a map from a path, or from the hub as `hf://owner/repository[@revision]/file`."""
    path = Path(source)
    if on_hub := re.fullmatch(r"hf:/+([^/]+/[^/@]+)(?:@([^/]+))?/(.+)", path.as_posix()):
        with loading(on_hub[1]):
            path = hub_file(on_hub[1], on_hub[3], on_hub[2])
    header, tensors = _read(path)
    try:
        inputs, targets = (Normalizer(**without_prefix(n, tensors)) for n in ("inputs", "targets"))
        with torch.device("meta"):
            network = build_network(header.training, len(inputs.mean), len(targets.mean))
            soft = SoftPrompt(header.model) if header.training.soft_prompt else None
        network.load_state_dict(without_prefix("network", tensors), assign=True)
        if soft:
            soft.load_state_dict(without_prefix("soft_prompt", tensors), assign=True)
    except (TypeError, RuntimeError) as error:
        raise damaged(path, "its tensors do not match its header") from error
    state = without_prefix("autoencoder", tensors)
    keys = frozenset(
        key.tobytes().hex() for key in tensors.get("trained_on", torch.empty(0)).numpy()
    )
    return Map(header, network.eval(), inputs, targets, state, soft, keys)


def _read(path: Path) -> tuple[MapHeader, Tensors]:
    if not path.is_file():
        raise PscError(f"{path} {'is not a file' if path.exists() else 'does not exist'}.")
    try:
        arrays, text = read_tensors(path)
    except PscError as error:
        raise PscError(
            f"{path} is cut short, is damaged, or is not a map: "
            f"{first_line(error.__cause__ or error)}\n"
            "If `psc map fit` wrote it, delete it and fit again."
        ) from error
    if text is None:
        raise PscError(f"{path} is a safetensors file, but not a map from `psc map fit`.")
    return MapHeader.parse(text, path), as_tensors(arrays)


def as_tensors(arrays: Mapping[str, np.ndarray]) -> Tensors:
    return {name: torch.from_numpy(one) for name, one in arrays.items()}


def as_arrays(tensors: Mapping[str, torch.Tensor]) -> dict[str, np.ndarray]:
    return {name: one.detach().numpy() for name, one in tensors.items()}


def with_prefix(prefix: str, tensors: Mapping[str, torch.Tensor]) -> Tensors:
    return {f"{prefix}.{name}": one.detach().cpu().contiguous() for name, one in tensors.items()}


def without_prefix(prefix: str, tensors: Tensors) -> Tensors:
    start = f"{prefix}."
    return {
        name.removeprefix(start): one for name, one in tensors.items() if name.startswith(start)
    }
