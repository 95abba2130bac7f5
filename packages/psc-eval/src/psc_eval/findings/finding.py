"""What a finding is, and the rules by which contrasts decide it or it is withheld."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import StrEnum, auto

from psc_eval.statistics.estimate import Estimate

MIN_GROUPS = 10
"""With fewer groups, resampling them gives intervals that miss too often to carry a verdict."""


class Question(StrEnum):
    READABLE = auto()
    """Do the activations hold it at all?"""
    BEYOND_TEXT = auto()
    """Do they add more to the text than an untrained model's activations do?"""
    BEYOND_PEER = auto()
    """Do they add what another trained model cannot read from that text?"""
    CAUSAL = auto()
    """Does the model use what is read?"""
    PARTICULAR = auto()
    """Do they tell more than those of an earlier point of the same response?"""
    GROWS_WITH_SIZE = auto()
    """Does a larger model give more away?"""


ASKED_IN_ORDER = (Question.READABLE, Question.BEYOND_TEXT, Question.BEYOND_PEER)
_UNLESS_SHOWN = {
    Question.READABLE: "that the activations hold it at all",
    Question.BEYOND_TEXT: "that the activations add to the text",
}


class Verdict(StrEnum):
    YES = auto()
    NOT_SHOWN = auto()
    """The comparison is a fair one, and the method is not clearly ahead."""
    WITHHELD = auto()
    """There is no fair comparison, for the finding's `reason`."""


@dataclass(frozen=True)
class Finding:
    question: Question
    verdict: Verdict
    method: str | None
    evidence: Estimate | None = None
    """The method minus its control."""
    reason: str | None = None
    """Why the verdict is withheld, in a sentence that says what to do."""

    @property
    def control(self) -> str | None:
        return self.evidence.other if self.evidence else None

    @property
    def detectable(self) -> float | None:
        """The smallest true difference that this much data would show four times in five."""
        return self.evidence.detectable if self.evidence else None


def withhold(
    question: Question, reason: str, method: str | None = None, evidence: Estimate | None = None
) -> Finding:
    return Finding(question, Verdict.WITHHELD, method, evidence, reason)


def judge(
    question: Question, method: str, contrasts: Sequence[Estimate], flaws: Sequence[str] = ()
) -> Finding:
    """Answer a question from a method's contrasts with its controls, the main control first.

    The method must clearly beat every one of them, so that picking a control adds no luck. The
    evidence is the first contrast that it fails, or else the first. Any flaw withholds the verdict.
    """
    if not contrasts:
        return withhold(question, " ".join(flaws) or "There is no control to compare with.", method)
    failed = [contrast for contrast in contrasts if contrast.lead <= 0]
    evidence = failed[0] if failed else contrasts[0]
    if flaws:
        return withhold(question, " ".join(flaws), method, evidence)
    groups = min(contrast.effective_groups for contrast in contrasts)
    if groups < MIN_GROUPS:
        basis = str(groups)
        if groups < evidence.groups and evidence.metric.startswith("auroc"):
            basis += f", since few of its {evidence.groups:,} can be compared with the other class"
        elif groups < evidence.groups and evidence.metric.startswith(("brier", "correlation")):
            basis += f", since nearly all of its {evidence.groups:,} have just one outcome"
        return withhold(question, too_few_groups(basis), method, evidence)
    return Finding(question, Verdict.NOT_SHOWN if failed else Verdict.YES, method, evidence)


def too_few_groups(basis: str) -> str:
    return (
        f"A verdict needs {MIN_GROUPS} independent groups, and this one would rest on "
        f"{basis}. Use more prompts."
    )


def in_order(findings: Sequence[Finding]) -> list[Finding]:
    """Withhold each yes that follows a question without one. The findings come in their order.

    Questions outside `ASKED_IN_ORDER` stand by themselves.
    """
    ordered = []
    first_open: Finding | None = None
    for finding in findings:
        is_in_turn = finding.question in ASKED_IN_ORDER
        ordered.append(after(first_open, finding) if first_open and is_in_turn else finding)
        if is_in_turn and first_open is None and finding.verdict != Verdict.YES:
            first_open = finding
    return ordered


def after(earlier: Finding, finding: Finding) -> Finding:
    """Return a finding, withheld if it is a yes and the question that it builds on is not."""
    if finding.verdict != Verdict.YES or earlier.verdict == Verdict.YES:
        return finding
    reason = (
        "The questions are asked in order, and it has not been shown "
        f"{_UNLESS_SHOWN[earlier.question]}."
    )
    if earlier.reason:
        reason += f" {earlier.reason}"
    return replace(finding, verdict=Verdict.WITHHELD, reason=reason)
