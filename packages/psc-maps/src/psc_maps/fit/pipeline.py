"""`psc map fit`: from a store to a map."""

from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import psutil
import pyarrow as pa
import torch
from rich.filesize import decimal

from psc_core import (
    Autoencoder,
    LanguageModel,
    Lessons,
    ModelSpec,
    PscError,
    Store,
    Subject,
    all_sites,
)
from psc_core.kit import (
    MULTILINGUAL_ENCODER,
    Progress,
    Provenance,
    Recipe,
    Split,
    clear_damaged_tensors,
    find_device,
    is_out_of_memory,
    language_of_store,
    lock,
    mostly_latin,
    note,
    read_parquet,
    require_sites,
    write_table,
)
from psc_maps.autoencoders import autoencoder_recipe, remembered
from psc_maps.autoencoders.sentence_encoder import DEFAULT_ENCODER
from psc_maps.data.context import VECTORS
from psc_maps.data.dataset import Dataset, count_leaks, require_trainable
from psc_maps.data.embeddings import Embeddings
from psc_maps.fit.adam import train
from psc_maps.fit.held_out import held_out_losses, predictions
from psc_maps.fit.resume import ADAM
from psc_maps.fit.ridge import fit_ridge, gram_bytes
from psc_maps.fit.streamed_ridge import stream_ridge
from psc_maps.fit.through_model import Course, train_prompt
from psc_maps.map.checkpoint import History, Map, MapHeader, encoder_identity, load_map
from psc_maps.map.roles import describe_map
from psc_maps.map.soft_prompt import SoftPrompt
from psc_maps.settings import FitMap, Inputs, Training

_TRAIN_LOSS_ROWS = 4096
_OLD_CONTEXT = "an earlier release fitted it, on only the start of the prompt and the previous unit"


def write_map(stage: FitMap) -> Map:
    store, recipe, wanted = _plan(stage)
    output = Path(stage.output)
    if leaked := count_leaks(store):
        note(
            f"Warning: {leaked:,} held-out examples of {store.path} share a prompt with the "
            "training "
            "split. That leak flatters the map. A new capture splits by prompt, or by `group`."
        )
    with lock(output):
        clear_damaged_tensors(output)
        if output.exists():
            fitted = replace(load_map(output), device=stage.device)
            fitted.header.require_same(wanted, output)
            if _has_old_context(fitted.header):
                note(f"Warning: keeping {output}, but {_OLD_CONTEXT}. Delete it, or use --redo.")
            if not _has_losses(stage):
                normalizers = fitted.inputs, fitted.targets
                embeddings = _embeddings(
                    store, fitted.autoencoder, recipe, stage, fitted.header.context_vectors
                )
                data = Dataset(store, fitted.header.inputs, embeddings, normalizers)
                _write_losses(_losses(fitted.network, data), stage, fitted.header, leaked)
        else:
            fitted = _new_map(stage, store, recipe, wanted, leaked)
        for resume in stage.outputs()[2:]:
            resume.unlink(missing_ok=True)
    return fitted


def map_status(stage: FitMap) -> str:
    if not Path(stage.output).exists():
        return "its fit is not finished"
    header = load_map(Path(stage.output)).header
    header.require_same(_plan(stage)[2], Path(stage.output))
    if _has_old_context(header):
        return _OLD_CONTEXT
    return "" if _has_losses(stage) else f"{stage.outputs()[1]} has to be written"


def _plan(stage: FitMap) -> tuple[Store, Recipe, Provenance]:
    store = Store(stage.store)
    recipe = autoencoder_recipe(stage.autoencoder, stage.options, language_of_store(store))
    resolved = {"store": store.origin, "examples": store.id, "autoencoder": recipe}
    soft = stage.training and stage.training.soft_prompt
    observed = {
        "encoder_revision": encoder_identity(recipe.build(), recipe).get("revision"),
        "dtype": _studied_model(store, stage).info.dtype if soft else None,
    }
    return store, recipe, Provenance.of(stage, resolved, observed, format="map")


def _has_old_context(header: MapHeader) -> bool:
    return header.inputs.reads != "activations" and header.context_vectors < len(VECTORS)


def _has_losses(stage: FitMap) -> bool:
    """They follow from the map, so a table that is missing, damaged or misnamed is written anew."""
    with suppress(PscError, KeyError):
        return read_parquet(stage.outputs()[1])["map"][0].as_py() == stage.label
    return False


def _embeddings(
    store: Store, codec: Autoencoder, recipe: Recipe, stage: FitMap, vectors: int
) -> Embeddings:
    needed = vectors * ((stage.inputs or Inputs()).reads != "activations")
    return Embeddings(store, codec, encoder_identity(codec, recipe), needed)


