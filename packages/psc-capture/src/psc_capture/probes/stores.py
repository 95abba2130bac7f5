"""`psc intervene`: from two-topic prompts to a probe's stores."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict
from functools import partial
from math import ceil
from pathlib import Path

import numpy as np

from psc_capture.backends.identity import model_content, model_settings
from psc_capture.probes import interventions
from psc_capture.probes.interventions import Point
from psc_capture.probes.pairs import Pair, answer_pairs
from psc_capture.probes.responder import Responder
from psc_capture.probes.topics import FORMS, Topics, read_topics
from psc_capture.settings import Intervene
from psc_core import Division, Example, ModelSpec, PscError, Tokenizer, internal, kit, load_model

_X_AXIS = {
    "layers": "layers taken from the first-named prompt",
    "tokens": "tokens after the boundary",
    "breaks": "tokens from the true break to the inserted one",
    "steer": "steering strength (1 swaps the stream)",
}
_PAIRS_IN_A_SHARD = 8
_STORE = "activations"
_RANDOM_CONTROL_STORE = "activations-random"

Intervention = Callable[[list[Pair]], Iterator[Point]]


def write_stores(stage: Intervene) -> list[Path]:
    """Have the model answer the pairs, intervene on the usable ones, and store what results."""
    folder = Path(stage.output)
    topics = read_topics(Path(stage.pairs) if stage.pairs else None)
    spec = ModelSpec.of(stage.model)
    model = load_model(spec)
    responder = Responder(model, Division(stage.unit), spec.device)
    form, answered = _answer_in_best_form(stage, responder, topics)
    used = _usable_pairs(stage, model, answered)
    if not used:
        raise PscError(
            f"No pair is usable: see {folder}/pairs-{form}.parquet.\n"
            "Try --form named, your own --pairs, a smaller --window, or --keep-all."
        )
    kit.note(f"Using {len(used)} pairs in the {form} form.")

    xs, interventions_by_store = _interventions(stage, responder)
    probe = {
        "name": stage.probe,
        "x": _X_AXIS[stage.probe],
        "points": [float(x) for x in xs],
        "form": form,
        "asked": len(answered),
        "followed": len(_followed(answered)),
        "used": len(used),
    }
    pairs_digest = kit.digest([asdict(pair) for pair in used])
    manifest = internal.Manifest.of(
        stage,
        {"probe": probe, "model": model_settings(model.info), "pairs": pairs_digest},
        model_content(model.info),
        model=model.info,
        sites=model.sites,
        shards=ceil(len(used) / _PAIRS_IN_A_SHARD),
    )
    for name, intervention in interventions_by_store.items():
        marked = manifest.model_copy(update={"random_control": name == _RANDOM_CONTROL_STORE})
        output = internal.StoreOutput(folder / name, marked, _PAIRS_IN_A_SHARD)
        internal.run_parts(name, partial(_shard, model, intervention), used, len(used), output)
    return [folder / name for name in interventions_by_store]


def _answer_in_best_form(
    stage: Intervene, responder: Responder, topics: list[Topics]
) -> tuple[str, list[Pair]]:
    """The first form in which the model follows half of the prompts, or the last, and its pairs."""
    scorer = kit.Recipe.of("scorer", stage.scorer, stage.scorer_options)
    forms = list(FORMS) if stage.form == "auto" else [stage.form]
    for form in forms:
        pairs = answer_pairs(responder, topics, form, scorer, stage.seed, Path(stage.output))
        if 2 * len(_followed(pairs)) >= len(pairs):
            break
    return form, pairs


def _followed(pairs: list[Pair]) -> list[Pair]:
    return [pair for pair in pairs if not pair.fault]


def _usable_pairs(stage: Intervene, tokenizer: Tokenizer, pairs: list[Pair]) -> list[Pair]:
    """The pairs that have all their parts, each long enough for the probe's window."""
    min_tokens = stage.window + 1 if stage.probe in ("tokens", "breaks") else 1
    candidates = pairs if stage.keep_all else _followed(pairs)
    usable = []
    for pair in candidates:
        lengths = [len(tokenizer.tokenize(text)) for text in (pair.paragraph, pair.nexts[0])]
        if all(pair.nexts) and min(lengths) >= min_tokens:
            usable.append(pair)
    return usable[: stage.limit]


def _interventions(
    stage: Intervene, responder: Responder
) -> tuple[Sequence[float], dict[str, Intervention]]:
    """The points along the probe's curve, and the intervention for each store that it writes."""
    if stage.probe == "steer":
        strengths = sorted(set(stage.strengths))
        steer = partial(interventions.steer, responder, strengths=strengths)
        control = partial(steer, random_seed=stage.seed)
        return strengths, {_STORE: steer, _RANDOM_CONTROL_STORE: control}
    if stage.probe == "layers":
        depth = responder.model.info.layers
        counts = [*range(0, depth, stage.step or 1), depth]
        return counts, {_STORE: partial(interventions.layers, responder, counts=counts)}
    if stage.probe == "tokens":
        offsets = _offsets(stage.window, stage.step or 1)
        return offsets, {_STORE: partial(interventions.tokens, responder, offsets=offsets)}
    offsets = _offsets(stage.window, stage.step or 2)  # Each inserted break costs a pass.
    return offsets, {_STORE: partial(interventions.breaks, responder, offsets=offsets)}


def _offsets(window: int, step: int) -> list[int]:
    """Offsets on both sides of 0, up to the window's size."""
    farthest = window // step * step
    return list(range(-farthest, farthest + 1, step))


def _shard(
    tokenizer: Tokenizer, intervention: Intervention, pairs: list[Pair]
) -> tuple[list[Example], kit.Floats]:
    points = list(intervention(pairs))
    examples = [_example(point, tokenizer.detokenize(point.tokens)) for point in points]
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
