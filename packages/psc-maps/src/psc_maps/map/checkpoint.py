"""A fitted map, and its one safetensors file."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import torch

from psc_core import Autoencoder, Context, Folds, PscError
from psc_core.internal import (
    Displayed,
    damaged,
    hub_file,
    loading,
    read_checkpoint,
    report_learnt_prompts,
    write_checkpoint,
)
from psc_core.kit import Floats, Recipe, find_device
from psc_maps.autoencoders.loading import encoder_identity
from psc_maps.features.context import TextEmbedder, VisibleText
from psc_maps.features.inputs import build_inputs
from psc_maps.features.normalizer import Normalizer
from psc_maps.map.fold_maps import FOLDS_PREFIX, FoldMaps, rows_by_fold
from psc_maps.map.header import MapHeader
from psc_maps.map.networks import build_network, predict
from psc_maps.map.soft_prompt import SoftPrompt
from psc_maps.map.tensors import Tensors, as_arrays, as_tensors, with_prefix, without_prefix

_HUB_ADDRESS = re.compile(
    r"hf:/+(?P<repository>[^/]+/[^/@]+)(?:@(?P<revision>[^/]+))?/(?P<file>.+)"
)


@dataclass(repr=False)
class Map(Displayed):
    """A fitted map: `predict` gives vectors, and its `autoencoder` decodes them.

    A cross-validated map has learnt from its whole store, and holds a map for each fold as well.
    """

    header: MapHeader
    network: torch.nn.Sequential
    inputs: Normalizer
    targets: Normalizer
    autoencoder_state: Tensors
    """What the autoencoder has learnt from the training paragraphs, if anything."""
    soft_prompt: SoftPrompt | None
    trained_on: frozenset[str]
    """The `prompt_key` of each training document."""
    device: str = "auto"
    """Where the network and the autoencoder compute."""
    fold_maps: FoldMaps | None = None
    _of_fold: dict[int, "Map"] = field(default_factory=dict, init=False)

    @property
    def folds(self) -> Folds | None:
        """Which groups and prompts are in each fold, or None if the map has a single split."""
        return self.fold_maps.folds if self.fold_maps else None

    def for_fold(self, fold: int) -> "Map":
        """Return the map that has learnt nothing from this fold, and nor has its autoencoder."""
        if not self.fold_maps or not 0 <= fold < self.header.folds:
            raise PscError(f"The map has no fold {fold}: it has {_described(self.header.folds)}.")
        if fold not in self._of_fold:
            ridge_map = self.fold_maps.ridge_map(fold)
            self._of_fold[fold] = replace(
                self,
                network=ridge_map.network,
                inputs=ridge_map.inputs,
                targets=ridge_map.targets,
                autoencoder_state=self.fold_maps.autoencoder_state(fold),
                trained_on=self.fold_maps.folds.prompts_outside(fold),
                fold_maps=None,
            )
        return self._of_fold[fold]

    def facts(self) -> dict[str, str]:
        header = self.header
        model = header.model
        retrieval = f"{header.validation_retrieval:.1%} among {header.retrieval_candidates}"
        return {
            "model": f"{model.name} ({model.revision[:12]}, {model.dtype})",
            "inputs": f"{_listed(vars(header.inputs))}: {len(self.inputs.mean):,} wide",
            "autoencoder": f"{header.autoencoder} ({header.encoder})",
            "fit": f"{header.training.kind}, {header.training.loss}, {_described(header.folds)}",
            "data": _listed(header.data),
            "train_loss": f"{header.train_loss:.4f}",
            "validation_loss": f"{header.validation_loss:.4f}",
            "validation_retrieval": retrieval,
            "packages": _listed(header.packages),
        }

    @cached_property
    def autoencoder(self) -> Autoencoder:
        """The autoencoder whose vectors the map predicts, ready to decode them."""
        return self.autoencoder_with({})

    def autoencoder_with(self, options: Mapping[str, Any]) -> Autoencoder:
        """Build the map's autoencoder, with these options in place of those of the fit."""
        header = self.header
        all_options = {**header.autoencoder_options, **options}
        recipe = Recipe.of("autoencoder", header.autoencoder, all_options)
        autoencoder = recipe.build_on(self.device)
        encoder = encoder_identity(autoencoder, recipe)
        has_other_weights = header.encoder_revision not in (None, encoder.revision)
        if encoder.name == header.encoder and has_other_weights:
            raise PscError(
                f"The encoder {header.encoder} has changed since the map was fitted. Fit it again."
            )
        autoencoder.restore(as_arrays(self.autoencoder_state))
        return autoencoder

    def encode_context(self, contexts: Sequence[Context]) -> Floats:
        """Return the visible text as the map was fitted on it, `[examples, vectors, width]`."""
        texts = [VisibleText.of(context) for context in contexts]
        return TextEmbedder(self.autoencoder).embed_contexts(texts, self.header.context_vectors)

    def predict(
        self,
        activations: Floats | None,
        context: Floats | None = None,
        folds: Sequence[int | None] | None = None,
    ) -> Floats:
        """Return `[examples, width]` embeddings of the coming paragraphs.

        `activations` is `[examples, sites, d_model]` at `header.sites`. A map that reads the
        context takes what `encode_context` gives. A cross-validated map knows the examples that it
        has learnt from by their inputs, and leaves each to its fold's map. With `folds` you say
        which map each example gets, and None stands for the one on everything.
        """
        self._require_shapes(activations, context)
        header = self.header
        blocks = header.inputs.blocks(header.model.layers)
        features = build_inputs(blocks, header.sites, activations, context)
        if features.shape[1] != len(self.inputs.mean):
            raise PscError("The map is damaged: its header describes other inputs than it takes.")
        if folds is None and self.fold_maps:
            folds = self.fold_maps.recognise(features, self.inputs)
        if folds is None:
            return self._run(features).numpy()
        if len(folds) != len(features):
            raise PscError(f"There are {len(features)} examples, but {len(folds)} `folds`.")
        vectors = torch.empty(len(features), len(self.targets.mean))
        for fold, rows in rows_by_fold(folds).items():
            of_fold = self if fold is None else self.for_fold(fold)
            vectors[rows] = of_fold._run(features[rows])
        return vectors.numpy()

    @torch.no_grad()
    def _run(self, features: torch.Tensor) -> torch.Tensor:
        """Return the vectors for `[examples, width]` features, which are overwritten."""
        network = self.network.to(find_device(torch, self.device))
        return self.targets.undo(predict(network, self.inputs.apply_(features)))

    def _require_shapes(self, activations: Floats | None, context: Floats | None) -> None:
        header = self.header
        sites, d_model = len(header.sites), header.model.d_model
        if sites and (activations is None or activations.shape[1:] != (sites, d_model)):
            raise PscError(
                f"The map needs activations of the shape [examples, {sites}, {d_model}]."
            )
        if header.inputs.reads == "activations":
            return
        vectors, width = header.context_vectors, len(self.targets.mean)
        if context is None or context.shape[1:] != (vectors, width):
            raise PscError(
                f"The map needs a context of the shape [examples, {vectors}, {width}]. "
                "Its `encode_context` gives that."
            )

    def save(self, path: Path) -> None:
        tensors = with_prefix("network", self.network.state_dict())
        tensors |= with_prefix("inputs", vars(self.inputs))
        tensors |= with_prefix("targets", vars(self.targets))
        tensors |= with_prefix("autoencoder", self.autoencoder_state)
        if self.soft_prompt:
            tensors |= with_prefix("soft_prompt", self.soft_prompt.state_dict())
        if self.fold_maps:
            tensors |= self.fold_maps.tensors()
        write_checkpoint(path, self.header, as_arrays(tensors), self.trained_on)


