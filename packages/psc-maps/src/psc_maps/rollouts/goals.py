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
from psc_maps.rollouts.document import Resampled
from psc_maps.rollouts.meaning import Meaning
from psc_maps.rollouts.saved import PERTURBED, PLAIN, REPLACEMENT, SCREENING, Key, SavedRollout
from psc_maps.rollouts.settings import Resample

REPLACEMENTS = 8
"""How many units are drawn at a boundary, to find some that are unlike the true one."""
_SAMPLES_OF_NEXT = 8


@dataclass(frozen=True)
class Wanted:
    """A rollout that a goal asks for."""

    document: Resampled
    boundary: int
    condition: str
    sample: int
    inserted: Sequence[int] = ()

    @property
    def key(self) -> Key:
        return self.document.key(self.boundary, self.condition, self.sample)

    @property
    def is_missing(self) -> bool:
        return self.key not in self.document.rollouts


class Goal(Protocol):
    def rounds(self, document: Resampled, outcome: NamedOutcome) -> Iterator[list[Wanted]]:
        """Yield the rollouts of each round. They must be in `document` before the next round."""


def is_met(goal: Goal, document: Resampled, outcome: NamedOutcome) -> bool:
    rounds = goal.rounds(document, outcome)
    return not any(wanted.is_missing for of_round in rounds for wanted in of_round)


@dataclass(frozen=True)
class ScreeningGoal:
    """Some rollouts from the response's first boundary."""

    samples: int

    def rounds(self, document: Resampled, outcome: NamedOutcome) -> Iterator[list[Wanted]]:
        yield [Wanted(document, 0, SCREENING, sample) for sample in range(self.samples)]


@dataclass(frozen=True)
class CurveGoal:
    """Plain rollouts at every boundary, and then any perturbed ones."""

    samples: int
    """How many plain rollouts every boundary gets."""
    precision: float | None
    """If it is given, more are drawn until the curve is this precise."""
    perturbed_samples: int
    meaning: Meaning | None

    @classmethod
    def of(cls, stage: Resample, store: Store) -> Self:
        samples = stage.samples
        if stage.outcome == "next" and not samples:
            samples = _SAMPLES_OF_NEXT
        precision = None if samples else stage.precision or internal.DEFAULT_PRECISION
        meaning = Meaning.of(stage, store) if stage.perturb else None
        return cls(samples or stage.perturbed_samples, precision, stage.perturbed_samples, meaning)

    def rounds(self, document: Resampled, outcome: NamedOutcome) -> Iterator[list[Wanted]]:
        yield from self._plain_rounds(document, outcome)
        if self.meaning:
            yield from self._perturbed_rounds(document, outcome, self.meaning)

    def _plain_rounds(self, document: Resampled, outcome: NamedOutcome) -> Iterator[list[Wanted]]:
        drawn = np.array(document.reported)
        more = np.maximum(self.samples - drawn, 0)
        while True:
            if self.precision:
                stretches = document.counts(outcome, drawn.tolist()).stretches()
                asked = [internal.next_draws(part.counts, self.precision) for part in stretches]
                more = np.maximum(more, np.concatenate(asked))
            if not more.any():
                return
            yield [
                Wanted(document, boundary, PLAIN, sample)
                for boundary, start in enumerate(drawn.tolist())
                for sample in range(start, start + int(more[boundary]))
            ]
            drawn += more
            more = np.zeros_like(drawn)

    def _perturbed_rounds(
        self, document: Resampled, outcome: NamedOutcome, meaning: Meaning
    ) -> Iterator[list[Wanted]]:
        """Replacements are rollouts of their own, which end with their first unit.

        So none is chosen by its outcome. And the plain rollouts that the perturbed ones are
        compared with have no say in which boundaries get perturbed.
        """
        boundaries = document.perturbable(outcome)
        yield [
            Wanted(document, boundary, REPLACEMENT, sample)
            for boundary in boundaries
            for sample in range(REPLACEMENTS)
        ]
        wanted = []
        for boundary, unlike in _unlike_units(document, boundaries, meaning).items():
            for sample in range(self.perturbed_samples):
                inserted = unlike[sample % len(unlike)].tokens or ()
                wanted.append(Wanted(document, boundary, PERTURBED, sample, inserted))
        yield wanted


def _unlike_units(
    document: Resampled, boundaries: list[int], meaning: Meaning
) -> dict[int, list[SavedRollout]]:
    """Return, for each boundary that has any, the replacements that are unlike its true unit."""
    candidates = [
        (boundary, rollout)
        for boundary in boundaries
        for rollout in document.first(boundary, REPLACEMENT, REPLACEMENTS)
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
    if stage.outcome == "next" and stage.precision:
        raise PscError("The outcome next has no curve for --precision. Use --samples.")
    if stage.perturb and (outcome.scope == "unit" or outcome.declared.is_local):
        raise PscError(
            f"--perturb asks what comes back after a unit, and the outcome {stage.outcome} is "
            "decided by that unit. Choose one such as answer."
        )
