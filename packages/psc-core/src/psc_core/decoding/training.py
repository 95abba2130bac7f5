"""`psc fit`: from a store, through a decoder's `fit`, to a checkpoint."""

from collections import Counter
from collections.abc import Mapping
from inspect import Parameter
from itertools import accumulate
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from psc_core.base.errors import PscError
from psc_core.base.terminal import note
from psc_core.contracts.decoder import Subject, TrainedDecoder
from psc_core.contracts.language_defaults import language_of_store, options_for_language
from psc_core.contracts.lessons import Lessons, Split
from psc_core.decoding.guesses import build_untrained
from psc_core.decoding.old_formats import UNRECORDED_FIT_OPTIONS
from psc_core.decoding.settings import FitDecoder
from psc_core.io.digests import digest
from psc_core.io.files import lock
from psc_core.io.provenance import Provenance
from psc_core.io.tensors import clear_damaged_tensors
from psc_core.registry.recipes import Recipe, bind, fit_parameters, option_parameters
from psc_core.store.checkpoints import (
    Arrays,
    DecoderHeader,
    Progress,
    read_checkpoint,
    write_checkpoint,
)
from psc_core.store.reader import Store
from psc_core.store.translated_peer import TranslatedPeer, describe_translation


class DividedOptions(NamedTuple):
    """The options of `psc fit`, by who takes them. One that both take is in both."""

    of_decoder: dict[str, Any]
    """For the decoder's factory. The checkpoint records them."""
    of_fit: Recipe
    """For the decoder's `fit`."""


def divide_options(name: str, options: Mapping[str, Any] | None) -> DividedOptions:
    """Check the options for training a decoder, and share them out."""
    of_fit = fit_parameters(name)
    of_decoder = option_parameters("decoder", name)
    del of_decoder["checkpoint"]
    values = bind("decoder", name, of_decoder | of_fit, options)
    return DividedOptions(
        _taken_by(of_decoder, values, others=of_fit),
        Recipe("decoder", name, _taken_by(of_fit, values, others=of_decoder)),
    )


def _taken_by(
    parameters: Mapping[str, Parameter], values: Mapping[str, Any], others: Mapping[str, Parameter]
) -> dict[str, Any]:
    """The values that a function takes. Its `**options` get those that are none of the `others`."""
    takes_any = any(parameter.kind is Parameter.VAR_KEYWORD for parameter in parameters.values())
    return {
        key: value
        for key, value in values.items()
        if key in parameters or (takes_any and key not in others)
    }


def learn(decoder: TrainedDecoder, lessons: Lessons, options: Mapping[str, Any]) -> Arrays:
    """Call a decoder's `fit`, and check the weights that it returns."""
    name = type(decoder).__name__
    weights = decoder.fit(lessons, **options)
    if not isinstance(weights, Mapping) or not all(map(_is_numeric_array, weights.values())):
        raise PscError(f"{name}.fit must return numpy arrays of numbers, by name.")
    for key, array in weights.items():
        if not np.isfinite(array).all():
            raise PscError(f"{name}.fit has diverged: its weights {key!r} hold NaN or infinity.")
    return weights


def _is_numeric_array(value: object) -> bool:
    return isinstance(value, np.ndarray) and value.dtype.kind in "biuf"


def write_decoder(stage: FitDecoder) -> None:
    """Train a decoder and write its checkpoint, unless that is there already."""
    output = Path(stage.output)
    store = Store(stage.store)
    options = _options_for_store(stage, store)
    with lock(output):
        clear_damaged_tensors(output)
        if fit_status(stage):
            _train(stage, store, options)
        stage.resume_file.unlink(missing_ok=True)


def fit_status(stage: FitDecoder) -> str:
    """Why the checkpoint is not current, or nothing if it is. Other settings are an error."""
    output = Path(stage.output)
    if not output.exists():
        return "its fit is not finished"
    header = read_checkpoint(output, DecoderHeader).header
    store = Store(stage.store)
    header.require_same(_provenance(stage, store, _options_for_store(stage, store)), output)
    return ""


