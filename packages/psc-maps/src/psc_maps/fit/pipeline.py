"""`psc map fit`: from a store to a map, and the table of its held-out losses."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pyarrow.compute as pc
import torch

from psc_core import (
    Autoencoder,
    LanguageModel,
    Lessons,
    ModelSpec,
    PscError,
    Store,
    Subject,
    all_sites,
    internal,
    kit,
)
from psc_maps.autoencoders.loading import EncoderIdentity, autoencoder_recipe, encoder_identity
from psc_maps.autoencoders.sentence_encoder import DEFAULT_ENCODER
from psc_maps.features.context import CONTEXT_VECTORS
from psc_maps.features.dataset import Dataset
from psc_maps.features.embeddings import Embeddings
from psc_maps.fit.cross_validation import plan_cross_validation
from psc_maps.fit.epochs import EPOCHS_FORMAT
from psc_maps.fit.held_out import has_losses, held_out_losses, train_loss, write_losses
from psc_maps.fit.learning import learn_in_folds, learn_on_single_split
from psc_maps.fit.store_checks import require_trainable, training_split, warn_of_leaks
from psc_maps.fit.through_model import PromptTrainingConfig, train_prompt
from psc_maps.map.checkpoint import Map, read_map
from psc_maps.map.header import MapHeader
from psc_maps.map.soft_prompt import SoftPrompt
from psc_maps.old_formats import OLD_CONTEXT_FAULT, has_old_context
from psc_maps.settings import FitMap, Inputs, Training


@dataclass(frozen=True)
class _Job:
    """The settings of one fit, with what they resolve to."""

    settings: FitMap
    store: Store
    autoencoder_recipe: kit.Recipe
    encoder: EncoderIdentity
    provenance: kit.Provenance


def write_map(settings: FitMap) -> Map:
    """Fit the map, or finish what an earlier run has left, and return it."""
    job = _resolve(settings)
    output = Path(settings.output)
    with internal.lock(output):
        internal.clear_damaged_tensors(output)
        fitted = _reuse_map(job) if output.exists() else _fit_new_map(job)
        settings.resume_file.unlink(missing_ok=True)
        settings.soft_prompt_resume_file.unlink(missing_ok=True)
    return fitted


def map_status(settings: FitMap) -> str:
    """Return what is left to do for this map, or nothing if it is current."""
    output = Path(settings.output)
    if not output.exists():
        return "its fit is not finished"
    header = read_map(output).header
    _require_same(header, _resolve(settings))
    if has_old_context(header.inputs.reads, header.context_vectors):
        return OLD_CONTEXT_FAULT
    if not has_losses(settings):
        return f"{settings.losses_file} has to be written"
    return ""


def _require_same(header: MapHeader, job: _Job) -> None:
    """Refuse a map of other settings. One that came out with the folds asked for will do."""
    if job.settings.folds:
        header = header.model_copy(update={"settings": header.settings | {"folds": header.folds}})
    header.require_same(job.provenance, Path(job.settings.output))


def _resolve(settings: FitMap) -> _Job:
    store = Store(settings.store)
    language = internal.language_of_store(store)
    recipe = autoencoder_recipe(settings.autoencoder, settings.options, language)
    encoder = encoder_identity(recipe.build(), recipe)
    dtype = None
    if settings.training and settings.training.soft_prompt:
        dtype = _open_studied_model(store, settings).info.dtype
    provenance = kit.Provenance.of(
        settings,
        resolved={"store": store.origin, "examples": store.id, "autoencoder": recipe},
        observed={"encoder_revision": encoder.revision, "dtype": dtype},
        format="map",
    )
    return _Job(settings, store, recipe, encoder, provenance)


def _open_studied_model(store: Store, settings: FitMap) -> LanguageModel:
    """Open the model for a soft prompt, and refuse a map or a store that cannot have one."""
    if (settings.inputs or Inputs()).reads != "activations":
        raise PscError("A soft prompt is for guided, which needs --inputs activations.")
    kit.require_sites(all_sites(store.model.layers), store.sites, "A soft prompt")
    spec = ModelSpec.of(settings.model)
    if spec.device == "auto":
        spec = replace(spec, device=settings.device)
    return Subject.of(store, spec).model


def _reuse_map(job: _Job) -> Map:
    """Open the map that is there already, and write its losses again if they are lost."""
    output = Path(job.settings.output)
    fitted = replace(read_map(output), device=job.settings.device)
    header = fitted.header
    _require_same(header, job)
    if has_old_context(header.inputs.reads, header.context_vectors):
        kit.note(f"Warning: keeping {output}, but {OLD_CONTEXT_FAULT}. Delete it, or use --redo.")
    leaks = warn_of_leaks(job.store, fitted.folds)
    if not has_losses(job.settings):
        embeddings = _embed_store(job, fitted.autoencoder, header.inputs, header.context_vectors)
        dataset = Dataset(job.store, header.inputs, embeddings, (fitted.inputs, fitted.targets))
        losses = held_out_losses(fitted.network, dataset, fitted.fold_maps)
        write_losses(losses, job.settings, header, leaks)
    return fitted


def _fit_new_map(job: _Job) -> Map:
    settings, store = job.settings, job.store
    inputs = settings.inputs or Inputs()
    training = settings.training or Training()
    if inputs.parts == "both" and not any(site.startswith("attn") for site in store.sites):
        inputs = replace(inputs, parts="blocks")
    require_trainable(store, inputs)
    device = kit.find_device(torch, settings.device)
    plan = plan_cross_validation(store, settings, inputs, device)
    train = plan.learnt if plan else training_split(store, training.limit)
    leaks = warn_of_leaks(store, plan.folds if plan else None)

    autoencoder: Autoencoder = job.autoencoder_recipe.build_on(settings.device)
    embeddings = _embed_store(job, autoencoder, inputs, len(CONTEXT_VECTORS))
    _remark_on_encoder(job, autoencoder, embeddings)
    dataset = Dataset(store, inputs, embeddings, train=train)
    if plan:
        fit = learn_in_folds(dataset, autoencoder, settings, device, plan)
    else:
        fit = learn_on_single_split(dataset, autoencoder, settings, device, job.provenance)
    dataset = fit.dataset
    soft_prompt = None
    soft_prompt_history: internal.History = []
    if training.soft_prompt:
        soft_prompt, soft_prompt_history = _train_soft_prompt(job, training)

    losses = held_out_losses(fit.network, dataset, fit.fold_maps)
    validation = losses.filter(pc.field("split") == "validation").to_pydict()
    split_sizes = {split: len(indices) for split, indices in dataset.splits.items()}
    header = MapHeader(
        settings=job.provenance.settings,
        model=store.model,
        sites=inputs.sites(store.model.layers),
        unit=store.division.unit,
        history=fit.history,
        inputs=inputs,
        training=fit.training,
        folds=plan.folds.count if plan else 1,
        autoencoder=job.autoencoder_recipe.name,
        autoencoder_options=job.autoencoder_recipe.options,
        encoder=job.encoder.name,
        encoder_revision=job.encoder.revision,
        context_vectors=len(CONTEXT_VECTORS),
        data={"store": store.id, **split_sizes, "truncated": embeddings.truncated},
        held_out=store.held_out,
        train_loss=train_loss(fit.network, dataset),
        validation_loss=np.mean(validation["loss"]),
        validation_retrieval=np.mean(np.equal(validation["rank"], 1)),
        retrieval_candidates=max(validation["candidates"]),
        soft_prompt_history=soft_prompt_history,
    )
    fitted = Map(
        header=header,
        network=fit.network.cpu(),
        inputs=dataset.input_normalizer,
        targets=dataset.target_normalizer,
        autoencoder_state=fit.autoencoder_state,
        soft_prompt=soft_prompt,
        trained_on=frozenset(plan.folds.of_prompt) if plan else store.training_prompts(),
        device=settings.device,
        fold_maps=fit.fold_maps,
    )
    write_losses(losses, settings, header, leaks)
    fitted.save(Path(settings.output))
    return fitted


def _embed_store(
    job: _Job, autoencoder: Autoencoder, inputs: Inputs, context_vectors: int
) -> Embeddings:
    """Embed the references, and the contexts too if the map reads them."""
    if inputs.reads == "activations":
        context_vectors = 0
    encoder = encoder_identity(autoencoder, job.autoencoder_recipe)
    return Embeddings(job.store, autoencoder, encoder, context_vectors)


def _remark_on_encoder(job: _Job, autoencoder: Autoencoder, embeddings: Embeddings) -> None:
    user_chose_encoder = "encoder" in (job.settings.options or {})
    if autoencoder.encoder == internal.MULTILINGUAL_ENCODER and not user_chose_encoder:
        name = job.autoencoder_recipe.name
        kit.note(f"The references are mostly not English, so {name} uses {autoencoder.encoder}.")
    if embeddings.truncated:
        kit.note(f"The encoder reads only the start of {embeddings.truncated:,} long references.")
    if autoencoder.encoder == DEFAULT_ENCODER:
        _warn_of_other_scripts(job.store.rows(["reference"])["reference"].to_pylist())


def _warn_of_other_scripts(references: list[str]) -> None:
    foreign = sum(not internal.mostly_latin(reference) for reference in references)
    # An odd formula in Greek letters is no reason to change the encoder.
    if foreign > len(references) / 100:
        kit.note(
            f"Warning: the encoder reads English, and another script is in {foreign:,} of the "
            f"{len(references):,} references. Use -O encoder={internal.MULTILINGUAL_ENCODER}."
        )


def _train_soft_prompt(job: _Job, training: Training) -> tuple[SoftPrompt, internal.History]:
    model = _open_studied_model(job.store, job.settings)
    lessons = Lessons(
        train=internal.Split.of(job.store, "train", ["activations"], None),
        validation=internal.Split.of(job.store, "validation", ["activations"], None),
        seed=training.seed,
        progress=internal.Progress(
            job.settings.soft_prompt_resume_file, job.provenance, EPOCHS_FORMAT
        ),
    )
    torch.manual_seed(training.seed)
    soft_prompt = SoftPrompt(job.store.model)
    config = PromptTrainingConfig(epochs=training.soft_prompt)
    return soft_prompt, train_prompt(lessons, model, soft_prompt, config)
