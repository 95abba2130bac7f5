"""One response with the rollouts that it has so far, and what they count up to."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import chain
from typing import Self

from psc_core import internal
from psc_maps.outcomes.actual import Actual, actual_outcomes
from psc_maps.outcomes.named import NamedOutcome
from psc_maps.rollouts.responses import Response
from psc_maps.rollouts.saved import PLAIN, FolderContents, RolloutKey, RolloutsByKey, SavedRollout


@dataclass
class ResampledDocument:
    """A response and its rollouts. It can be pickled, to be sent to a worker."""

    response: Response
    rollouts: RolloutsByKey
    reported_counts: list[int]
    """How many plain rollouts each boundary has in the folder's finished table."""
    in_tables: frozenset[RolloutKey]
    """The rollouts that the folder's finished tables hold."""
    _actuals: list[Actual] = field(default_factory=list)

    @classmethod
    def of(cls, response: Response, saved: FolderContents) -> Self:
        in_tables = saved.in_tables(response.id)
        reported_counts = []
        for example in response.examples:
            count = 0
            while RolloutKey(example.id, PLAIN, count) in in_tables:
                count += 1
            reported_counts.append(count)
        rollouts = saved.in_parts(response.id) | in_tables
        return cls(response, rollouts, reported_counts, frozenset(in_tables))

    def key(self, boundary: int, condition: str, sample: int) -> RolloutKey:
        return RolloutKey(self.response.examples[boundary].id, condition, sample)

    def first_rollouts(self, boundary: int, condition: str, count: int) -> list[SavedRollout]:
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
        by_boundary = [
            self.first_rollouts(index, PLAIN, count) for index, count in enumerate(samples)
        ]
        spellings = self.spellings(outcome, list(chain.from_iterable(by_boundary)))
        tallies = [
            Counter(spellings[rollout.outcome or ""] for rollout in rollouts)
            for rollouts in by_boundary
        ]
        rows = [
            {"actual": spellings[actual.outcome], "settles": actual.settles}
            for actual in self.actuals(outcome)
        ]
        return internal.OutcomeCounts.from_tallies(rows, tallies)

    @property
    def perturbable(self) -> range:
        """All the boundaries but the last, after whose true unit there are no rollouts."""
        return range(len(self.response.examples) - 1)