def _train(stage: FitDecoder, store: Store, options: DividedOptions) -> None:
    provenance = _provenance(stage, store, options)
    recipe = Recipe.of("decoder", stage.decoder, options.of_decoder)
    lessons_store = within_limit(store, stage.limit)
    subject = Subject.of(lessons_store, stage.model)
    decoder = build_untrained(recipe, subject)
    _require_enough(lessons_store)
    peer = None
    activations = store
    if stage.peer:
        if "activations" not in decoder.reads:
            raise PscError(f"{stage.decoder} reads no activations, so --peer would change nothing.")
        peer = TranslatedPeer.of(store, stage.named_peer, stage.hide, subject.spec)
        activations = peer.open(store, subject.spec)
    train = Split.of(lessons_store, "train", decoder.reads, decoder.sites, activations)
    validation = Split.of(store, "validation", decoder.reads, decoder.sites, activations)
    note(f"Training on {len(train):,} examples, with {len(validation):,} for validation.")

    progress = Progress(stage.resume_file, provenance, "decoder in training")
    lessons = Lessons(train, validation, stage.seed, progress)
    weights = learn(decoder, lessons, options.of_fit.options)

    sites = list(decoder.sites or store.sites) if "activations" in decoder.reads else []
    header = DecoderHeader(
        settings=provenance.settings,
        history=progress.history,
        decoder=stage.decoder,
        options=options.of_decoder,
        made_with=digest(decoder.provenance) if decoder.provenance else None,
        model=store.model,
        sites=sites,
        unit=store.division.unit,
        training_examples=len(train),
        peer=peer,
    )
    write_checkpoint(Path(stage.output), header, weights, store.training_prompts())


def within_limit(store: Store, limit: int | None) -> Store:
    """The store with only as many of its training groups as the limit allows, in a fixed order."""
    if limit is None:
        return store
    sizes = Counter(store.rows(["group"], split="train")["group"].to_pylist())
    in_order = sorted(sizes, key=lambda group: digest("training", group))
    totals = accumulate(sizes[group] for group in in_order)
    left_out = {group for group, total in zip(in_order, totals, strict=True) if total > limit}
    if sizes and len(left_out) == len(sizes):
        raise PscError(
            f"--limit keeps groups whole, and the first has {sizes[in_order[0]]:,} examples. "
            "Raise it."
        )
    table = store.rows(["document", "group"]).to_pydict()
    group_of_document = dict(zip(table["document"], table["group"], strict=True))
    return store.limited_to(
        [name for name, group in group_of_document.items() if group not in left_out]
    )


def _require_enough(store: Store) -> None:
    train, validation = (len(store.rows(["row"], split=split)) for split in ("train", "validation"))
    if train < 2 or validation == 0:
        raise PscError(
            f"{store.path} is too small to train on: it has {train} training and "
            f"{validation} validation examples. Capture more, or use a larger --held-out."
        )


def _options_for_store(stage: FitDecoder, store: Store) -> DividedOptions:
    """The stage's options, with the decoder's defaults for the language of the store."""
    language = language_of_store(store)
    options = options_for_language("decoder", stage.decoder, stage.options, language)
    return divide_options(stage.decoder, options)


def _provenance(stage: FitDecoder, store: Store, options: DividedOptions) -> Provenance:
    recipe = Recipe.of("decoder", stage.decoder, options.of_decoder)
    resolved = {
        "store": store.origin,
        "examples": store.id,
        "decoder": recipe,
        "fit": options.of_fit.settings,
        "files": recipe.files | options.of_fit.files,
    }
    if stage.peer:
        resolved["opponents"] = describe_translation(store, stage.named_peer, stage.hide)
    provenance = Provenance.of(stage, resolved, format="decoder")
    provenance.defaults["fit"] = {
        key: parameter.default
        for key, parameter in fit_parameters(stage.decoder).items()
        if parameter.default is not Parameter.empty
    }
    provenance.defaults["fit"] |= UNRECORDED_FIT_OPTIONS.get(stage.decoder, {})
    return provenance
