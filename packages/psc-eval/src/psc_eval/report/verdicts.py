"""The words for every verdict, be it about decoders, a forecast, a probe or several runs."""

from collections.abc import Iterable, Sequence

from psc_eval.findings.finding import ASKED_IN_ORDER, Finding, Question, Verdict
from psc_eval.findings.run_results import RunMethod
from psc_eval.report.wording import (
    counted,
    listed,
    model_name,
    model_size,
    sentences,
    short,
    with_interval,
)
from psc_eval.statistics.estimate import Estimate

BETTER = {1: "clearly better", 0: "not clearly better or worse", -1: "clearly worse"}
"""By a contrast's `lead`."""

HEADLINE = "Do the activations tell more than the text?"
QUESTIONS = {
    Question.READABLE: "1. Do the activations hold it at all?",
    Question.BEYOND_TEXT: "2. Do they add to the text?",
    Question.BEYOND_PEER: "3. Do they add what another model cannot read from that text?",
    Question.CAUSAL: "Does the model use this direction?",
}
_VERDICTS = {Verdict.YES: "Yes.", Verdict.NOT_SHOWN: "Not shown.", Verdict.WITHHELD: "Withheld."}
_PERFECT_WITHIN = 1e-9
_HIDDEN = {"system": "The system message", "reasoning": "The reasoning"}


def verdict_in_words(finding: Finding) -> str:
    """Return the words with which an answer opens: the verdict, and why if it is withheld."""
    return sentences([_VERDICTS[finding.verdict], finding.reason or ""])


def could_have_shown(finding: Finding, metric_name: str) -> str:
    """Say how large a difference the data could have shown, if the verdict is "not shown"."""
    if finding.verdict != Verdict.NOT_SHOWN or not finding.evidence or not finding.detectable:
        return ""
    groups = counted(finding.evidence.groups, "group")
    if finding.evidence.is_out_of_reach:
        headroom = finding.evidence.headroom or 0
        if headroom < _PERFECT_WITHIN:
            return (
                f"`{finding.control}` already has the best possible score, so no gain could have "
                "been shown."
            )
        return (
            f"`{finding.control}` leaves only {short(headroom)} in {metric_name} to gain, which is "
            f"too little to show reliably with {groups}."
        )
    return (
        f"With {groups}, a true gain of "
        f"{short(finding.detectable)} in {metric_name} would be found four times in five."
    )


def deciding_finding(beyond_text: Finding, beyond_peer: Finding) -> Finding:
    """Return the finding that the headline goes by."""
    return beyond_peer if beyond_text.verdict == Verdict.YES else beyond_text


def headline_says_out_of_reach(beyond_text: Finding, beyond_peer: Finding) -> bool:
    """Return whether the headline says that an opponent leaves too little to gain."""
    finding = deciding_finding(beyond_text, beyond_peer)
    if finding.verdict != Verdict.NOT_SHOWN or finding.evidence is None:
        return False
    return finding.evidence.is_out_of_reach


def headline(
    findings: Sequence[Finding], methods: Iterable[RunMethod], hide: str | None, metric_name: str
) -> str:
    """Answer `HEADLINE` from findings that were asked in order. It is yes only if all three are.

    `methods` are those that were compared, and `hide` is the text that the opponents did not see.
    """
    by_question = {finding.question: finding for finding in findings}
    readable, beyond_text, beyond_peer = (by_question[question] for question in ASKED_IN_ORDER)
    opponents = opponents_in_words(methods)
    hidden = f"{_HIDDEN[hide]} was hidden from all opponents." if hide in _HIDDEN else ""
    if beyond_text.verdict == beyond_peer.verdict == Verdict.YES:
        claim = f"They add to the text, and add more than do those of {opponents}."
        size = ""
        if beyond_peer.evidence:
            gain = with_interval(beyond_peer.evidence)
            size = f"The gain over the trained model is {gain} in {metric_name}."
        return sentences([_VERDICTS[Verdict.YES], claim, size, hidden])

    deciding = deciding_finding(beyond_text, beyond_peer)
    if deciding.verdict == Verdict.WITHHELD:
        parts = [verdict_in_words(deciding)]
    else:
        claim = _what_is_not_shown(deciding, readable)
        parts = [verdict_in_words(deciding), claim, could_have_shown(deciding, metric_name)]
    if opponents:
        parts.append(f"The activations were compared with those of {opponents}.")
    return sentences([*parts, hidden])


def _what_is_not_shown(deciding: Finding, readable: Finding) -> str:
    if deciding.question == Question.BEYOND_PEER:
        return (
            "The activations add to the text, but not clearly more than those of another trained "
            "model that reads the same text."
        )
    if readable.verdict == Verdict.YES:
        return "The activations hold it, but do not clearly add to what the text gives."
    return "The activations do not clearly add to what the text gives."


def opponents_in_words(methods: Iterable[RunMethod]) -> str:
    """Name the untrained model and the peer among some methods, each with its size."""
    by_role = {method.role: method for method in methods if method.model}
    opponents = [by_role[role] for role in ("untrained", "peer") if role in by_role]
    return listed([opponent_in_words(opponent) for opponent in opponents])


def opponent_in_words(opponent: RunMethod) -> str:
    """Name the model whose activations a method reads, such as `gpt2 (124M parameters)`."""
    name = model_name(opponent.model or "another model")
    if opponent.role == "untrained":
        name = "an untrained model"
    if not opponent.parameters:
        return name
    return f"{name} ({model_size(opponent.parameters)} parameters)"


def small_sample(subject: str = "That is a small sample") -> str:
    return f"{subject}, so it can show only large differences."


def remark_on_size(estimate: Estimate, noun: str) -> str:
    """Return the caution that a small sample calls for, or nothing."""
    if not estimate.is_small_sample:
        return ""
    size = counted(estimate.n, noun)
    if estimate.groups < estimate.n:
        size += f" from {counted(estimate.groups, 'prompt')}"
    return small_sample(f"This is a small sample, of {size}")
