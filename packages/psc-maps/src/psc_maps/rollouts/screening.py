"""Picks out the documents whose outcome varies, by rollouts from the start of each response."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from psc_core import internal
from psc_maps.outcomes.named import NamedOutcome
from psc_maps.rollouts.document import ResampledDocument
from psc_maps.rollouts.saved import SCREENING

_SHOWN_OUTCOMES = 8


@dataclass
class Screening:
    """The verdicts on the documents that have been screened, in order."""

    outcome: NamedOutcome
    samples: int
    most_share: float
    kept: list[str] = field(default_factory=list)
    screened: int = 0
    tokens: int = 0
    counts: Counter[str] = field(default_factory=Counter)

    def add(self, document: ResampledDocument) -> bool:
        """Judge a document. Returns False, and leaves it out, if it lacks any of its rollouts."""
        rollouts = document.first_rollouts(0, SCREENING, self.samples)
        if len(rollouts) < self.samples:
            return False
        spellings = document.spellings(self.outcome, rollouts)
        outcomes = [spellings[rollout.outcome or ""] for rollout in rollouts]
        self.screened += 1
        self.tokens += sum(len(rollout.tokens or ()) for rollout in rollouts)
        self.counts.update(outcomes)
        # An outcome that varies only in whether the token limit is reached does not vary.
        finished = [outcome for outcome in outcomes if outcome != internal.UNFINISHED]
        if self._varies(outcomes) and self._varies(finished):
            self.kept.append(document.response.id)
        return True

    def _varies(self, outcomes: Sequence[str]) -> bool:
        commonest = max(Counter(outcomes).values(), default=1)
        return commonest <= self.most_share * len(outcomes)

    def record(self) -> dict[str, Any]:
        """Return what the provenance keeps of it."""
        total = self.counts.total()
        commonest = self.counts.most_common(_SHOWN_OUTCOMES)
        return {
            "prompts": self.screened,
            "kept": len(self.kept),
            "tokens": self.tokens,
            "shares": {outcome: count / total for outcome, count in commonest},
        }

    def __str__(self) -> str:
        shares = self.record()["shares"]
        spelt = ", ".join(f"{outcome[:30]} {share:.0%}" for outcome, share in shares.items())
        return (
            f"Of {self.screened:,} documents that were screened, {len(self.kept):,} were kept: "
            f"those where no outcome had more than {self.most_share:.0%} of {self.samples} "
            f"rollouts from the start. The commonest outcomes of all those rollouts were {spelt}."
        )
