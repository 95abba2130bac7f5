"""Which rollouts a response should get, round by round.

A goal names the same rounds whatever has been saved on the way, and only the rollouts that are
missing get drawn. So a run that was killed comes to the same end as one that was not.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Protocol, Self

import numpy as np

from psc_core import PscError, Store, internal
from psc_maps.outcomes.named import NamedOutcome
from psc_maps.rollouts.document import ResampledDocument
from psc_maps.rollouts.meaning import MeaningComparer
from psc_maps.rollouts.saved import (
    PERTURBED,
    PLAIN,
    REPLACEMENT,
    SCREENING,
    RolloutKey,
    SavedRollout,
)
from psc_maps.rollouts.settings import Resample

REPLACEMENTS = 8
"""How many units are drawn at a boundary, to find some that are unlike the true one."""
_SAMPLES_OF_NEXT = 8


@dataclass(frozen=True)
class WantedRollout:
    """A rollout that a goal asks for."""

    document: ResampledDocument
    boundary: int
    condition: str
    sample: int
    inserted: Sequence[int] = ()

    @property
    def key(self) -> RolloutKey:
        return self.document.key(self.boundary, self.condition, self.sample)

    @property
    def is_missing(self) -> bool:
        return self.key not in self.document.rollouts


class Goal(Protocol):
    """Says which rollouts a document should have."""

    def rounds(
        self, document: ResampledDocument, outcome: NamedOutcome
    ) -> Iterator[list[WantedRollout]]:
        """Yield the rollouts of each round. They must be in `document` before the next round."""


def is_met(goal: Goal, document: ResampledDocument, outcome: NamedOutcome) -> bool:
    rounds = goal.rounds(document, outcome)
    return not any(wanted.is_missing for of_round in rounds for wanted in of_round)


@dataclass(frozen=True)
class ScreeningGoal:
    """Some rollouts from the response's first boundary."""

    samples: int

    def rounds(
        self, document: ResampledDocument, outcome: NamedOutcome
    ) -> Iterator[list[WantedRollout]]:
        yield [WantedRollout(document, 0, SCREENING, sample) for sample in range(self.samples)]


@dataclass(frozen=True)
class CurveGoal:
    """Plain rollouts at every boundary, and then any perturbed ones."""

    samples: int
    """How many plain rollouts every boundary gets."""
    precision: float | None
    """If it is given, more are drawn until the curve is this precise."""
    perturbed_samples: int
    meaning: MeaningComparer | None
    """Tells which replacements are unlike the true unit. None unless units are perturbed."""

    @classmethod
    def of(cls, stage: Resample, store: Store) -> Self:
        samples = stage.samples
        if stage.outcome == internal.NEXT_UNIT and not samples:
            samples = _SAMPLES_OF_NEXT
        precision = None
        if not samples:
            precision = stage.precision or internal.DEFAULT_PRECISION
            samples = stage.perturbed_samples  # They are compared with as many plain rollouts.
        meaning = MeaningComparer.of(stage, store) if stage.perturb else None
        return cls(samples, precision, stage.perturbed_samples, meaning)

    def rounds(
        self, document: ResampledDocument, outcome: NamedOutcome
    ) -> Iterator[list[WantedRollout]]:
        yield from self._plain_rounds(document, outcome)
        if self.meaning:
            yield from self._perturbed_rounds(document, self.meaning)

    def _plain_rounds(
        self, document: ResampledDocument, outcome: NamedOutcome
    ) -> Iterator[list[WantedRollout]]:
        drawn = np.array(document.reported_counts)
        more = np.maximum(self.samples - drawn, 0)
        while True:
            if self.precision:
                stretches = document.counts(outcome, drawn.tolist()).stretches()
                asked = [internal.next_draws(part.counts, self.precision) for part in stretches]
                more = np.maximum(more, np.concatenate(asked))
            if not more.any():
                return
            yield [
                WantedRollout(document, boundary, PLAIN, sample)
                for boundary, start in enumerate(drawn.tolist())
                for sample in range(start, start + int(more[boundary]))
            ]
            drawn += more
            more = np.zeros_like(drawn)

    def _perturbed_rounds(
        self, document: ResampledDocument, meaning: MeaningComparer
    ) -> Iterator[list[WantedRollout]]:
        """Yield a round of replacement units, and then the rollouts that go on from unlike ones.

        Replacements are drawn apart from the plain rollouts, and end with their first unit. So none
        is chosen by its outcome, and the plain rollouts, which the perturbed ones are compared
        with, have no say in which boundaries get perturbed.
        """
        boundaries = document.perturbable
        yield [
            WantedRollout(document, boundary, REPLACEMENT, sample)
            for boundary in boundaries
            for sample in range(REPLACEMENTS)
        ]
        wanted = []
        for boundary, unlike in _unlike_units(document, boundaries, meaning).items():
            for sample in range(self.perturbed_samples):
                inserted = unlike[sample % len(unlike)].tokens or ()
                wanted.append(WantedRollout(document, boundary, PERTURBED, sample, inserted))
        yield wanted


def _unlike_units(
    document: ResampledDocument, boundaries: range, meaning: MeaningComparer
) -> dict[int, list[SavedRollout]]:
    """Return, for each boundary that has any, the replacements that are unlike its true unit."""
    candidates = [
        (boundary, rollout)
        for boundary in boundaries
        for rollout in document.first_rollouts(boundary, REPLACEMENT, REPLACEMENTS)
        if rollout.finished
    ]
    examples = document.response.examples
    pairs = [(examples[boundary].reference, rollout.text or "") for boundary, rollout in candidates]
    unlike: dict[int, list[SavedRollout]] = {}
    for (boundary, rollout), likeness in zip(candidates, meaning.compare(pairs), strict=True):
        if not likeness.is_same:
            unlike.setdefault(boundary, []).append(rollout)
    return unlike


def check_outcome(stage: Resample, outcome: NamedOutcome) -> None:
    """Raise if the settings ask for something that this outcome does not have."""
    if stage.outcome == internal.NEXT_UNIT and stage.precision:
        raise PscError("The outcome next has no curve for --precision. Use --samples.")
    if stage.perturb and outcome.is_asked_anew:
        raise PscError(
            f"--perturb asks what comes back after a unit, and the outcome {stage.outcome} is "
            "decided by that unit. Choose one such as answer."
        )
