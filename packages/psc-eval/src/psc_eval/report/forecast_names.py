"""What the report calls a forecast's metrics and stretches, and how it explains them."""

from math import floor, log10
from typing import NamedTuple

from psc_eval.report.wording import counted, short
from psc_eval.statistics.estimate import Estimate


class _Words(NamedTuple):
    name: str
    explanation: str


POOLINGS = {
    "last": "reads each boundary by itself",
    "mean": "pools a response's boundaries so far by their mean",
    "moving_average": "pools a response's boundaries so far by the maximum of a moving average",
    "attention": "pools a response's boundaries so far by attention",
}
"""What a forecast does under each pooling, in words that complete "The forecast ..."."""
_NEXT_TO_END = 1e-3
_METRICS = {
    "auroc": _Words(
        "AUROC", "AUROC is how often a positive example gets a higher forecast than a negative one."
    ),
    "accuracy": _Words("accuracy", "Accuracy is how often the likeliest class is the true one."),
    "informedness": _Words(
        "informedness",
        "Informedness is 0 if the likeliest class is right only by chance, and 1 if it always is.",
    ),
    "spearman": _Words(
        "rank correlation",
        "The rank correlation is 1 if forecasts and truths come in the same order.",
    ),
    "r2": _Words(
        "R\u00b2", "R\u00b2 is the share of the truth's variance that the forecast explains."
    ),
    "brier_skill": _Words(
        "Brier skill",
        "Brier skill is the share of the base rate's Brier score that a forecast takes away, so "
        "higher is better.",
    ),
    "brier": _Words(
        "Brier score",
        "The Brier score is the mean squared error of the probabilities against each rollout's "
        "outcome, so lower is better.",
    ),
    "correlation": _Words(
        "correlation",
        "The correlation is between the forecast probabilities and the rollouts' shares.",
    ),
    "agreement": _Words(
        "agreement",
        "Agreement is how often the answer is that of the full response. Responses that were cut "
        "off are left out.",
    ),
}


def metric_name(metric: str) -> str:
    """Return what a sentence or an axis calls a metric, such as `AUROC within topic`."""
    formula, space, within = metric.partition(" ")
    return f"{_METRICS[formula].name}{space}{within}"


def explain_metrics(*metrics: str) -> str:
    formulas = dict.fromkeys(metric.partition(" ")[0] for metric in metrics)
    return " ".join(_METRICS[formula].explanation for formula in formulas)


def level_of(estimate: Estimate) -> str:
    """Format a result without its interval. One that is next to 0 is given as 0."""
    return short(round(estimate.merit, 3))


def percent(share: float | None) -> str:
    """Format a share, such as `62%` or `1.3%`. Only 0 and 1 themselves become 0% and 100%."""
    if share is None:
        return "-"
    gap = round(100 * min(share, 1 - share), 9)
    decimals = 1 if share < 0.1 else 0
    if 0 < gap < 1:
        decimals = -floor(log10(gap))
    return f"{100 * share:z.{decimals}f}".removesuffix(".0") + "%"


def share_with_interval(share: Estimate) -> str:
    """Format a share for a sentence, such as `62% (95% interval 48% to 74%)`."""
    ends = _percent_ends(share)
    interval = f"95% interval {' to '.join(ends)}" if ends else "too few groups for an interval"
    return f"{percent(share.value)} ({interval})"


def share_in_brackets(share: Estimate | None) -> str:
    """Format a share for a table, such as `62% [48%, 74%]`."""
    if share is None:
        return "-"
    ends = _percent_ends(share)
    return f"{percent(share.value)} [{', '.join(ends)}]" if ends else percent(share.value)


def tokens_with_interval(median: Estimate) -> str:
    """Format a median for a sentence, such as `40 tokens (95% interval 12 to 75)`."""
    tokens = counted(round(median.merit), "token")
    if median.ci_low is None:
        return tokens
    return f"{tokens} (95% interval {median.ci_low:z,.0f} to {median.ci_high:z,.0f})"


def _percent_ends(share: Estimate) -> list[str]:
    """Format the ends of a share's interval. One that is next to 0 or 1 is moved out to it."""
    if share.ci_low is None or share.ci_high is None:
        return []
    low = share.ci_low if share.ci_low >= _NEXT_TO_END else 0
    high = share.ci_high if share.ci_high <= 1 - _NEXT_TO_END else 1
    return [percent(low), percent(high)]


def tokens_of(stretch: Estimate, dash: str = " to ") -> str:
    """Format the counts of tokens that a stretch spans, such as `12 to 30`."""
    if stretch.nearest == stretch.furthest:
        return f"{stretch.nearest:,.0f}"
    return f"{stretch.nearest:,.0f}{dash}{stretch.furthest:,.0f}"
