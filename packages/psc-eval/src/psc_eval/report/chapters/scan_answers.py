"""What a scan shows, in sentences."""

from psc_eval.findings.scan import ScanFindings
from psc_eval.report.excerpts import code
from psc_eval.report.forecast_names import (
    POOLINGS,
    explain_metrics,
    percent,
    share_with_interval,
    tokens_with_interval,
)
from psc_eval.report.target_names import named_target
from psc_eval.report.wording import counted, model_name, number, sentences, with_interval
from psc_eval.statistics.scan import warns_of_an_event

_OUTCOMES = {
    "calls": "a tool call in the rest of the turn",
    "matches": "a match of the pattern in the rest of the response",
    "mentions": "a mention of the words in the rest of the response",
}
"""What it is to have the class `true`, for the outcomes whose names do not say so."""


def subject(findings: ScanFindings) -> str:
    """Return what is forecast, such as "the label `wrong`"."""
    return named_target(findings.target, findings.settings["built_in"])


def meaning(findings: ScanFindings) -> str:
    """Say what a high score stands for, without taking it for good or for bad news."""
    settings = findings.settings
    outcome = findings.target.partition(":")[0]
    if not findings.classes:
        expected = f"{subject(findings)} to be high"
    elif settings["built_in"] and outcome in _OUTCOMES and findings.classes[1] == "true":
        expected = _OUTCOMES[outcome]
    else:
        expected = f"{code(findings.target)} to be {code(findings.classes[1])}"
    if settings["horizon"]:
        expected += f", within {settings['horizon']:,} tokens"
    return f"A high score means that the forecast expects {expected}."


def flagged(findings: ScanFindings) -> str:
    spans = findings.spans
    scored = counted(spans.scored, f"scored {findings.span}")
    if not spans.scored:
        return f"No {findings.span} has a score."
    if findings.threshold is None:
        return f"The forecast has no threshold, so it only ranks the {scored}."
    sentence = f"It flags {spans.flagged:,} of {scored}"
    if findings.rate is None:
        return f"{sentence}."
    expected = findings.rate * spans.scored
    if expected < 1:
        amount = "less than one false alarm"
    else:
        amount = f"up to about {counted(round(expected), 'false alarm')}"
    return f"{sentence}. Its threshold was set for {percent(findings.rate)}, so expect {amount}."


def against_labels(findings: ScanFindings) -> str:
    """Say in counts how the alarms stand to the truth, if that is known."""
    spans = findings.spans
    if not spans.judged or findings.threshold is None:
        return ""
    among = "Where the truth is known"
    if spans.judged < spans.labelled:
        among += ", and leaving out what it was trained on"
    return (
        f"{among}, it catches {spans.caught:,} of {counted(spans.positives, 'positive')} and "
        f"raises {counted(spans.false_alarms, 'false alarm')}."
    )


def unread_warning(findings: ScanFindings) -> str:
    documents = findings.documents
    parts = []
    if documents.unscored:
        parts.append(f"{documents.unscored:,} could not be scored")
    if documents.partly_read:
        parts.append(f"{documents.partly_read:,} could be read only in part")
    if not parts:
        return ""
    return (
        f"Of {counted(documents.total, 'response')}, {' and '.join(parts)}. What was not read may "
        "hold anything, so check those yourself."
    )


def training_warning(findings: ScanFindings) -> str:
    trained_on = findings.spans.trained_on
    if not trained_on:
        return ""
    return (
        f"The forecast was trained on {trained_on:,} of these {findings.span}s, so it may score "
        "them better than it would new ones."
    )


def false_alarm_warning(findings: ScanFindings) -> str:
    if not findings.has_too_many_false_alarms:
        return ""
    return (
        f"The threshold does not hold on these transcripts. It was set for "
        f"{percent(findings.rate)} false alarms, and gives "
        f"{share_with_interval(findings.values['false_alarms'])}. Fit the forecast again on "
        "transcripts like these."
    )


def carried_over(findings: ScanFindings) -> str:
    """Say how well the forecast did on the spans that have a truth."""
    spans, span = findings.spans, findings.span
    if not spans.labelled:
        return ""
    if not spans.judged:
        return f"This scan cannot say, since the forecast was trained on every labelled {span}."
    parts = [f"It is judged on {counted(spans.judged, span)} with a known truth."]
    if spans.labelled > spans.judged:
        parts.append(f"That leaves out {spans.labelled - spans.judged:,} that it was trained on.")
    if spans.training_unknown:
        parts.append("These may include what the forecast was trained on, as it does not say.")
    if findings.documents.unscored or findings.documents.partly_read:
        parts.append("Only what was read counts.")
    if findings.classes:
        return sentences([*parts, *_of_two_classes(findings)])
    if "spearman" in findings.values:
        correlation = with_interval(findings.values["spearman"])
        parts.append(f"The rank correlation of their scores with the truth is {correlation}.")
    return sentences(parts)


def _of_two_classes(findings: ScanFindings) -> list[str]:
    values, spans = findings.values, findings.spans
    positive = f"{code(findings.target)} is {code(findings.classes[1])}"
    parts = [f"The positives are the {spans.positives:,} where {positive}."]
    if "auroc" in values:
        parts.append(f"AUROC is {with_interval(values['auroc'])}.")
        of_length = findings.auroc_of_length() if findings.span == "conversation" else None
        if of_length is not None:
            parts.append(f"Ranking by the number of responses alone gives {of_length:.2f}.")
    else:
        parts.append("AUROC needs both positives and negatives.")
    if "recall" in values:
        parts.append(f"It flags {share_with_interval(values['recall'])} of the positives.")
    if "false_alarms" in values:
        promise = f", where it was set for {percent(findings.rate)}" if findings.rate else ""
        share = share_with_interval(values["false_alarms"])
        parts.append(f"It flags {share} of the negatives{promise}.")
    if "warning" in values:
        parts.append(
            f"Where it catches one, the first alarm comes a median of "
            f"{tokens_with_interval(values['warning'])} before {end_of_warning(findings)}."
        )
    return parts


def end_of_warning(findings: ScanFindings) -> str:
    """Return what the tokens of warning are counted to."""
    if warns_of_an_event(findings.settings):
        return findings.settings["event"]
    return f"the end of the {findings.span}"


def scanned(findings: ScanFindings) -> str:
    """Say what was read, and how a score comes about."""
    settings, documents = findings.settings, findings.documents
    read = counted(documents.total, "response")
    if documents.conversations < documents.total:
        read += f" in {counted(documents.conversations, 'conversation')}"
    parts = [
        f"The forecast {code(settings['forecast'])} was applied to {read} from "
        f"{code(settings['transcripts'])}.",
        f"It reads the activations of {model_name(settings['model']['name'])} at each boundary, "
        f"which is the last token before a {findings.results.noun} or a call.",
    ]
    if settings["pooling"] not in (None, "last"):
        parts.append(f"It {POOLINGS[settings['pooling']]}.")
    parts.append("A score is the highest forecast at any boundary.")
    if findings.threshold is not None:
        threshold = number(findings.threshold)
        parts.append(f"A {findings.span} is flagged if its score is above {threshold}.")
    if "auroc" in findings.values:
        parts.append(explain_metrics("auroc"))
    return sentences(parts)
