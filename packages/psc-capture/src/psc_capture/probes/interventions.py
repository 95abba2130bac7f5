"""What each probe does to the stream. A function turns one pair into the points of its curves."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from psc_capture.probes.pairs import Pair
from psc_capture.probes.responder import Responder
from psc_core.kit import Floats, derive_seed


@dataclass(frozen=True)
class Point:
    """Something to decode: activations in a context, and the texts to compare the guess with."""

    pair: Pair
    side: int
    """Whose context it is: 0 for prompt A, 1 for B."""
    tokens: list[int]
    x: float
    """Its place along the probe's curve."""
    stream: Floats
    """`[sites, d_model]`"""
    targets: dict[str, str]
    """The text of each condition, by the condition's name."""
    example: str = ""
    """A suffix for the pair's id, where a pair has several examples within one condition."""


def _at_boundary(
    responder: Responder, pairs: Sequence[Pair]
) -> Iterator[tuple[Pair, list[list[int]], Floats]]:
    """Each pair with its two contexts, and the `[2, sites, d_model]` streams at their ends."""
    contexts = [
        [responder.up_to_boundary(prompt, pair.paragraph) for prompt in pair.prompts]
        for pair in pairs
    ]
    all_contexts = [context for both in contexts for context in both]
    streams = responder.model.streams(all_contexts, [[-1]] * len(all_contexts))
    return zip(pairs, contexts, streams.reshape(len(pairs), 2, *streams.shape[1:]), strict=True)


def _both_paragraphs(pair: Pair) -> dict[str, str]:
    return {"like the first paragraph": pair.paragraph, "like the second paragraph": pair.nexts[0]}


def mix_layers(early: Floats, late: Floats, early_layers: int, depth: int) -> Floats:
    """A stream whose first layers are from one prompt, and whose others are from another."""
    if early_layers == 0:
        return late
    sites_per_layer = (len(early) - 1) // depth
    cut = 1 + sites_per_layer * early_layers  # The embedding goes with the first layer.
    return np.concatenate([early[:cut], late[cut:]])


def layers(responder: Responder, pairs: Sequence[Pair], counts: Sequence[int]) -> Iterator[Point]:
    """Take so many of the first layers from one prompt, and the rest from the other."""
    depth = responder.model.info.layers
    for pair, contexts, streams in _at_boundary(responder, pairs):
        for early, order in enumerate(("A then B", "B then A")):
            late = 1 - early
            targets = {f"{order}: like A": pair.nexts[0], f"{order}: like B": pair.nexts[1]}
            for count in counts:
                mixed = mix_layers(streams[early], streams[late], count, depth)
                yield Point(pair, late, contexts[late], count, mixed, targets)


def tokens(responder: Responder, pairs: Sequence[Pair], offsets: Sequence[int]) -> Iterator[Point]:
    """Take the stream from so many tokens before or after the boundary."""
    responses, positions = [], []
    for pair in pairs:
        context = responder.up_to_boundary(pair.prompts[0], pair.paragraph)
        responses.append(context + responder.tokenize_next(pair.nexts[0]))
        positions.append([len(context) - 1 + offset for offset in offsets])
    streams = iter(responder.model.streams(responses, positions))
    for pair, response, positions_of_pair in zip(pairs, responses, positions, strict=True):
        for offset, position in zip(offsets, positions_of_pair, strict=True):
            context = response[: position + 1]
            yield Point(pair, 0, context, offset, next(streams), _both_paragraphs(pair))


def breaks(responder: Responder, pairs: Sequence[Pair], offsets: Sequence[int]) -> Iterator[Point]:
    """Insert a break so many tokens before the first paragraph's end, or into the second."""
    model = responder.model

    def text_before_break(pair: Pair, offset: int) -> str:
        if offset < 0:
            return model.detokenize(model.tokenize(pair.paragraph)[:offset])
        start_of_second = model.detokenize(model.tokenize(pair.nexts[0])[:offset])
        return pair.paragraph + responder.gap + start_of_second

    cases = [(pair, offset) for pair in pairs for offset in offsets]
    contexts = [
        responder.up_to_boundary(pair.prompts[0], text_before_break(pair, offset))
        for pair, offset in cases
    ]
    streams = model.streams(contexts, [[-1]] * len(cases))
    for (pair, offset), context, stream in zip(cases, contexts, streams, strict=True):
        yield Point(pair, 0, context, offset, stream, _both_paragraphs(pair))


def steer(
    responder: Responder,
    pairs: Sequence[Pair],
    strengths: Sequence[float],
    random_seed: int | None = None,
) -> Iterator[Point]:
    """Move each stream towards the other prompt's, or with a seed as far in a random direction."""
    for pair, contexts, streams in _at_boundary(responder, pairs):
        for side, name in enumerate("AB"):
            other_side = 1 - side
            step = streams[other_side] - streams[side]
            if random_seed is not None:
                step = _in_random_direction(step, derive_seed(random_seed, pair.id, side))
            targets = {
                "like its own paragraph": pair.nexts[side],
                "like the other prompt's paragraph": pair.nexts[other_side],
            }
            for strength in strengths:
                stream = streams[side] + np.float32(strength) * step
                yield Point(pair, side, contexts[side], strength, stream, targets, f":{name}")


def _in_random_direction(step: Floats, seed: int) -> Floats:
    """A step of the same length at each site, in one random direction for all of them."""
    direction = np.random.default_rng(seed).standard_normal(step.shape[1], np.float32)
    return np.outer(np.linalg.norm(step, axis=1), direction / np.linalg.norm(direction))