def _losses(network: torch.nn.Module, data: Dataset) -> list[pa.Table]:
    splits = [split for split in ("validation", "test") if len(data.splits[split])]
    return [held_out_losses(network, data, split) for split in splits]


def _warn_of_other_scripts(references: list[str]) -> None:
    """An odd formula in Greek letters is no reason to change the encoder."""
    foreign = len(references) - sum(map(mostly_latin, references))
    if foreign > len(references) / 100:
        note(
            f"Warning: the encoder reads English, and another script is in {foreign:,} of the "
            f"{len(references):,} references. Use -O encoder={MULTILINGUAL_ENCODER}."
        )


def _new_map(stage: FitMap, store: Store, recipe: Recipe, wanted: Provenance, leaked: int) -> Map:
    inputs, training = stage.inputs or Inputs(), stage.training or Training()
    if inputs.parts == "both" and not any(site.startswith("attn") for site in store.sites):
        inputs = replace(inputs, parts="blocks")
    require_trainable(store, inputs, training.limit)
    output, _, resume, soft_resume = stage.outputs()
    where = find_device(torch, stage.device)
    codec: Autoencoder = recipe.build_on(stage.device)
    if codec.encoder == MULTILINGUAL_ENCODER and "encoder" not in (stage.options or {}):
        note(f"The references are mostly not English, so {recipe.name} uses {codec.encoder}.")
    embeddings = _embeddings(store, codec, recipe, stage, len(VECTORS))
    if embeddings.truncated:
        note(f"The encoder reads only the start of {embeddings.truncated:,} long references.")
    if codec.encoder == DEFAULT_ENCODER:
        _warn_of_other_scripts(store.rows(["reference"])["reference"].to_pylist())
    data = Dataset(store, inputs, embeddings, limit=training.limit)
    training, network, history = _fit(data, training, where, stage.memory, resume, wanted)
    soft, soft_history = None, History()
    if training.soft_prompt:
        studied = _studied_model(store, stage)
        splits = (Split.of(store, one, ["activations"], None) for one in ("train", "validation"))
        lessons = Lessons(
            next(splits), next(splits), training.seed, Progress(soft_resume, wanted, ADAM)
        )
        torch.manual_seed(training.seed)
        soft = SoftPrompt(store.model)
        soft_history = train_prompt(lessons, studied, soft, Course(epochs=training.soft_prompt))

    losses = _losses(network, data)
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
        encoder=encoder_identity(codec, recipe)["encoder"],
        encoder_revision=wanted.settings["encoder_revision"],
        context_vectors=len(VECTORS),
        unit=store.division.unit,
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
    fitted = Map(
        header,
        network.cpu(),
        data.inputs,
        data.targets,
        _state(codec, data),
        soft,
        store.training_prompts(),
        stage.device,
    )
    _write_losses(losses, stage, header, leaked)
    fitted.save(output)
    return fitted


def _studied_model(store: Store, stage: FitMap) -> LanguageModel:
    """Opened before the fit, so that a soft prompt that cannot be trained fails at once."""
    if (stage.inputs or Inputs()).reads != "activations":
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
    needed, allowed = gram_bytes(data), int(memory * 1e9) if memory else total // 2
    # An earlier release's `auto` took Adam for a large store. What it began is finished so.
    begun = Progress(resume, wanted, "").header.format
    training, streamed = training.resolved(ridge_fits=begun != ADAM), None
    if training.kind == "ridge" and (begun or needed > allowed):
        note(f"A Gram matrix would take {decimal(needed)}. Solving ridge in passes over the store.")
        streamed = partial(stream_ridge, resume=resume, wanted=wanted)
    try:
        if training.kind != "ridge":
            return training, *train(data, training, device, resume, wanted)
        layer, history = fit_ridge(data, training.penalty, device, streamed)
    except RuntimeError as error:
        if not is_out_of_memory(error):
            raise
        if training.kind == "ridge" and device.type != "cpu":  # It has no batch to halve.
            note(f"Ridge ran out of memory on {device}. Going on on the CPU.")
            return _fit(data, training, torch.device("cpu"), memory, resume, wanted)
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


def _write_losses(tables: list[pa.Table], stage: FitMap, header: MapHeader, leaked: int) -> None:
    table = pa.concat_tables(tables)
    table = table.add_column(0, "map", pa.repeat(stage.label, len(table)))
    settings = header.settings | header.recipe | {"leaked": leaked}
    settings["model"] = {"name": header.model.name, "revision": header.model.revision}
    methods = {stage.label: describe_map(header.inputs.reads)}
    provenance = Provenance(format="losses", settings=settings, methods=methods)
    write_table(stage.outputs()[1], [table], table.schema, provenance)
