"""`psc intervene`: from two-topic prompts to a probe's stores."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict
from functools import partial
from pathlib import Path

import numpy as np

from psc_capture.backends.identity import model_content, model_settings
from psc_capture.probes import interventions
from psc_capture.probes.interventions import Point
from psc_capture.probes.pairs import Pair, Responder, answer_pairs
from psc_capture.probes.topics import FORMS, read_topics
from psc_capture.settings import Intervene
from psc_core import Division, Example, LanguageModel, ModelSpec, PscError, kit, load_model

_X = {
    "layers": "layers taken from the first-named prompt",
    "tokens": "tokens after the boundary",
    "breaks": "tokens from the true break to the inserted one",
    "steer": "steering strength (1 swaps the stream)",
}
_PAIRS_IN_A_SHARD = 8
Intervention = Callable[[list[Pair]], Iterator[Point]]


def write_stores(stage: Intervene) -> list[Path]:
    probe, seed, window, folder = stage.probe, stage.seed, stage.window, Path(stage.output)
    topics = read_topics(Path(stage.pairs) if stage.pairs else None)
    studied = load_model(ModelSpec.of(stage.model))
    responder = Responder(studied, Division(stage.unit), ModelSpec.of(stage.model).device)
    recipe = kit.Recipe.of("scorer", stage.scorer, stage.scorer_options)
    for tried in FORMS if stage.form == "auto" else [stage.form]:
        answered = answer_pairs(responder, topics, tried, recipe, seed, folder)
        followed = [pair for pair in answered if not pair.fault]
        if 2 * len(followed) >= len(answered):
            break
    least = window + 1 if probe in ("tokens", "breaks") else 1
    used = [
        pair
        for pair in (answered if stage.keep_all else followed)
        if min(len(studied.tokenize(text)) for text in (pair.paragraph, pair.nexts[0])) >= least
        and all(pair.nexts)
    ][: stage.limit]
    if not used:
        raise PscError(
            f"No pair is usable: see {folder}/pairs-{tried}.parquet.\n"
            "Try --form named, your own --pairs, a smaller --window, or --keep-all."
        )
    kit.note(f"Using {len(used)} pairs in the {tried} form.")

    layers = studied.info.layers
    step = stage.step or (2 if probe == "breaks" else 1)  # Each inserted break costs a pass.
    xs: Sequence[float] = sorted({sign * n for n in range(0, window + 1, step) for sign in (1, -1)})
    if probe in ("layers", "steer"):
        xs = sorted({*range(0, layers, step), layers} if probe == "layers" else {*stage.strengths})
    settings: kit.Row = {
        "name": probe,
        "x": _X[probe],
        "points": list(map(float, xs)),
        "form": tried,
    }
    settings |= {"asked": len(answered), "followed": len(followed), "used": len(used)}
    function = getattr(interventions, probe)
    stores = {"activations": lambda some: function(responder, some, xs)}
    if probe == "steer":
        stores["activations-random"] = lambda some: function(responder, some, xs, random_seed=seed)
    info, content = studied.info, kit.digest(list(map(asdict, used)))
    manifest = kit.Manifest.of(
        stage,
        {"probe": settings, "model": model_settings(info), "pairs": content},
        model_content(info),
        model=info,
        sites=studied.sites,
        shards=-(-len(used) // _PAIRS_IN_A_SHARD),
    )
    for name, intervention in stores.items():
        marked = manifest.model_copy(update={"random_control": name == "activations-random"})
        output = kit.StoreOutput(folder / name, marked, _PAIRS_IN_A_SHARD)
        kit.run_parts(name, partial(_shard, studied, intervention), used, len(used), output)
    return [folder / name for name in stores]


def _shard(
    model: LanguageModel, intervention: Intervention, pairs: list[Pair]
) -> tuple[list[Example], kit.Floats]:
    points = list(intervention(pairs))
    examples = [_example(point, model.detokenize(point.tokens)) for point in points]
    return examples, np.stack([point.stream for point in points])


def _example(point: Point, text: str) -> Example:
    """An example keeps its id, and so its seeds, along a curve: only the intervention varies."""
    pair = point.pair
    return Example(
        id=pair.id + point.example,
        document=pair.id,
        group=pair.id,
        split="test",
        paragraph=1,
        tokens=point.tokens,
        position=len(point.tokens) - 1,
        end=len(point.tokens),
        text=text,
        seen=len(text),
        prompt=pair.prompts[point.side],
        previous=pair.paragraph,
        reference=pair.nexts[point.side],
        x=point.x,
        targets=[{"condition": name, "reference": unit} for name, unit in point.targets.items()],
    )
