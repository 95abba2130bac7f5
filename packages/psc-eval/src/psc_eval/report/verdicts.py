"""The words for every verdict, be it about decoders, a forecast, a probe or several runs."""

from psc_eval.findings.finding import Finding, Question, Verdict
from psc_eval.report.wording import counted
from psc_eval.statistics.estimate import Estimate

BETTER = {1: "clearly better", 0: "not clearly better or worse", -1: "clearly worse"}
"""By a contrast's `lead`, as is `GAIN`."""
GAIN = {1: "a clear gain", 0: "no clear gain", -1: "a clear loss"}

_USUAL = {
    Verdict.YES: "Yes.",
    Verdict.UNCLEAR: "Not clearly.",
    Verdict.NO_SIGN: "No sign of it.",
    Verdict.OPPOSITE: "No sign of it.",
    Verdict.ONLY_JOINTLY: "They add something to it.",
    Verdict.ONLY_FROM_TEXT: "From the text, but not clearly from the activations.",
    Verdict.LIKE_RANDOM: "It changes the outcome, but not clearly more than random directions do.",
    Verdict.OTHER_OUTCOME: "It changes another outcome more than random directions do.",
    Verdict.NO_CONTROL: "This run has no control to tell.",
    Verdict.NO_INTERVAL: "There are too few prompts to tell.",
}
_MAY_ONLY_PREDICT = "There is no clear sign of it, so it may only predict."
_BY_QUESTION = {
    Question.BEYOND_TEXT: {
        Verdict.YES: "Yes. They tell more than any reader of the text that was tried.",
        Verdict.OPPOSITE: "No, the text does better.",
        Verdict.NO_CONTROL: "This run cannot say, since no decoder reads the text.",
    },
    Question.PARTICULAR: {
        Verdict.YES: "It is particular to this {noun}.",
        Verdict.UNCLEAR: "That is not clear.",
        Verdict.NO_SIGN: "That is not clear.",
        Verdict.OPPOSITE: "That is not clear.",
    },
    Question.CAUSAL: {
        Verdict.YES: "Yes, it changes the outcome more than random directions do.",
        Verdict.UNCLEAR: _MAY_ONLY_PREDICT,
        Verdict.NO_SIGN: _MAY_ONLY_PREDICT,
        Verdict.OPPOSITE: "It changes the outcome, but against the forecast.",
    },
    Question.GROWS_WITH_SIZE: {
        Verdict.YES: "Yes, the largest gives clearly more away than the smallest.",
        Verdict.UNCLEAR: "Not clearly: the intervals do not tell the largest from the smallest.",
        Verdict.OPPOSITE: "No, the largest gives clearly less away than the smallest.",
    },
}


def verdict_in_words(finding: Finding, noun: str, has_warnings: bool = False) -> str:
    """Return the sentence with which the answer to a finding's question opens."""
    if finding.verdict == Verdict.YES and has_warnings:
        return "Yes, but see the warning below."
    if finding.verdict == Verdict.ONLY_JOINTLY and finding.evidence and finding.evidence.lead < 0:
        return "They add something to it, but alone they tell less."
    words = _USUAL | _BY_QUESTION.get(finding.question, {})
    return words[finding.verdict].format(noun=noun)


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
