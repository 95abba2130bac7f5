"""`psc probe horizon`: how far ahead a map can read, beside what the visible text gives."""

from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from psc_cli import retargeting
from psc_cli.probing import share_options
from psc_cli.steps import Step, closing_steps, model_flags, run_steps
from psc_core.corpus import SPLITS, read_items
from psc_core.errors import PscError
from psc_core.models import ModelSpec
from psc_core.provenance import digest
from psc_core.store import Store
from psc_core.terminal import note

_MAPS = {"map": "activations", "map-context": "context"}


def probe_horizon(
    store: str | Path,
    output: str | Path,
    *,
    ahead: int = 3,
    targets: str | Path | None = None,
    autoencoder: str = "nearest-paragraph",
    autoencoder_options: Mapping[str, Any] | None = None,
    decoders: Sequence[str] = (),
    options: Mapping[str, Any] | None = None,
    limit: int = 200,
    samples: int = 1,
    scorer: str = "cosine",
    scorer_options: Mapping[str, Any] | None = None,
    seed: int = 0,
    model: ModelSpec | None = None,
) -> Path:
    """Fit, decode and score a map and its context control for each horizon. Run again to resume.

    The horizons are the next `ahead` paragraphs, a finished document's last, and the `text` that a
    table of `targets` gives for each document `id`. Further `decoders` are scored against each.
    """
    source, folder = Store(store), Path(output)
    others = share_options(decoders, options or {}, {})
    fit = {"autoencoder": autoencoder, "options": autoencoder_options or {}, "seed": seed}
    decode = {"limit": limit, "samples": samples, "seed": seed} | (
        model_flags(model) if model else {}
    )
    steps, tables = [], []
    for name, path in _horizons(source, folder / "targets", ahead, targets).items():
        readers = {decoder: (decoder, own) for decoder, own in others.items()}
        for label, inputs in _MAPS.items():
            checkpoint = folder / "maps" / f"{name}-{label}.safetensors"
            steps.append(Step("map fit", [path], {"output": checkpoint, "inputs": inputs} | fit))
            tables.append(checkpoint.with_suffix(".losses.parquet"))
            readers[label] = "map", {"checkpoint": checkpoint}
        for label, (decoder, own) in readers.items():
            tables.append(folder / "predictions" / f"{name}-{label}.parquet")
            settings = {"decoder": decoder, "options": own, "name": label, "output": tables[-1]}
            steps.append(Step("decode", [path], settings | decode))
    if not steps:
        raise PscError(f"{store} is too small for any horizon. Capture more, or lower --ahead.")
    scoring = {"run": "horizon", "scorer": scorer, "options": scorer_options or {}}
    run_steps(steps + closing_steps(folder, tables, scoring))
    return folder


def _horizons(
    store: Store, folder: Path, ahead: int, targets: str | Path | None
) -> dict[str, Path]:
    """A store for each horizon that has examples in every split."""
    plans: dict[str, tuple[retargeting.Choice, str, int, Any]] = {
        f"ahead-{n}": (retargeting.ahead(n, ahead), "paragraphs ahead", n, ahead)
        for n in range(1, ahead + 1)
    }
    plans["last"] = retargeting.last, "the last paragraph", 0, None
    if targets:
        texts = {item.id: item.text for item in read_items(targets, "text")}
        matched = len(texts.keys() & set(store.rows(["document"])["document"].to_pylist()))
        if not matched:
            raise PscError(f"No `id` in {targets} is a document of {store.path}.")
        note(f"{matched:,} of the {len(texts):,} targets are of documents in the store.")
        plans["supplied"] = retargeting.supplied(texts), "the supplied text", 0, digest(texts)
    stores = {}
    for name, (choose, condition, x, detail) in plans.items():
        made = retargeting.retarget(
            store, folder / name, choose, condition=condition, x=x, settings={"targets": detail}
        )
        counts = Counter(made.rows(["split"])["split"].to_pylist())
        if counts["train"] > 1 and all(counts[split] for split in SPLITS):
            stores[name] = made.path
        else:
            note(f"Leaving out the horizon {name}: a split has too few examples ({dict(counts)}).")
    return stores