def _described(folds: int) -> str:
    return f"{folds} folds" if folds > 1 else "a single split"


def _listed(values: Mapping[str, Any]) -> str:
    return ", ".join(f"{key} {value}" for key, value in values.items() if value is not None)


def load_map(source: str | Path) -> Map:
    """Open a map from a path, or from the hub as `hf://owner/repository[@revision]/file`."""
    fitted = read_map(source)
    if fitted.fold_maps:
        # It has learnt from the test split too. A decoder that ignores its folds has a leak.
        report_learnt_prompts(fitted.trained_on)
    return fitted


def read_map(source: str | Path) -> Map:
    """Open a map for psc's own use, which takes care of its folds."""
    path = _local_file(Path(source))
    checkpoint = read_checkpoint(path, MapHeader, lambda name: not name.startswith(FOLDS_PREFIX))
    header = checkpoint.header
    tensors = as_tensors(checkpoint.tensors)
    try:
        inputs = Normalizer(**without_prefix("inputs", tensors))
        targets = Normalizer(**without_prefix("targets", tensors))
        with torch.device("meta"):  # No memory goes to weights that the file's replace.
            network = build_network(header.training, len(inputs.mean), len(targets.mean))
            soft_prompt = SoftPrompt(header.model) if header.training.soft_prompt else None
        network.load_state_dict(without_prefix("network", tensors), assign=True)
        if soft_prompt:
            soft_prompt.load_state_dict(without_prefix("soft_prompt", tensors), assign=True)
    except (TypeError, RuntimeError) as error:
        raise damaged(path, "its tensors do not match its header") from error
    return Map(
        header=header,
        network=network.eval(),
        inputs=inputs,
        targets=targets,
        autoencoder_state=without_prefix("autoencoder", tensors),
        soft_prompt=soft_prompt,
        trained_on=checkpoint.trained_on,
        fold_maps=FoldMaps.in_file(path) if header.folds > 1 else None,
    )


def _local_file(source: Path) -> Path:
    address = _HUB_ADDRESS.fullmatch(source.as_posix())
    if not address:
        return source
    with loading(address["repository"]):
        return hub_file(address["repository"], address["file"], address["revision"])
