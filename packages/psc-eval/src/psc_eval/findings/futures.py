"""What a run's rollouts show."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

from psc_eval.database.queries import fetch
from psc_eval.findings.run_results import RunResults
from psc_eval.statistics.estimate import Estimate

_MOSTLY = 0.5
_NEGLIGIBLE_LOSS = 0.1
"""By how much less often an outcome may come back, and still count as holding."""
_SIZE = """
    SELECT count(DISTINCT document) AS documents, count(DISTINCT example) AS boundaries,
        count(*) FILTER (condition = 'plain') AS rollouts,
        count(*) FILTER (condition = 'perturbed') AS perturbed,
        coalesce(sum(len(tokens)), 0) AS tokens
    FROM _rollouts WHERE run = ?"""


@dataclass(frozen=True)
class Size:
    """How much was drawn."""

    documents: int
    boundaries: int
    rollouts: int
    """The plain ones."""
    perturbed: int
    tokens: int
    """Those of both kinds of rollout. Imported rollouts may have none."""


@dataclass(frozen=True)
class Screening:
    """How the prompts whose outcome varies were picked out."""

    prompts: int
    kept: int
    tokens: int
    shares: dict[str, float]
    """The share of each of the commonest outcomes among the screening's rollouts."""


@dataclass(frozen=True)
class PerturbationVerdict:
    """Whether a perturbed model still heads for the same output, or goes down another path."""

    kind: Literal["explicit", "implicit", "neither"]
    reason: str


class FuturesFindings:
    """The findings of a run that `has_rollouts`. An estimate is None if nothing measures it."""

    def __init__(self, results: RunResults) -> None:
        self.results = results
        [source] = [source for source in results.sources if source.kind == "rollouts"]
        self.outcome = source.name
        self.settings = source.settings

    @cached_property
    def size(self) -> Size:
        [row] = fetch(self.results.db, _SIZE, [self.results.run])
        return Size(**row)

    @property
    def screening(self) -> Screening | None:
        screening = self.settings.get("screening")
        if not screening:
            return None
        return Screening(
            screening["prompts"],
            screening["kept"],
            screening["tokens"],
            screening.get("shares", {}),
        )

    def _estimate(self, metric: str, **fields: Any) -> Estimate | None:
        return next(iter(self.results.estimates(kind="futures", metric=metric, **fields)), None)

    @property
    def unfinished(self) -> Estimate | None:
        """The share of a boundary's rollouts that are cut off, averaged over the boundaries."""
        return self._estimate("unfinished")

    @property
    def commitment_point(self) -> Estimate | None:
        """The share of its tokens after which a response commits. It is 1 if only its end does."""
        return self._estimate("commitment_point")

    @property
    def progress_counts(self) -> str:
        """What the way through a response is counted in. Only a store tells its tokens."""
        return "tokens" if self.settings.get("store") else f"{self.results.noun}s"

    @property
    def committed_from_start(self) -> Estimate | None:
        return self._estimate("committed_from_start")

    @property
    def never_committed(self) -> Estimate | None:
        """The share of the responses that are still open at their last boundary."""
        return self._estimate("never_committed")

    @property
    def committed_by(self) -> list[Estimate]:
        """The share of the responses that have committed at a boundary by `x` of the way."""
        return self.results.estimates(kind="futures", metric="committed_by")

    @property
    def units_with_effect(self) -> Estimate | None:
        return self._estimate("with_effect")

    @property
    def perturbed(self) -> bool:
        return bool(self.results.estimates(kind="futures", method="perturbed"))

    def return_rate(self, metric: str, condition: str, part: str) -> Estimate | None:
        """Return how often something comes back under a condition, at `all` or `open` boundaries.

        `metric` is `outcome_returns` or `content_returns`.
        """
        return self._estimate(metric, statistic="mean", method=condition, part=part)

    def return_difference(self, metric: str, other: str, part: str) -> Estimate | None:
        """Return that share under `perturbed`, less that under `kept` or `resampled`."""
        return self._estimate(metric, method="perturbed", other=other, part=part)

    @property
    def steering(self) -> PerturbationVerdict | None:
        """Judge the open boundaries alone, since an outcome that is settled comes back anyway.

        An outcome that holds shows little by itself, because most units decide nothing. So the
        model must also go back to what it was about to say.
        """
        if not self.perturbed:
            return None
        outcome = _ends(self.return_difference("outcome_returns", "kept", "open"))
        content = _ends(self.return_rate("content_returns", "perturbed", "open"))
        above_chance = _ends(self.return_difference("content_returns", "kept", "open"))
        if outcome is None or content is None or above_chance is None:
            return PerturbationVerdict(
                "neither",
                "Too few responses were perturbed while their outcome was still open, and an "
                "outcome that is settled comes back anyway.",
            )
        outcome_holds = outcome.low > -_NEGLIGIBLE_LOSS
        outcome_changes = outcome.high < 0
        content_returns = content.low > _MOSTLY and above_chance.low > 0
        content_is_lost = content.high < _MOSTLY

        if content_returns:
            of_content = "the displaced content mostly comes back"
        elif content_is_lost:
            of_content = "the displaced content mostly does not come back"
        else:
            of_content = "it is not clear that the model goes back to the displaced content"
        kind: Literal["explicit", "implicit", "neither"] = "neither"
        if outcome_holds and content_returns:
            kind, of_outcome = "explicit", "comes back about as often as with the true unit"
        elif outcome_changes:
            kind = "implicit" if content_is_lost else "neither"
            of_outcome = "comes back clearly less often than with the true unit"
        else:
            of_outcome = "does not come back clearly less often than with the true unit"
        return PerturbationVerdict(
            kind, f"Where the outcome was still open, it {of_outcome}, and {of_content}."
        )


@dataclass(frozen=True)
class _Ends:
    low: float
    high: float


def _ends(estimate: Estimate | None) -> _Ends | None:
    """Return the ends of an estimate's interval, if it has one."""
    if estimate is None or estimate.ci_low is None or estimate.ci_high is None:
        return None
    return _Ends(estimate.ci_low, estimate.ci_high)
