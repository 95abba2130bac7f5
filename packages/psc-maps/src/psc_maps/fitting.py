"""`psc map fit`: from a store to a map."""

from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import psutil
import pyarrow as pa
import torch
from rich.filesize import decimal

from psc_core.autoencoders import Autoencoder
from psc_core.decoders import Subject
from psc_core.errors import PscError, first_line
from psc_core.factories import Recipe
from psc_core.files import lock
from psc_core.models import LanguageModel, ModelSpec
from psc_core.provenance import Provenance, digest
from psc_core.sites import all_sites, require_sites
from psc_core.store import Store
from psc_core.table_output import write_table
from psc_core.terminal import note
from psc_maps.autoencoders import default_autoencoder, remembered
from psc_maps.checkpoint import History, Map, MapHeader, load_map
from psc_maps.dataset import Dataset, require_trainable
from psc_maps.embeddings import Embeddings
from psc_maps.held_out import held_out_losses, losses_path, predictions
from psc_maps.ridge import fit_ridge, ridge_bytes
from psc_maps.settings import Inputs, Training
from psc_maps.soft_training import train_soft_prompt
from psc_maps.training import train

_TRAIN_LOSS_ROWS = 4096


def fit_map(
    store: Store | str | Path,
    output: str | Path,
    *,
    inputs: Inputs | None = None,
    training: Training | None = None,
    autoencoder: str | None = None,
    options: Mapping[str, Any] | None = None,
    name: str | None = None,
    device: str = "auto",
    memory: float | None = None,
    model: str | ModelSpec | None = None,
) -> Map:
    """Fit a map from a store's training split to an autoencoder's vectors. Run again to resume.

    `options` are the autoencoder's, and `memory` is the gigabytes that ridge may take. The losses
    on held-out examples go to a table beside `output`, under `name`, for `psc eval` to take in.
    `model` says where the store's model is, or how to run it, for training a soft prompt.
    """
    store, output = store if isinstance(store, Store) else Store(store), Path(output)
    inputs, training = inputs or Inputs(), training or Training()
    recipe = Recipe.of("autoencoder", autoencoder or default_autoencoder(), options)
    settings = {"store": store.origin, "examples": store.id, "autoencoder": recipe.settings}
    settings |= asdict(inputs) | asdict(training)
    require_trainable(store, inputs)
    resume, soft_resume = (output.with_name(f"{output.name}.{s}") for s in ("resume", "soft"))
    with lock(output):
        if output.exists():
            fitted = load_map(output)
            fitted.header.require_same(settings, output)
            resume.unlink(missing_ok=True)
            soft_resume.unlink(missing_ok=True)
            return fitted
        where = _device(device)
        studied = _studied_model(store, inputs, model, device) if training.soft_prompt else None
        codec: Autoencoder = recipe.build()
        encoder = codec.encoder or f"{recipe.name} {digest(recipe.settings)}"
        embeddings = Embeddings(store, codec, encoder, context=inputs.reads != "activations")
        if embeddings.truncated:
            note(f"The encoder reads only the start of {embeddings.truncated:,} long references.")
        data = Dataset(store, inputs, embeddings)
        training, network, history = _fit(data, training, where, memory, resume, settings)
        soft, soft_history = (
            train_soft_prompt(store, studied, training, soft_resume, settings)
            if studied
            else (None, [])
        )

        held_out = [s for s in ("validation", "test") if len(data.splits[s])]
        losses = [held_out_losses(network, data, split) for split in held_out]
        validation = losses[0].to_pydict()
        sample = remembered(data.splits["train"], _TRAIN_LOSS_ROWS)
        header = MapHeader(
            settings=settings,
            model=store.model,
            sites=inputs.sites(store.model.layers),
            inputs=inputs,
            training=training,
            autoencoder=recipe.name,
            autoencoder_options=recipe.options,
            encoder=encoder,
            data={
                "store": store.id,
                **{split: len(rows) for split, rows in data.splits.items()},
                "truncated": embeddings.truncated,
            },
            held_out=store.held_out,
            train_loss=torch.nn.functional.mse_loss(*predictions(network, data, sample)).item(),
            validation_loss=np.mean(validation["loss"]),
            validation_retrieval=np.mean(np.equal(validation["rank"], 1)),
            retrieval_candidates=max(validation["candidates"]),
            history=history,
            soft_prompt_history=soft_history,
        )
        fitted = Map(header, network.cpu(), data.inputs, data.targets, _state(codec, data), soft)
        _write_losses(pa.concat_tables(losses), name or output.stem, header, losses_path(output))
        fitted.save(output)
        resume.unlink(missing_ok=True)
        soft_resume.unlink(missing_ok=True)
    return fitted


def _studied_model(
    store: Store, inputs: Inputs, model: str | ModelSpec | None, device: str
) -> LanguageModel:
    """Opened before the fit, so that a soft prompt that cannot be trained fails at once."""
    if inputs.reads != "activations":
        raise PscError("A soft prompt is for guided, which needs --inputs activations.")
    require_sites(all_sites(store.model.layers), store.sites, "A soft prompt")
    if not isinstance(model, ModelSpec):
        model = ModelSpec(name=model or store.model.name, device=device)
    return Subject.of(store, model).model


def _device(name: str) -> torch.device:
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    try:
        return torch.empty(0, device=name).device
    except (RuntimeError, AssertionError) as error:
        raise PscError(f"Cannot use --device {name}: {first_line(error)}") from error


def _fit(
    data: Dataset,
    training: Training,
    device: torch.device,
    memory: float | None,
    resume: Path,
    settings: dict[str, Any],
) -> tuple[Training, torch.nn.Sequential, History]:
    total = psutil.virtual_memory().total
    if device.type == "cuda":
        total = torch.cuda.mem_get_info(device)[1]
    needed, allowed = ridge_bytes(data), int(memory * 1e9) if memory else total // 2
    too_large = f"Ridge would need {decimal(needed)} of memory, and may use {decimal(allowed)}."
    if needed > allowed and training.kind == "ridge":
        raise PscError(f"{too_large}\nUse --kind linear, fewer --layers, or a larger --memory.")
    if needed > allowed and training.kind == "auto":
        note(f"{too_large} Streaming a linear fit instead.")
    training = training.resolved(ridge_fits=needed <= allowed)
    try:
        if training.kind != "ridge":
            return training, *train(data, training, device, resume, settings)
        layer, history = fit_ridge(data, training.penalty, device)
    except torch.OutOfMemoryError as error:
        raise PscError(
            f"The fit ran out of memory on {device}.\n"
            "Try a lower --memory or --batch-size, fewer --layers, or --device cpu."
        ) from error
    return training, torch.nn.Sequential(layer), history


def _state(codec: Autoencoder, data: Dataset) -> dict[str, torch.Tensor]:
    if not codec.memory:
        return {}
    rows = remembered(data.splits["train"], codec.memory)
    texts = data.store.rows(["reference"])["reference"].take(rows).to_pylist()
    state = codec.fit(texts, data.raw_targets(rows).numpy())
    return {name: torch.tensor(array) for name, array in state.items()}


def _write_losses(table: pa.Table, name: str, header: MapHeader, path: Path) -> None:
    table = table.add_column(0, "map", pa.repeat(name, len(table)))
    settings = header.settings | asdict(header.training) | {"encoder": header.encoder}
    settings["model"] = {"name": header.model.name, "revision": header.model.revision}
    write_table(path, [table], table.schema, Provenance(format="losses", settings=settings))
