"""What the report calls a forecast's target, whose name is set apart since it may be any word."""

from psc_eval.findings.forecasts import ForecastFindings
from psc_eval.report.excerpts import code

_OWN_ANSWER = "the response's own answer"


def named_target(name: str, is_built_in: bool) -> str:
    """Return words such as "the label `wrong`" or "the outcome `calls`"."""
    kind = "outcome" if is_built_in else "label"
    return f"the {kind} {code(name)}"


def subject_of(findings: ForecastFindings) -> str:
    """Return what is forecast, in words that complete "Can ... be forecast?"."""
    if findings.settings.get("open_answers"):
        return _OWN_ANSWER
    return named_target(findings.target, bool(findings.built_in_target)) + _horizon(findings)


def quantity_of(findings: ForecastFindings) -> str:
    """Say what the number of a forecast is, such as "probability that `wrong` is true"."""
    target, classes = code(findings.target), findings.classes
    if findings.settings.get("open_answers"):
        return f"probability of {_OWN_ANSWER}"
    if len(classes) > 2:
        which = "each outcome" if findings.is_of_futures else "the likeliest class"
        return f"probability of {which} of {target}{_horizon(findings)}"
    if classes:
        return f"probability that {target} is {class_name(classes[1])}{_horizon(findings)}"
    return f"value of {target}{_horizon(findings)}"


def class_name(name: str) -> str:
    return name if name in ("true", "false") else code(name)


def _horizon(findings: ForecastFindings) -> str:
    horizon = findings.settings.get("horizon")
    return f" within {horizon:,} tokens" if horizon else ""
