"""One response with the rollouts that it has so far, and what they count up to."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Self

import numpy as np

from psc_core import internal
from psc_maps.outcomes.actual import Actual, actual_outcomes
from psc_maps.outcomes.named import NamedOutcome
from psc_maps.rollouts.responses import Response
from psc_maps.rollouts.saved import PLAIN, Key, Rollouts, Saved, SavedRollout


@dataclass
class Resampled:
    """A response and its rollouts. It can be pickled, to be sent to a worker."""

    response: Response
    rollouts: Rollouts
    reported: list[int]
    """How many plain rollouts each boundary has in the folder's finished table."""
    in_tables: frozenset[Key]
    """The rollouts that the folder's finished tables hold."""
    _actuals: list[Actual] = field(default_factory=list)

    @classmethod
    def of(cls, response: Response, saved: Saved) -> Self:
        in_tables = saved.in_tables(response.id)
        reported = []
        for example in response.examples:
            count = 0
            while Key(example.id, PLAIN, count) in in_tables:
                count += 1
            reported.append(count)
        return cls(
            response, saved.in_parts(response.id) | in_tables, reported, frozenset(in_tables)
        )

    def key(self, boundary: int, condition: str, sample: int) -> Key:
        return Key(self.response.examples[boundary].id, condition, sample)

    def first(self, boundary: int, condition: str, count: int) -> list[SavedRollout]:
        """Return those of a boundary's first `count` rollouts that have been drawn."""
        keys = [self.key(boundary, condition, sample) for sample in range(count)]
        return [self.rollouts[key] for key in keys if key in self.rollouts]

    def actuals(self, outcome: NamedOutcome) -> list[Actual]:
        """Return what really followed each boundary."""
        if not self._actuals:
            self._actuals = actual_outcomes(outcome, self.response.examples)
        return self._actuals

    def spellings(self, outcome: NamedOutcome, rollouts: Sequence[SavedRollout]) -> dict[str, str]:
        """Return one spelling for equivalent outcomes: the response's own, or the first drawn."""
        spellings = [actual.outcome for actual in self.actuals(outcome)]
        by_sample = sorted(rollouts, key=lambda rollout: rollout.sample)
        spellings += [rollout.outcome for rollout in by_sample if rollout.outcome is not None]
        return outcome.merge(spellings)

    def counts(self, outcome: NamedOutcome, samples: Sequence[int]) -> internal.OutcomeCounts:
        """Count the outcomes of so many plain rollouts at each boundary."""
        by_boundary = [self.first(index, PLAIN, count) for index, count in enumerate(samples)]
        spellings = self.spellings(outcome, [rollout for at in by_boundary for rollout in at])
        outcomes = sorted(set(spellings.values()))
        column_of = {name: column for column, name in enumerate(outcomes)}
        counts = np.zeros((len(samples), len(outcomes)), np.int64)
        for boundary, rollouts in enumerate(by_boundary):
            for rollout in rollouts:
                counts[boundary, column_of[spellings[rollout.outcome or ""]]] += 1
        rows = [{"settles": actual.settles} for actual in self.actuals(outcome)]
        return internal.OutcomeCounts(rows, outcomes, counts)

    def perturbable(self, outcome: NamedOutcome) -> list[int]:
        """Return the boundaries whose unit leaves the outcome open, and has a boundary after it.

        Only there can rollouts that keep the true unit be compared with those that do not.
        """
        actuals = self.actuals(outcome)[:-1]
        return [boundary for boundary, actual in enumerate(actuals) if not actual.settles]
