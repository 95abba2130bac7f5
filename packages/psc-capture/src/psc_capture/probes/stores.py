"""`psc intervene`: from two-topic prompts to a probe's stores."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from psc_capture.capturing import model_settings
from psc_capture.probes import interventions
from psc_capture.probes.interventions import Point
from psc_capture.probes.pairs import Pair, answer_pairs
from psc_capture.probes.topics import FORMS, read_topics
from psc_core.errors import PscError, unknown
from psc_core.factories import Recipe
from psc_core.models import Floats, LanguageModel, ModelSpec, load_model
from psc_core.parts import ALONE, run_parts
from psc_core.provenance import digest
from psc_core.sites import all_sites
from psc_core.store import Manifest
from psc_core.store_output import StoreOutput, storage_dtype
from psc_core.tables import Row
from psc_core.terminal import note

_X = {
    "layers": "layers taken from the first-named prompt",
    "tokens": "tokens after the boundary",
    "breaks": "tokens from the true break to the inserted one",
    "steer": "steering strength (1 swaps the stream)",
}
_PAIRS_IN_A_SHARD = 8
Intervention = Callable[[list[Pair]], Iterator[Point]]


def intervene(
    probe: str,
    model: str | ModelSpec,
    output: str | Path,
    *,
    pairs: str | Path | None = None,
    form: str = "auto",
    keep_all: bool = False,
    limit: int | None = None,
    window: int = 10,
    step: int | None = None,
    strengths: Sequence[float] = (0, 0.5, 1, 2),
    scorer: str = "cosine",
    scorer_options: Mapping[str, Any] | None = None,
    seed: int = 0,
) -> list[Path]:
    """Write a probe's store to `output/activations`, and for `steer` its control beside it.

    `form` is `unnamed` (the post's), `named`, or `auto`: the first, unless the model follows it in
    fewer than half the pairs, as `scorer` measures. `keep_all` also uses the pairs that it fails.
    """
    for what, value, known in (("probe", probe, _X), ("form", form, ("auto", *FORMS))):
        if value not in known:
            raise unknown(what, value, known)
    folder, topics = Path(output), read_topics(Path(pairs) if pairs else None)
    studied, recipe = load_model(model), Recipe.of("scorer", scorer, scorer_options)
    for tried in FORMS if form == "auto" else [form]:
        answered = answer_pairs(studied, topics, tried, recipe, seed, folder)
        followed = [pair for pair in answered if not pair.fault]
        if 2 * len(followed) >= len(answered):
            break
    least = window + 1 if probe in ("tokens", "breaks") else 1
    used = [
        pair
        for pair in (answered if keep_all else followed)
        if min(len(studied.tokenize(text)) for text in (pair.paragraph, pair.nexts[0])) >= least
        and all(pair.nexts)
    ][:limit]
    if not used:
        raise PscError(
            f"No pair is usable: see {folder}/pairs-{tried}.parquet.\n"
            "Try --form named, your own --pairs, a smaller --window, or --keep-all."
        )
    note(f"Using {len(used)} pairs in the {tried} form.")

    layers = studied.info.layers
    step = step or (2 if probe == "breaks" else 1)  # Each inserted break costs a whole pass.
    xs: Sequence[float] = sorted({sign * n for n in range(0, window + 1, step) for sign in (1, -1)})
    xs = {"layers": sorted({*range(0, layers, step), layers}), "steer": sorted(set(strengths))}.get(
        probe, xs
    )
    settings: Row = {"name": probe, "x": _X[probe], "points": list(map(float, xs)), "form": tried}
    settings |= {"asked": len(answered), "followed": len(followed), "used": len(used)}
    function = getattr(interventions, probe)
    stores = {"activations": lambda some: function(studied, some, xs)}
    if probe == "steer":
        stores["activations-random"] = lambda some: function(studied, some, xs, random_seed=seed)
    for name, intervention in stores.items():
        _write(folder / name, studied, used, intervention, {"probe": settings, "seed": seed})
    return [folder / name for name in stores]


def _write(
    path: Path, model: LanguageModel, pairs: list[Pair], intervention: Intervention, settings: Row
) -> None:
    info = model.info
    manifest = Manifest(
        settings=settings
        | {"model": model_settings(info), "pairs": digest(list(map(asdict, pairs)))},
        model=info,
        sites=all_sites(info.layers),
        dtype=storage_dtype(info).name,
        shards=-(-len(pairs) // _PAIRS_IN_A_SHARD),
    )
    run_parts(
        path.name,
        partial(_shard, intervention),
        pairs,
        total=len(pairs),
        part_size=_PAIRS_IN_A_SHARD,
        output=StoreOutput(path, manifest),
        workers=ALONE,
    )


def _shard(intervention: Intervention, pairs: list[Pair]) -> tuple[list[Row], Floats]:
    points = list(intervention(pairs))
    return list(map(_row, points)), np.stack([point.stream for point in points])


def _row(point: Point) -> Row:
    """An example keeps its id, and so its seeds, along a curve: only the intervention varies."""
    pair = point.pair
    return {
        "example": pair.id + point.example,
        "document": pair.id,
        "paragraph": 1,
        "split": "test",
        "position": len(point.tokens) - 1,
        "end": len(point.tokens),
        "reference": pair.nexts[point.side],
        "prompt": pair.prompts[point.side],
        "previous": pair.paragraph,
        "tokens": point.tokens,
        "x": point.x,
        "targets": [{"condition": name, "reference": text} for name, text in point.targets.items()],
    }
