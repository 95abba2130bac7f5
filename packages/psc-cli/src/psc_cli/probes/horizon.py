"""`psc probe horizon`: how far ahead a map can read, beside what the visible text gives."""

from collections import Counter
from pathlib import Path
from typing import Any

from psc_cli.probes import targets_ahead
from psc_cli.probes.two_topic import share_options
from psc_cli.stages import ProbeHorizon
from psc_cli.study.steps import Step, report_step, run_steps, scoring_step
from psc_core import ModelSpec, PscError, Store
from psc_core.kit import SPLITS, Row, digest, note, read_items

_MAPS = {"map": "activations", "map-context": "context"}
_MAX_AHEAD = 100


def run_horizons(stage: ProbeHorizon) -> Path:
    if stage.ahead > _MAX_AHEAD:
        raise PscError(f"--ahead must be from 1 to {_MAX_AHEAD}.")
    source, folder, seed = Store(stage.store), Path(stage.output), {"seed": stage.seed}
    others = share_options(stage.decoders, stage.options or {}, {})
    fit: Row = seed | {"autoencoder": stage.autoencoder, "options": stage.autoencoder_options}
    decode: Row = seed | {"limit": stage.limit, "samples": stage.samples}
    decode["model"] = ModelSpec.of(stage.model)
    device = {"device": decode["model"].device}
    steps, tables = [], []
    targets = Path(stage.targets) if stage.targets else None
    for name, path in _horizons(source, folder / "targets", stage.ahead, targets).items():
        readers = {decoder: (decoder, own) for decoder, own in others.items()}
        for label, inputs in _MAPS.items():
            checkpoint = folder / "maps" / f"{name}-{label}.safetensors"
            steps.append(
                Step.of("map fit", fit, device, store=path, output=checkpoint, inputs=inputs)
            )
            tables.append(checkpoint.with_suffix(".losses.parquet"))
            readers[label] = "map", {"checkpoint": checkpoint}
        for label, (decoder, own) in readers.items():
            tables.append(folder / "predictions" / f"{name}-{label}.parquet")
            settings = {"decoder": decoder, "options": own, "name": label}
            steps.append(Step.of("decode", decode, settings, store=path, output=tables[-1]))
    if not steps:
        raise PscError(
            f"{source.path} is too small for any horizon. Capture more, or lower --ahead."
        )
    scoring = {"run": "horizon", "scorer": stage.scorer, "options": stage.scorer_options}
    run_steps([*steps, scoring_step(folder, tables, scoring | device), report_step(folder)], folder)
    return folder


def _horizons(store: Store, folder: Path, ahead: int, targets: Path | None) -> dict[str, Path]:
    """A store for each horizon that has examples in every split."""
    noun = store.division.noun
    plans: dict[str, tuple[targets_ahead.Choice, str, int, Any]] = {
        f"ahead-{n}": (targets_ahead.ahead(n, ahead), f"{noun}s ahead", n, ahead)
        for n in range(1, ahead + 1)
    }
    plans["last"] = targets_ahead.last, f"the last {noun}", 0, None
    if targets:
        texts = {item.id: item.text for item in read_items(targets, "text")}
        matched = len(texts.keys() & set(store.rows(["document"])["document"].to_pylist()))
        if not matched:
            raise PscError(f"No `id` in {targets} is a document of {store.path}.")
        note(f"{matched:,} of the {len(texts):,} targets are of documents in the store.")
        plans["supplied"] = targets_ahead.supplied(texts), "the supplied text", 0, digest(texts)
    stores = {}
    for name, (choose, condition, x, detail) in plans.items():
        made = targets_ahead.retarget(
            store, folder / name, choose, condition=condition, x=x, settings={"targets": detail}
        )
        counts = Counter(made.rows(["split"])["split"].to_pylist())
        if counts["train"] > 1 and all(counts[split] for split in SPLITS):
            stores[name] = made.path
        else:
            note(f"Leaving out the horizon {name}: a split has too few examples ({dict(counts)}).")
    return stores
