"""What each probe does to the stream. A function turns one pair into the points of its curves."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from psc_capture.probes.pairs import Pair, Responder
from psc_core.kit import Floats, derive_seed

_BEFORE, _AFTER = "like the first paragraph", "like the second paragraph"


@dataclass(frozen=True)
class Point:
    """Something to decode: activations in a context, and the texts to compare the guess with."""

    pair: Pair
    side: int
    """Whose context it is: 0 for prompt A, 1 for B."""
    tokens: list[int]
    x: float
    stream: Floats
    """`[sites, d_model]`"""
    targets: dict[str, str]
    example: str = ""
    """Tells apart a pair's examples within one condition."""


def _boundaries(
    writer: Responder, pairs: Sequence[Pair]
) -> Iterator[tuple[Pair, list[list[int]], Floats]]:
    """Each pair with the two contexts and their `[2, sites, d_model]` streams."""
    contexts = [
        [writer.up_to_boundary(one, pair.paragraph) for one in pair.prompts] for pair in pairs
    ]
    streams = writer.model.streams(
        [tokens for two in contexts for tokens in two], [[-1]] * 2 * len(pairs)
    )
    return zip(pairs, contexts, streams.reshape(len(pairs), 2, *streams.shape[1:]), strict=True)


def scrub(early: Floats, late: Floats, k: int, layers: int) -> Floats:
    """The stream of the first `k` layers from one prompt, and of the rest from the other."""
    cut = len(early[1:]) // layers * k + 1 if k else 0  # The embedding goes with the first layer.
    return np.concatenate([early[:cut], late[cut:]])


def layers(writer: Responder, pairs: Sequence[Pair], ks: Sequence[int]) -> Iterator[Point]:
    for pair, contexts, streams in _boundaries(writer, pairs):
        for early, order in enumerate(("A then B", "B then A")):
            targets = {
                f"{order}: like {name}": text for name, text in zip("AB", pair.nexts, strict=True)
            }
            for k in ks:
                mixed = scrub(streams[early], streams[1 - early], k, writer.model.info.layers)
                yield Point(pair, 1 - early, contexts[1 - early], k, mixed, targets)


def tokens(writer: Responder, pairs: Sequence[Pair], offsets: Sequence[int]) -> Iterator[Point]:
    contexts = [writer.up_to_boundary(pair.prompts[0], pair.paragraph) for pair in pairs]
    whole = [
        start + writer.tokenize_next(p.nexts[0]) for start, p in zip(contexts, pairs, strict=True)
    ]
    positions = [[len(start) - 1 + offset for offset in offsets] for start in contexts]
    streams = iter(writer.model.streams(whole, positions))
    for pair, sequence, places in zip(pairs, whole, positions, strict=True):
        targets = {_BEFORE: pair.paragraph, _AFTER: pair.nexts[0]}
        for offset, place in zip(offsets, places, strict=True):
            yield Point(pair, 0, sequence[: place + 1], offset, next(streams), targets)


def breaks(writer: Responder, pairs: Sequence[Pair], offsets: Sequence[int]) -> Iterator[Point]:
    """A break that many tokens before the first paragraph's end, or into the second."""

    model = writer.model

    def text(pair: Pair, offset: int) -> str:
        if offset < 0:
            return model.detokenize(model.tokenize(pair.paragraph)[:offset])
        return (
            pair.paragraph + writer.gap + model.detokenize(model.tokenize(pair.nexts[0])[:offset])
        )

    cases = [(pair, offset) for pair in pairs for offset in offsets]
    contexts = [
        writer.up_to_boundary(pair.prompts[0], text(pair, offset)) for pair, offset in cases
    ]
    streams = writer.model.streams(contexts, [[-1]] * len(cases))
    for (pair, offset), context, stream in zip(cases, contexts, streams, strict=True):
        yield Point(
            pair, 0, context, offset, stream, {_BEFORE: pair.paragraph, _AFTER: pair.nexts[0]}
        )


def steer(
    writer: Responder,
    pairs: Sequence[Pair],
    strengths: Sequence[float],
    random_seed: int | None = None,
) -> Iterator[Point]:
    """Moves each stream towards the other prompt's, or with a seed as far in a random direction."""
    for pair, contexts, streams in _boundaries(writer, pairs):
        for side, name in enumerate("AB"):
            step = streams[1 - side] - streams[side]
            if random_seed is not None:
                generator = np.random.default_rng(derive_seed(random_seed, pair.id, side))
                direction = generator.standard_normal(step.shape[1], np.float32)
                step = np.outer(np.linalg.norm(step, axis=1), direction / np.linalg.norm(direction))
            targets = {
                "like its own paragraph": pair.nexts[side],
                "like the other prompt's paragraph": pair.nexts[1 - side],
            }
            for strength in strengths:
                stream = streams[side] + np.float32(strength) * step
                yield Point(pair, side, contexts[side], strength, stream, targets, f":{name}")
