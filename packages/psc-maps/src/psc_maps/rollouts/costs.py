"""How many rollouts and tokens a goal will take, judged by the true responses' lengths."""

from collections.abc import Iterable
from dataclasses import dataclass

from psc_core import internal
from psc_maps.outcomes.named import NamedOutcome
from psc_maps.rollouts.document import ResampledDocument
from psc_maps.rollouts.goals import REPLACEMENTS, CurveGoal, ScreeningGoal
from psc_maps.rollouts.responses import Response
from psc_maps.rollouts.sampling import CorpusSampling
from psc_maps.rollouts.saved import PERTURBED, PLAIN, REPLACEMENT, SCREENING


@dataclass(frozen=True)
class Cost:
    """An expected number of rollouts, and of their tokens."""

    rollouts: float = 0
    tokens: float = 0

    def __add__(self, other: "Cost") -> "Cost":
        return Cost(self.rollouts + other.rollouts, self.tokens + other.tokens)

    def __str__(self) -> str:
        return f"about {_rounded(self.tokens):,} tokens in {_rounded(self.rollouts):,} rollouts"


def _rounded(number: float) -> int:
    """Round to three significant digits."""
    return round(float(f"{number:.3g}"))


@dataclass(frozen=True)
class CostEstimator:
    """Estimates what the rollouts that documents still lack will cost."""

    sampling: CorpusSampling
    outcome: NamedOutcome

    def stops_at_unit(self, condition: str) -> bool:
        return condition == REPLACEMENT or self.outcome.scope == "unit"

    def tokens(self, response: Response, boundary: int, condition: str) -> int:
        """Return how many tokens one rollout is likely to take."""
        example = response.examples[boundary]
        limit = self.sampling.limit_at(response, boundary)
        if self.stops_at_unit(condition):
            return min(limit, example.end - example.position)
        if response.finished:
            return min(limit, response.remaining(boundary) + 1)
        return limit

    def of(self, goal: CurveGoal | ScreeningGoal, documents: Iterable[ResampledDocument]) -> Cost:
        """Return the cost of the rollouts that some documents lack."""
        cost = Cost()
        for document in documents:
            if isinstance(goal, ScreeningGoal):
                cost += self._of_missing(goal.samples, SCREENING, document, [0])
                continue
            cost += self._of_plain(goal, document)
            if goal.meaning:
                boundaries = document.perturbable
                cost += self._of_missing(REPLACEMENTS, REPLACEMENT, document, boundaries)
                cost += self._of_missing(goal.perturbed_samples, PERTURBED, document, boundaries)
        return cost

    def _of_plain(self, goal: CurveGoal, document: ResampledDocument) -> Cost:
        boundaries = range(len(document.reported_counts))
        samples: float = goal.samples
        if goal.precision:
            stretches = document.counts(self.outcome, document.reported_counts).stretches()
            if any(internal.next_draws(part.counts, goal.precision).any() for part in stretches):
                samples = max(samples, internal.expected_draws(goal.precision))
        return self._of_missing(samples, PLAIN, document, boundaries)

    def _of_missing(
        self, samples: float, condition: str, document: ResampledDocument, boundaries: Iterable[int]
    ) -> Cost:
        """Return the cost of bringing each of the boundaries up to `samples` rollouts."""
        cost = Cost()
        for boundary in boundaries:
            drawn = len(document.first_rollouts(boundary, condition, int(samples) + 1))
            missing = max(0, samples - drawn)
            cost += Cost(missing, missing * self.tokens(document.response, boundary, condition))
        return cost
