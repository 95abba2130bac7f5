"""What a finding is, and the one rule by which contrasts decide it."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum, auto

from psc_eval.statistics.estimate import Estimate


class Question(StrEnum):
    READABLE = auto()
    """Do the activations hold it at all?"""
    BEYOND_TEXT = auto()
    """Do the activations alone tell more than the visible text?"""
    ADDS_TO_TEXT = auto()
    """Do the activations and the text together tell more than the text?"""
    BEYOND_PEER = auto()
    """Do they tell more than another model's activations?"""
    PARTICULAR = auto()
    """Do they tell more than those of an earlier point of the same response?"""
    CAUSAL = auto()
    """Does the model use what is read?"""
    GROWS_WITH_SIZE = auto()
    """Does a larger model give more away?"""


class Verdict(StrEnum):
    YES = auto()
    UNCLEAR = auto()
    """The method is ahead, but not clearly."""
    NO_SIGN = auto()
    """The method is not ahead, nor clearly behind."""
    OPPOSITE = auto()
    """The method is clearly behind."""
    ONLY_JOINTLY = auto()
    """The activations add to the text, but do not beat it alone."""
    ONLY_FROM_TEXT = auto()
    """The text is clearly above chance, and the activations are not."""
    LIKE_RANDOM = auto()
    """Steering has an effect, but so have random directions."""
    OTHER_OUTCOME = auto()
    """Steering has an effect, which was measured on another outcome than the target."""
    NO_CONTROL = auto()
    """There is nothing to compare with."""
    NO_INTERVAL = auto()
    """There are too few groups to compare."""
    WITHHELD = auto()
    """The comparison is not a fair one, for the finding's `reason`."""


@dataclass(frozen=True)
class Finding:
    question: Question
    verdict: Verdict
    method: str
    evidence: Estimate | None = None
    """The contrast that decided it, or the estimate that was held against chance."""
    reason: str | None = None
    """Why there is no verdict, in a sentence that says what to do."""

    @property
    def control(self) -> str | None:
        return self.evidence.other if self.evidence else None


def judge(question: Question, method: str, contrasts: Sequence[Estimate]) -> Finding:
    """Answer a question from a method's contrasts with its controls, the strongest control first.

    The method must clearly beat every one of them, so that picking a control adds no luck.
    """
    if not contrasts:
        return Finding(question, Verdict.NO_CONTROL, method)
    weakest = min(contrasts, key=lambda contrast: contrast.lead)
    if weakest.lead > 0:
        verdict = Verdict.YES
    elif weakest.lead < 0:
        verdict = Verdict.OPPOSITE
    elif weakest.merit > 0:
        verdict = Verdict.UNCLEAR
    else:
        verdict = Verdict.NO_SIGN
    return Finding(question, verdict, method, weakest)
