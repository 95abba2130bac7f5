"""`psc fit`: from a store, through a decoder's `fit`, to a checkpoint."""

from collections.abc import Mapping
from inspect import Parameter
from pathlib import Path
from typing import Any

import numpy as np

from psc_core.base.errors import PscError
from psc_core.base.terminal import note
from psc_core.contracts.decoder import Subject, TrainedDecoder
from psc_core.contracts.language_defaults import language_of_store, options_for_language
from psc_core.contracts.lessons import Lessons, Split
from psc_core.decoding.guesses import build_untrained
from psc_core.decoding.settings import FitDecoder
from psc_core.io.files import lock
from psc_core.io.provenance import Provenance, digest
from psc_core.io.tensors import clear_damaged_tensors
from psc_core.registry.recipes import Recipe, bind, fit_parameters, option_parameters
from psc_core.store.checkpoints import (
    Arrays,
    CheckpointHeader,
    Progress,
    read_checkpoint,
    write_checkpoint,
)
from psc_core.store.reader import Store


def divide_options(name: str, options: Mapping[str, Any] | None) -> tuple[dict[str, Any], Recipe]:
    """Those of the decoder itself, and those of its `fit`. One that both take goes to both."""
    of_fit, own = fit_parameters(name), option_parameters("decoder", name)
    del own["checkpoint"]
    given = bind("decoder", name, own | of_fit, options)

    def share(mine: Mapping[str, Parameter], theirs: Mapping[str, Parameter]) -> dict[str, Any]:
        takes_any = any(one.kind is one.VAR_KEYWORD for one in mine.values())
        return {k: v for k, v in given.items() if k in mine or (takes_any and k not in theirs)}

    return share(own, of_fit), Recipe("decoder", name, share(of_fit, own))


def learn(decoder: TrainedDecoder, lessons: Lessons, options: Mapping[str, Any]) -> Arrays:
    weights, name = decoder.fit(lessons, **options), type(decoder).__name__
    arrays = weights.values() if isinstance(weights, Mapping) else [None]
    if not all(isinstance(one, np.ndarray) and one.dtype.kind in "biuf" for one in arrays):
        raise PscError(f"{name}.fit must return numpy arrays of numbers, by name.")
    for key in (key for key, one in weights.items() if not np.isfinite(one).all()):
        raise PscError(f"{name}.fit has diverged: its weights {key!r} hold NaN or infinity.")
    return weights


def _options_for_store(stage: FitDecoder, store: Store) -> tuple[dict[str, Any], Recipe]:
    language = language_of_store(store)
    options = options_for_language("decoder", stage.decoder, stage.options, language)
    return divide_options(stage.decoder, options)


def write_decoder(stage: FitDecoder) -> None:
    output, resume = Path(stage.output), stage.resume_file
    store = Store(stage.store)
    own, training = _options_for_store(stage, store)
    with lock(output):
        clear_damaged_tensors(output)
        if not fit_status(stage):
            resume.unlink(missing_ok=True)
            return
        wanted, subject = _plan(stage), Subject.of(store, stage.model)
        decoder = build_untrained(Recipe.of("decoder", stage.decoder, own), subject)
        train, validation = (
            Split.of(store, split, decoder.reads, decoder.sites)
            for split in ("train", "validation")
        )
        if len(train) < 2 or not len(validation):
            raise PscError(
                f"{store.path} is too small to train on: it has {len(train)} training and "
                f"{len(validation)} validation examples. Capture more, or use a larger --held-out."
            )
        note(f"Training on {len(train):,} examples, with {len(validation):,} for validation.")
        progress = Progress(resume, wanted, "decoder in training")
        weights = learn(decoder, Lessons(train, validation, stage.seed, progress), training.options)
        header = CheckpointHeader(
            settings=wanted.settings,
            history=progress.history,
            decoder=stage.decoder,
            options=own,
            made_with=digest(decoder.provenance) if decoder.provenance else None,
            model=store.model,
            sites=list(decoder.sites or store.sites) * ("activations" in decoder.reads),
            unit=store.division.unit,
        )
        write_checkpoint(output, header, weights, store.training_prompts())
        resume.unlink(missing_ok=True)


def fit_status(stage: FitDecoder) -> str:
    if not Path(stage.output).exists():
        return "its fit is not finished"
    read_checkpoint(Path(stage.output))[0].require_same(_plan(stage), Path(stage.output))
    return ""


def _plan(stage: FitDecoder) -> Provenance:
    store = Store(stage.store)
    own, training = _options_for_store(stage, store)
    recipe = Recipe.of("decoder", stage.decoder, own)
    resolved = {"store": store.origin, "examples": store.id, "decoder": recipe}
    resolved |= {"fit": training.settings, "files": recipe.files | training.files}
    wanted = Provenance.of(stage, resolved, format="decoder")
    wanted.defaults["fit"] = {
        key: one.default
        for key, one in fit_parameters(stage.decoder).items()
        if one.default is not one.empty
    }
    return wanted
