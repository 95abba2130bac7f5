"""`psc map fit`: from a store to a map."""

from dataclasses import asdict, replace
from pathlib import Path

import numpy as np
import psutil
import pyarrow as pa
import torch
from rich.filesize import decimal

from psc_core import Autoencoder, LanguageModel, ModelSpec, PscError, Store, Subject, all_sites
from psc_core.kit import Provenance, Recipe, digest, lock, note, require_sites, write_table
from psc_maps.autoencoders import default_autoencoder, remembered
from psc_maps.data.dataset import Dataset, require_trainable
from psc_maps.data.embeddings import Embeddings
from psc_maps.devices import find_device
from psc_maps.fit.adam import train
from psc_maps.fit.held_out import held_out_losses, losses_path, predictions
from psc_maps.fit.ridge import fit_ridge, ridge_bytes
from psc_maps.fit.through_model import train_soft_prompt
from psc_maps.map.checkpoint import History, Map, MapHeader, load_map
from psc_maps.stages import FitMap, Inputs, Training

_TRAIN_LOSS_ROWS = 4096


def write_map(stage: FitMap) -> Map:
    store, output = Store(stage.store), Path(stage.output)
    recipe = Recipe.of("autoencoder", stage.autoencoder or default_autoencoder(), stage.options)
    resolved = {"store": store.origin, "examples": store.id, "autoencoder": recipe}
    wanted = Provenance.of(stage, resolved, format="map")
    with lock(output):
        if output.exists():
            fitted = load_map(output)
            fitted.header.require_same(wanted, output)
        else:
            fitted = _new_map(stage, store, recipe, wanted)
        for suffix in ("resume", "soft"):
            output.with_name(f"{output.name}.{suffix}").unlink(missing_ok=True)
    return fitted


def _new_map(stage: FitMap, store: Store, recipe: Recipe, wanted: Provenance) -> Map:
    inputs, training, output = (
        stage.inputs or Inputs(),
        stage.training or Training(),
        Path(stage.output),
    )
    require_trainable(store, inputs)
    resume, soft_resume = (output.with_name(f"{output.name}.{s}") for s in ("resume", "soft"))
    where = find_device(stage.device)
    studied = _studied_model(store, inputs, stage) if training.soft_prompt else None
    codec: Autoencoder = recipe.build()
    encoder = codec.encoder or f"{recipe.name} {digest(recipe.settings)}"
    embeddings = Embeddings(store, codec, encoder, context=inputs.reads != "activations")
    if embeddings.truncated:
        note(f"The encoder reads only the start of {embeddings.truncated:,} long references.")
    data = Dataset(store, inputs, embeddings)
    training, network, history = _fit(data, training, where, stage.memory, resume, wanted)
    soft, soft_history = None, History()
    if studied:
        soft, soft_history = train_soft_prompt(store, studied, training, soft_resume, wanted)

    held_out = [s for s in ("validation", "test") if len(data.splits[s])]
    losses = [held_out_losses(network, data, split) for split in held_out]
    validation = losses[0].to_pydict()
    sample = remembered(data.splits["train"], _TRAIN_LOSS_ROWS)
    header = MapHeader(
        settings=wanted.settings,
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
    _write_losses(pa.concat_tables(losses), stage.name or output.stem, header, losses_path(output))
    fitted.save(output)
    return fitted


def _studied_model(store: Store, inputs: Inputs, stage: FitMap) -> LanguageModel:
    """Opened before the fit, so that a soft prompt that cannot be trained fails at once."""
    if inputs.reads != "activations":
        raise PscError("A soft prompt is for guided, which needs --inputs activations.")
    require_sites(all_sites(store.model.layers), store.sites, "A soft prompt")
    spec = ModelSpec.of(stage.model)
    return Subject.of(
        store, replace(spec, device=stage.device) if spec.device == "auto" else spec
    ).model


def _fit(
    data: Dataset,
    training: Training,
    device: torch.device,
    memory: float | None,
    resume: Path,
    wanted: Provenance,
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
            return training, *train(data, training, device, resume, wanted)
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
