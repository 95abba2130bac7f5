"""Draws rollouts: has the model go on from boundaries' exact tokens."""

from collections.abc import Sequence
from dataclasses import dataclass

from psc_core import (
    Division,
    Example,
    Future,
    Generation,
    Generator,
    LanguageModel,
    Request,
    Sampling,
    Transplant,
    internal,
    kit,
)
from psc_maps.outcomes.named import NamedOutcome
from psc_maps.outcomes.rollout_future import FutureBuilder


@dataclass(frozen=True)
class Draw:
    """One rollout to be drawn."""

    example: Example
    seed: int
    max_new_tokens: int | None = None
    """A lower limit than the sampling's, for this rollout alone."""
    inserted: Sequence[int] = ()
    """Tokens that stand between the boundary and what the model writes."""
    transplants: Sequence[Transplant] = ()


@dataclass(frozen=True)
class Rollout:
    """What the model wrote for a `Draw`."""

    tokens: list[int]
    text: str
    """The text of `tokens`, which is without the inserted ones."""
    inserted: str
    finished: bool
    """Whether it stopped before its token limit."""
    future: Future
    """All that follows the boundary, for an outcome to read."""


def rollout_seed(seed: int, example: str, condition: str, sample: int) -> int:
    """Return a rollout's own seed, so that it depends on neither its batch nor its machine."""
    return kit.derive_seed(seed, example, condition, sample)


def draw_rollouts(
    model: LanguageModel,
    division: Division,
    draws: Sequence[Draw],
    sampling: Sampling,
    horizon: int | None = None,
    generator: Generator | None = None,
) -> list[Rollout]:
    """Return a rollout for each draw, from one call of the model.

    `horizon` is how many tokens each rollout's future has in view. A `generator` writes in the
    model's place, as its cursor can.
    """
    requests = [
        Request(
            [*draw.example.seen_tokens, *draw.inserted],
            draw.seed,
            draw.transplants,
            max_new_tokens=draw.max_new_tokens,
        )
        for draw in draws
    ]
    builder = FutureBuilder(model, division, one_unit=sampling.one_paragraph)
    rollouts = []
    generations = (generator or model).generate(requests, sampling)
    for draw, request, written in zip(draws, requests, generations, strict=True):
        generation = _within_limit(written, request.token_limit(sampling), model)
        future = builder.build(draw.example, generation, draw.inserted, horizon)
        inserted = builder.text_of(draw.inserted) if draw.inserted else ""
        text = future.text[len(inserted) :]
        rollouts.append(Rollout(generation.tokens, text, inserted, generation.finished, future))
    return rollouts


def sample_of(rollout: Rollout, outcome: NamedOutcome) -> internal.Sample:
    """Return what the tables hold of a rollout: the text that its outcome is about, and that."""
    return internal.Sample(
        text=rollout.future.unit if outcome.scope == "unit" else rollout.text,
        outcome=outcome.spell(rollout.future),
        finished=not outcome.is_cut_off(rollout.future),
    )


def _within_limit(generation: Generation, limit: int, model: LanguageModel) -> Generation:
    """Cut a generation off at its request's own limit, which a plugin's backend may not heed."""
    if len(generation.tokens) <= limit:
        return generation
    tokens = generation.tokens[:limit]
    return Generation(model.detokenize(tokens), tokens, finished=False)
