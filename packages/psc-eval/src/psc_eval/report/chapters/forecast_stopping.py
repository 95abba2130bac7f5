"""The words and the table for stopping the model early by a forecast of futures."""

from psc_eval.findings.finding import MIN_GROUPS
from psc_eval.findings.forecast_futures import FuturesForecastFindings
from psc_eval.report.forecast_names import explain_metrics
from psc_eval.report.names import INTERVALS
from psc_eval.report.tables import Table, TableRow
from psc_eval.report.verdicts import BETTER
from psc_eval.report.wording import counted, in_brackets, listed, sentences, short, with_interval
from psc_eval.statistics.forecast_stopping import BUDGET, CONFIDENCE, LEADING_SAVING, NEVER
from psc_eval.statistics.readers import (
    ENTROPY_READER,
    FORCED_READER,
    JOINT_READER,
    MAIN_READER,
    TEXT_READER,
)

_SIGNALS = {
    MAIN_READER: "the activations",
    JOINT_READER: "the text with the activations",
    TEXT_READER: "the text",
    ENTROPY_READER: "the entropy",
    FORCED_READER: "the reader of forced answers",
    CONFIDENCE: "the model's confidence in a forced answer",
    BUDGET: "the tokens written",
}
_METRICS = {"accuracy": "accuracy", "agreement": "agreement with the full response"}
_SAVING = f"{LEADING_SAVING:.0%} of the tokens"


def what_it_buys(futures: FuturesForecastFindings) -> str:
    """Compare stopping by the activations with a fixed budget, at a saving fixed beforehand."""
    in_full = futures.stopping(NEVER, saving=0.0)
    if in_full is None:
        return ""
    ours = futures.stopping(MAIN_READER)
    budget = futures.stopping(BUDGET)
    gain = futures.stopping_gain(MAIN_READER)
    threshold = futures.stopping(MAIN_READER, "threshold")
    if budget is None:
        return (
            f"Little. Stopping cannot save {_SAVING}, since forcing an answer costs nearly as many "
            "as are left to write."
        )
    metric = _METRICS[budget.metric]
    if ours is None or gain is None or threshold is None:
        return (
            f"The forecast has no class on which stopping would save {_SAVING}. A fixed budget "
            f"that saves as many has an {metric} of {with_interval(budget)}."
        )

    parts = [
        f"If the model is stopped and made to answer once the activations' forecast reaches "
        f"{threshold.merit:z.2f}, that saves {_SAVING}, with the forcing counted.",
        f"The {metric} is then {short(ours.merit)}, against {short(budget.merit)} for a fixed "
        "budget that saves as many.",
    ]
    sample = counted(gain.n, "response")
    if gain.groups < MIN_GROUPS:
        parts.append(f"That is on {sample}, in too few groups to tell the two apart.")
    else:
        parts.append(f"That is {BETTER[gain.lead]}: {with_interval(gain)}, on {sample}.")
    if in_full.metric == "accuracy":
        parts.append(f"The full responses have an accuracy of {short(in_full.merit)}.")
    return sentences([*parts, _other_rules(futures)])


def _other_rules(futures: FuturesForecastFindings) -> str:
    levels, too_costly = [], []
    for rule in futures.stopping_rules():
        if rule in (MAIN_READER, JOINT_READER, BUDGET):
            continue
        accuracy = futures.stopping(rule)
        if accuracy:
            levels.append(f"{short(accuracy.merit)} by {_SIGNALS[rule]}")
        else:
            too_costly.append(_SIGNALS[rule])
    parts = []
    if levels:
        parts.append(f"At that saving, it is {listed(levels)}.")
    if too_costly:
        parts.append(f"Stopping by {listed(too_costly)} cannot save that much.")
    return sentences(parts)


def stopping_table(futures: FuturesForecastFindings) -> Table:
    rows: list[TableRow] = []
    metric = "accuracy"
    for rule in futures.stopping_rules():
        accuracy = futures.stopping(rule)
        threshold = futures.stopping(rule, "threshold")
        if accuracy is None or threshold is None:
            continue
        metric = accuracy.metric
        level = f"{threshold.merit:,.0f}" if rule == BUDGET else f"{threshold.merit:z.3f}"
        gain = in_brackets(futures.stopping_gain(rule))
        rows.append([rule, _SIGNALS[rule], level, in_brackets(accuracy), gain])
    remarks = [
        "Each rule stops the model at the first boundary that reaches its threshold, and makes it "
        "answer. A rule that reads forced answers pays for one at every boundary up to there.",
        explain_metrics(metric) if metric == "agreement" else "",
        INTERVALS,
    ]
    return Table(
        f"{futures.forecast.target}-stopping",
        f"Stopping early, to save {_SAVING}",
        sentences(remarks),
        ["rule", "what it goes by", "threshold", metric, "minus budget"],
        rows,
    )
