"""The verdicts in a line each, with which a page opens."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from psc_eval.findings.finding import Finding, Question, Verdict
from psc_eval.findings.run_results import RunMethod
from psc_eval.report.excerpts import code
from psc_eval.report.verdicts import deciding_finding
from psc_eval.report.wording import model_name, with_interval

_HEADLINE = "In short"
_QUESTIONS = {
    Question.READABLE: "Do the activations hold it?",
    Question.BEYOND_TEXT: "Do they add to the text?",
    Question.BEYOND_PEER: "More than another model's?",
    Question.CAUSAL: "Does the model use it?",
    Question.GROWS_WITH_SIZE: "Does it grow with size?",
}
_CONTROLS = {
    "chance": "chance",
    "constant": "the best constant",
    "shuffled": "another prompt's activations",
    "text": "the text alone",
    "untrained": "the text with an untrained model",
}
"""By a control's role, or by its name if it is no method."""


class VerdictLine(NamedTuple):
    question: str
    verdict: str
    evidence: str = ""
    is_yes: bool = False
    is_headline: bool = False


def headline_lines(
    findings: Sequence[Finding], methods: Sequence[RunMethod], metric: str = "", first: str = ""
) -> list[VerdictLine]:
    """Return the answer to the page's question, and then the three findings that it rests on.

    `first` words the first question, for a page whose own does not say what "it" is.
    """
    readable, beyond_text, beyond_peer = findings
    deciding = verdict_line(deciding_finding(beyond_text, beyond_peer))
    headline = deciding._replace(question=_HEADLINE, evidence="", is_headline=True)
    return [
        headline,
        verdict_line(readable, methods, metric, first),
        verdict_line(beyond_text, methods, metric),
        verdict_line(beyond_peer, methods, metric),
    ]


def verdict_line(
    finding: Finding, methods: Iterable[RunMethod] = (), metric: str = "", question: str = ""
) -> VerdictLine:
    """Put a finding into a line. `methods` describe its control, and `metric` names its metric.

    A withheld verdict has no number, since its comparison is not a fair one.
    """
    evidence = ""
    if finding.evidence and finding.verdict != Verdict.WITHHELD:
        metric = metric or finding.evidence.metric
        if finding.evidence.kind == "contest":  # It is not on the scale of the decoders' scores.
            metric = f"the contest's {metric}"
        difference = f"{with_interval(finding.evidence)} in {metric}"
        evidence = f"{difference}, against {_control(finding, methods)}"
    verdict = finding.verdict.replace("_", " ").capitalize()
    is_yes = finding.verdict == Verdict.YES
    return VerdictLine(question or _QUESTIONS[finding.question], verdict, evidence, is_yes)


def _control(finding: Finding, methods: Iterable[RunMethod]) -> str:
    assert finding.evidence is not None
    if finding.question == Question.CAUSAL:
        return "the opposite push"
    name = str(finding.control)
    for method in methods:
        if (method.kind, method.name) != (finding.evidence.kind, name):
            continue
        if method.role == "peer" and method.model:
            control = "the same decoder trained on" if method.kind == "decoder" else "the text with"
            return f"{control} {model_name(method.model, brief=True)}"
        return _CONTROLS.get(method.role, code(name))
    return _CONTROLS.get(name, code(name))
