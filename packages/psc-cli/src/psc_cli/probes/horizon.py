"""`psc probe horizon`: how far ahead a map can read, beside what the visible text gives."""

from collections import Counter
from pathlib import Path

from psc_cli.probes import targets_ahead
from psc_cli.probes.targets_ahead import Horizon
from psc_cli.probes.two_topic import share_options
from psc_cli.runner.execute import run_steps
from psc_cli.runner.step import Step
from psc_cli.settings import ProbeHorizon
from psc_cli.study.file import Table
from psc_cli.study.results import report_step, scoring_step
from psc_core import ModelSpec, PscError, Store, internal, kit

_INPUTS_OF_MAPS = {"map": "activations", "map-context": "context"}
_MAX_AHEAD = 100


def run_horizons(settings: ProbeHorizon) -> Path:
    """Fit, decode and score the maps of every horizon, and write the report. Returns the folder."""
    if settings.ahead > _MAX_AHEAD:
        raise PscError(f"--ahead must be from 1 to {_MAX_AHEAD}.")
    source = Store(settings.store)
    folder = Path(settings.output)
    options_by_decoder = share_options(settings.decoders, settings.options or {}, defaults={})
    steps = []
    for horizon in _horizons(source, settings):
        store = targets_ahead.retarget(source, folder / "targets" / horizon.name, horizon)
        if _is_large_enough(store, horizon):
            steps += _steps(settings, horizon, store, options_by_decoder)
    if not steps:
        raise PscError(
            f"{source.path} is too small for any horizon. Capture more, or lower --ahead."
        )
    scoring = {
        "run": "horizon",
        "scorer": settings.scorer,
        "options": settings.scorer_options,
        "device": ModelSpec.of(settings.model).device,
    }
    run_steps([*steps, scoring_step(folder, steps, scoring), report_step(folder)], folder)
    return folder


def _horizons(store: Store, settings: ProbeHorizon) -> list[Horizon]:
    noun = store.division.noun
    distances = range(1, settings.ahead + 1)
    horizons = [targets_ahead.ahead(noun, distance, settings.ahead) for distance in distances]
    horizons.append(targets_ahead.last(noun))
    if settings.targets:
        horizons.append(targets_ahead.supplied(_read_targets(Path(settings.targets), store)))
    return horizons


def _read_targets(table: Path, store: Store) -> dict[str, str]:
    """Return the text that the user's table has for each document's id."""
    texts = {item.id: item.text for item in internal.read_items(table, "text")}
    documents = set(store.rows(["document"])["document"].to_pylist())
    matched = len(texts.keys() & documents)
    if not matched:
        raise PscError(f"No `id` in {table} is a document of {store.path}.")
    kit.note(f"{matched:,} of the {len(texts):,} targets are of documents in the store.")
    return texts


def _is_large_enough(store: Store, horizon: Horizon) -> bool:
    """Return whether a horizon's store has examples in every split, and say so if it has not."""
    counts = Counter(store.rows(["split"])["split"].to_pylist())
    if counts["train"] > 1 and all(counts[split] for split in internal.SPLITS):
        return True
    kit.note(
        f"Leaving out the horizon {horizon.name}: a split has too few examples ({dict(counts)})."
    )
    return False


def _steps(
    settings: ProbeHorizon, horizon: Horizon, store: Store, options_by_decoder: dict[str, Table]
) -> list[Step]:
    """Return the steps that fit one horizon's maps, and decode with those and any others."""
    folder = Path(settings.output)
    model = ModelSpec.of(settings.model)
    decoders: dict[str, Table] = {
        name: {"decoder": name, "options": options} for name, options in options_by_decoder.items()
    }
    steps = []
    for label, inputs in _INPUTS_OF_MAPS.items():
        checkpoint = folder / "maps" / f"{horizon.name}-{label}.safetensors"
        fit = Step.of(
            "map fit",
            store=store.path,
            output=checkpoint,
            inputs=inputs,
            autoencoder=settings.autoencoder,
            options=settings.autoencoder_options,
            seed=settings.seed,
            device=model.device,
        )
        steps.append(fit)
        decoders[label] = {"decoder": "map", "options": {"checkpoint": checkpoint}}
    for label, decoder_flags in decoders.items():
        decode = Step.of(
            "decode",
            decoder_flags,
            store=store.path,
            output=folder / "predictions" / f"{horizon.name}-{label}.parquet",
            name=label,
            limit=settings.limit,
            samples=settings.samples,
            seed=settings.seed,
            model=model,
        )
        steps.append(decode)
    return steps
